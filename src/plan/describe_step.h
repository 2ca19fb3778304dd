#pragma once

#include <span>

#include "plan/backend.h"
#include "plan/kernel.h"

namespace tiercel::plan {

/// All but the tactic of a step that runs these kernels. `private_buffers` pass between them and never reach memory.
StepInfo describe_step(std::span<const Kernel* const> kernels, std::span<const KernelBuffer> buffers,
                       std::span<const int> private_buffers = {});

}  // namespace tiercel::plan
