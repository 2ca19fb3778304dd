#pragma once

#include <vector>

#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

/// One kernel of the schedule, or two neighbours that might run as one, with the ways to run it.
struct Decision {
  Problem problem;
  std::vector<int> buffers;      ///< By slot.
  std::vector<Array> constants;  ///< By slot.
  Candidates candidates;
  std::size_t kernel = 0;  ///< The place in the schedule of its first kernel.

  int chosen = 0;
  double microseconds = 0;  ///< Zero where nothing was timed.
  std::string key;          ///< The same for all decisions that were timed as one.
  std::vector<int> rivals;  ///< Other tactics that give the right result, and were nearly as fast.
  /// A pair is joined whatever its time where this is positive, the greatest first, and never where it is negative.
  int preference = 0;

  [[nodiscard]] Tactic& tactic() { return candidates.tactics[chosen]; }
};

/// By what share a rival may be slower when it is timed alone.
constexpr double kRivalsMargin = 0.25;

Decision decision_for(const plan::Schedule& schedule, plan::Kernel kernel, const GpuTarget& target);

/// One decision for each kernel, in order, and then one for each pair that some tactic can run as one.
std::vector<Decision> decisions_for(const plan::Schedule& schedule, const GpuTarget& target);

/// The microseconds that a pair saves.
double gain_of_pair(std::span<const Decision> decisions, const Decision& pair);

/// The decisions that make up the plan, in order: a pair stands for its two kernels where it was faster than they.
std::vector<Decision*> select_decisions(std::span<Decision> decisions, bool is_forced);

}  // namespace tiercel::cuda
