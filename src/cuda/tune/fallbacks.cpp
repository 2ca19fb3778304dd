#include "cuda/tune/fallbacks.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {
namespace {

/// The tuner's time, or a rough one for a step that it had no reason to time.
double likely_microseconds(const Decision& decision) {
  constexpr double kLaunch = 1.5;
  constexpr double kBytesEach = 15e3;  // For each multiprocessor, in a microsecond.
  constexpr double kPlainMultiplyAddsEach = 50e3;
  if (decision.microseconds > 0) return decision.microseconds;
  const Problem& problem = decision.problem;
  const plan::Kernel& kernel = problem.kernel;
  double work = 0;
  for (const Slot& slot : problem.slots) work += static_cast<double>(problem.typical(slot.bytes())) / kBytesEach;
  if (kernel.anchored_by<ir::MatMul>() != nullptr || kernel.anchored_by<ir::Conv>() != nullptr) {
    const double multiply_adds = static_cast<double>(problem.typical(product(kernel.epilogue.space))) *
                                 static_cast<double>(problem.typical(Product(problem).depth()));
    const bool is_plain = !decision.candidates.why_only_fallback.empty();
    work =
        std::max(work, multiply_adds / (is_plain ? kPlainMultiplyAddsEach
                                                 : Arithmetic::of(problem).rate(problem.target->capabilities()) * 1e3));
  }
  return kLaunch + (work / problem.processors());
}

}  // namespace

void warn_of_fallbacks(std::span<Decision* const> steps) {
  constexpr double kLeastMicroseconds = 20;  // Below this, no other kernel would gain much.
  const auto is_fallback = [](const Decision* x) { return x->chosen == 0 && !x->candidates.why_only_fallback.empty(); };
  if (std::ranges::none_of(steps, is_fallback)) return;
  const double whole = std::transform_reduce(steps.begin(), steps.end(), 0.0, std::plus(),
                                             [](const Decision* step) { return likely_microseconds(*step); });
  for (const Decision* step : steps) {
    const double own = is_fallback(step) ? likely_microseconds(*step) : 0;
    if (own < kLeastMicroseconds || 10 * own <= whole) continue;
    const ir::Origins& origins = step->problem.kernel.origins;
    log_warning(fmt::format("{} runs on a fallback kernel, for about {:.0f}% of the time, because {}",
                            origins.empty() ? step->problem.kind() : *origins.front(), 100 * own / whole,
                            step->candidates.why_only_fallback));
  }
}

}  // namespace tiercel::cuda
