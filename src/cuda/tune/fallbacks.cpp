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

/// Some steps that stand in for a faster kernel.
struct Fallback {
  std::vector<const Decision*> steps;
  std::string reason;
};

/// The product of two activations that writes a buffer which `step` reads, or the reverse.
const Decision* product_beside(std::span<Decision* const> steps, const Decision& step, bool comes_before) {
  const auto feeds = [](const Decision& writer, const Decision& reader) {
    const plan::Address* read = reader.problem.kernel.operands[0].as_load();
    const std::vector<int> slots = read != nullptr ? std::vector{read->buffer} : reader.problem.reads();
    return std::ranges::any_of(writer.problem.writes(), [&](int written) {
      return std::ranges::any_of(slots, [&](int slot) { return reader.buffers[slot] == writer.buffers[written]; });
    });
  };
  const auto found = std::ranges::find_if(steps, [&](const Decision* other) {
    const plan::Kernel& kernel = other->problem.kernel;
    return kernel.anchored_by<ir::MatMul>() != nullptr &&
           !other->problem.slots[kernel.operands[1].as_load()->buffer].is_constant() &&
           (comes_before ? feeds(*other, step) : feeds(step, *other));
  });
  return found != steps.end() ? *found : nullptr;
}

std::optional<Fallback> attention_around(std::span<Decision* const> steps, const Decision& softmax) {
  if (softmax.problem.kernel.anchored_by<ir::Softmax>() == nullptr) return std::nullopt;
  const Decision* scores = product_beside(steps, softmax, true);
  const Decision* sums = scores != nullptr ? product_beside(steps, softmax, false) : nullptr;
  if (sums == nullptr) return std::nullopt;
  const Problem& first = scores->problem;
  const std::string why =
      why_no_attention(*first.target, Arithmetic::of(first).element, first.kernel.operands[0].space.back(),
                       sums->problem.kernel.epilogue.space.back());
  return Fallback{
      {&softmax, scores, sums},
      "its attention keeps the scores in memory: " +
          (why.empty() ? "something else reads or changes the scores or weights, or they must stay in fp32" : why)};
}

}  // namespace

void warn_of_fallbacks(std::span<Decision* const> steps) {
  constexpr double kLeastMicroseconds = 20;  // Below this, no other kernel would gain much.
  std::vector<Fallback> fallbacks;
  for (const Decision* step : steps) {
    const std::string& why = step->candidates.why_only_fallback;
    if (step->chosen == 0 && !why.empty()) fallbacks.push_back({{step}, why});
    if (std::optional<Fallback> attention = attention_around(steps, *step)) fallbacks.push_back(std::move(*attention));
  }
  if (fallbacks.empty()) return;
  const auto time_of = [](const auto& some) {
    return std::transform_reduce(some.begin(), some.end(), 0.0, std::plus(),
                                 [](const Decision* step) { return likely_microseconds(*step); });
  };
  const double whole = time_of(steps);
  for (const auto& [own_steps, reason] : fallbacks) {
    const double own = time_of(own_steps);
    if (own < kLeastMicroseconds || 10 * own <= whole) continue;
    const Problem& problem = own_steps[0]->problem;
    const ir::Origins& origins = problem.kernel.origins;
    log_warning(fmt::format("{} runs on a fallback kernel, for about {:.0f}% of the time, because {}",
                            origins.empty() ? problem.kind() : *origins.front(), 100 * own / whole, reason));
  }
}

}  // namespace tiercel::cuda
