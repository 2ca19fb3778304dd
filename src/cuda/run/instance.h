#pragma once

#include <memory>
#include <vector>

#include "cuda/plan/plan.h"
#include "cuda/run/launch_graph.h"

namespace tiercel::cuda {

/// What all instances of a plan share.
struct LoadedPlan {
  const Plan* plan;
  std::shared_ptr<Device> device;
  std::vector<LoadedTactic> steps;
  std::shared_ptr<std::byte> weights;
  bool poisons_memory;
  std::vector<ir::Fault> faults;  ///< Those of each step in turn.
};

std::unique_ptr<plan::Instance> make_instance(const LoadedPlan& loaded);

}  // namespace tiercel::cuda
