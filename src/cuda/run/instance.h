#pragma once

#include <memory>
#include <vector>

#include "cuda/plan/plan.h"
#include "cuda/run/launch_graph.h"

namespace tiercel::cuda {

/// Where a plan's temporaries lie in an arena.
struct ArenaLayout {
  std::vector<plan::Block> blocks;
  plan::Placement placement;
};

struct LoadedPlan {
  LoadedPlan(const Plan& source, bool poisons_memory);

  const Plan* plan;
  std::vector<LoadedTactic> steps;
  std::vector<int> boundary_steps;  ///< Those that touch the caller's memory.
  ArenaLayout layout;               ///< Empty for the plan that reaches all sizes: each instance has its own.
};

/// What all instances of an executable share.
struct LoadedPlans {
  const PlanSet* set;
  std::shared_ptr<Device> device;
  bool poisons_memory;
  std::vector<LoadedPlan> plans;
  std::shared_ptr<std::byte> weights;
  std::vector<ir::Fault> faults;  ///< Those of each step of each plan in turn.
};

std::unique_ptr<plan::Instance> make_instance(const LoadedPlans& loaded);

}  // namespace tiercel::cuda
