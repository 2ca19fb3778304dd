#pragma once

#include <functional>
#include <memory>

#include "cpu/bands/chain.h"
#include "cpu/steps/step.h"

namespace tiercel::cpu {

/// Plans a part of the kernel with that number for one thread.
using PartPlanner = std::function<std::shared_ptr<const Step>(int kernel, const plan::Kernel& part)>;

/// Runs a whole chain. Its inner buffers live in each thread's scratch memory, one band at a time.
std::unique_ptr<Step> make_banded_step(const Chain& chain, std::span<const plan::Kernel* const> kernels,
                                       const std::vector<plan::KernelBuffer>& buffers, const PartPlanner& plan_part);

}  // namespace tiercel::cpu
