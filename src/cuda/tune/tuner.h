#pragma once

#include <memory>
#include <vector>

#include "cuda/plan/decision.h"
#include "cuda/tune/compiler.h"

namespace tiercel::cuda {

struct Choices {
  std::vector<Decision*> selected;
  std::string libraries;  ///< For `Plan::libraries`.
};

/// Sets each decision's `chosen`, and compiles that tactic. With a device it times the tactics, checks the fastest
/// against the plainest, and remembers the choice on disk. Then it selects the decisions for the plan.
Choices choose_tactics(std::span<Decision> decisions, const std::shared_ptr<Device>& device, Compiler& compiler,
                       const plan::CompileOptions& options);

}  // namespace tiercel::cuda
