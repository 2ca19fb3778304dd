#pragma once

#include <string>
#include <vector>

#include "cuda/plan/decision.h"
#include "plan/backend.h"
#include "plan/memory.h"

namespace tiercel::cuda {

struct PlanBuffer {
  plan::KernelBuffer::Kind kind = plan::KernelBuffer::Kind::temporary;
  /// Which input or output it is, or where a constant begins in the weights.
  std::int64_t position = 0;
  Expr bytes;
};

struct PlanStep {
  Tactic tactic;
  std::vector<int> buffers;       ///< By slot; -1 for one that is not used.
  std::vector<int> predecessors;  ///< The steps that it waits for, without those that they wait for.
  Expr work;                      ///< Where this is zero, the step is left out.
  /// Whether it walks its tensors from the end. Steps take turns, so that each begins with what is still in the cache.
  bool is_backwards = false;
  plan::StepInfo info;
};

/// A graph's steps, as tuned for some sizes.
struct Plan {
  /// Which sizes it can run: all, those near its typical ones, or exactly those.
  enum class Reach : std::uint8_t { all, near, exact };

  Reach reach = Reach::all;
  Dims typical_sizes;
  std::vector<PlanBuffer> buffers;
  std::vector<PlanStep> steps;
  std::vector<int> counted_sizes;  ///< As in `plan::CompileOptions`.

  /// By buffer: room for each temporary at the largest that the plan reaches, or at `sizes` where there is no bound.
  [[nodiscard]] std::vector<plan::Block> blocks(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] plan::Placement place(std::span<const plan::Block> blocks, std::size_t guard_bytes = 0) const;
  [[nodiscard]] bool reaches(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] std::vector<plan::StepInfo> describe() const;
};

/// Everything needed to run a graph, but for the weights. Its plans share those, and the code.
struct PlanSet {
  int architecture = 0;
  bool is_tuned = false;
  /// The GPU and the libraries' versions that its library calls were chosen with. Empty where it has none.
  std::string libraries;
  /// The first reaches all sizes.
  std::vector<Plan> plans;
  Expr scale;                        ///< Grows with the work. It says which plan is nearest.
  std::vector<std::string> modules;  ///< Machine code.
  int steering_module = -1;          ///< The one with `steer.cuh`, if any.
  std::size_t weight_bytes = 0;

  /// The number of the plan for exactly these sizes, or else of the nearest that reaches them.
  [[nodiscard]] std::size_t plan_for(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] std::vector<const Tactic*> tactics() const;
};

/// For each step, the fewest earlier ones that it must wait for.
std::vector<std::vector<int>> find_predecessors(std::span<Decision* const> steps, std::size_t buffer_count);

}  // namespace tiercel::cuda
