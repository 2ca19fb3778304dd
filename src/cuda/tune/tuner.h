#pragma once

#include <memory>
#include <vector>

#include "cuda/plan/decision.h"
#include "cuda/tune/compiler.h"

namespace tiercel::cuda {

/// Sets each decision's `chosen`, and compiles that tactic. With a device it times the tactics, checks the fastest
/// against the plainest, and remembers the choice on disk. Gives the decisions that make up the plan.
/// `general` has the decisions that were made for the same schedule at other sizes, if there are any.
std::vector<Decision*> choose_tactics(const plan::Schedule& schedule, std::span<Decision> decisions,
                                      std::span<const Decision> general, const std::shared_ptr<Device>& device,
                                      Compiler& compiler, const plan::CompileOptions& options);

}  // namespace tiercel::cuda
