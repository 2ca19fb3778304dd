#pragma once

#include <memory>
#include <span>

#include "cuda/plan/plan.h"

namespace tiercel::cuda {

/// Puts plans and their weights on the device. With no device it keeps them on the host, to be serialized.
/// A plan that does not fit the device or its libraries is an `unsupported` error.
std::unique_ptr<plan::Executable> make_executable(PlanSet plans, std::span<const std::byte> weights,
                                                  std::shared_ptr<Device> device, bool poisons_memory = false);

}  // namespace tiercel::cuda
