#pragma once

#include <span>

#include "cuda/plan/decision.h"

namespace tiercel::cuda {

/// Warns of each step that has only a fallback kernel and takes over a tenth of the plan's time, with the reason.
void warn_of_fallbacks(std::span<Decision* const> steps);

}  // namespace tiercel::cuda
