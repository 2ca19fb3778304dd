#pragma once

#include "cuda/tactics/tactic.h"

namespace tiercel::cuda {

/// How far a result lies from the expected one.
struct Distance {
  double overall = 0;  ///< The norm of the difference, over the expected norm.
  double worst = 0;    ///< One element's difference, over its own size plus the root mean square.

  [[nodiscard]] bool is_within(const Distance& limit) const { return overall <= limit.overall && worst <= limit.worst; }
};

/// How far two right tactics can lie apart, given the types that they round to.
Distance tolerance_for(const Problem& problem);

}  // namespace tiercel::cuda
