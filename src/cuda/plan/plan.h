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

/// Everything needed to run a graph, but for the weights.
struct Plan {
  int architecture = 0;
  /// The GPU and the libraries' versions that its library calls were chosen with. Empty where it has none.
  std::string libraries;
  Dims typical_sizes;
  std::vector<PlanBuffer> buffers;
  std::vector<PlanStep> steps;
  std::vector<std::string> modules;  ///< Machine code.
  std::size_t weight_bytes = 0;

  /// By buffer: room for each temporary at its largest, or at `sizes` where it has no bound.
  [[nodiscard]] std::vector<plan::Block> blocks(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] plan::Placement place(std::span<const plan::Block> blocks, std::size_t guard_bytes = 0) const;
};

/// For each step, the fewest earlier ones that it must wait for.
std::vector<std::vector<int>> find_predecessors(std::span<Decision* const> steps, std::size_t buffer_count);

}  // namespace tiercel::cuda
