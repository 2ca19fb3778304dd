#include "cuda/tune/earlier_tactics.h"

#include <algorithm>
#include <map>

namespace tiercel::cuda {
namespace {

bool take_tactic(Decision& decision, const plan::StepInfo& step) {
  const std::vector<Tactic>& tactics = decision.candidates.tactics;
  const auto found = std::ranges::find(tactics, step.tactic, &Tactic::name);
  if (found == tactics.end()) return false;
  decision.chosen = static_cast<int>(found - tactics.begin());
  decision.microseconds = step.tuned_microseconds;
  return true;
}

}  // namespace

void inherit_static_choices(std::span<Decision> decisions, std::span<const Decision> general) {
  const auto place_of = [](const Decision& x) { return std::pair(x.kernel, x.problem.next.has_value()); };
  std::map<std::pair<std::size_t, bool>, const Decision*> settled;
  for (const Decision& decision : general) {
    const auto is_fixed = [](const Slot& slot) { return slot.elements.is_constant(); };
    if (is_static(decision.problem.kernel.epilogue.space) && std::ranges::all_of(decision.problem.slots, is_fixed))
      settled[place_of(decision)] = &decision;
  }
  for (Decision& decision : decisions) {
    const auto found = settled.find(place_of(decision));
    if (found == settled.end()) continue;
    const Decision& made = *found->second;
    take_tactic(decision,
                {.tactic = made.candidates.tactics[made.chosen].name, .tuned_microseconds = made.microseconds});
  }
}

void follow_earlier_tactics(std::span<Decision> decisions, std::span<const plan::StepInfo> steps) {
  // A step is known by its kind and its shape, and like ones by their order. Names may differ between two exports.
  std::map<std::string, std::vector<const plan::StepInfo*>> alike;
  std::map<std::string, std::size_t> taken;
  for (const plan::StepInfo& step : steps) alike[step.kind + to_string(step.shape)].push_back(&step);
  const auto key_of = [](const Decision& x) { return x.problem.kind() + to_string(x.problem.kernel.epilogue.space); };

  std::vector<Decision*> kernels;
  std::map<std::size_t, Decision*> pairs;
  for (Decision& decision : decisions) {
    if (decision.problem.next) {
      pairs[decision.kernel] = &decision;
      decision.chosen = 0;
    } else {
      kernels.push_back(&decision);
    }
  }
  const auto next_step = [&](const Decision& decision) -> const plan::StepInfo* {
    const std::string key = key_of(decision);
    return taken[key] < alike[key].size() ? alike[key][taken[key]] : nullptr;
  };
  for (std::size_t kernel = 0; kernel < kernels.size(); ++kernel) {
    Decision& alone = *kernels[kernel];
    const plan::StepInfo* own = next_step(alone);
    if (const auto pair = pairs.find(kernel); pair != pairs.end()) {
      const plan::StepInfo* joint = next_step(*pair->second);
      if (joint != nullptr && (own == nullptr || joint < own) && take_tactic(*pair->second, *joint)) {
        ++taken[key_of(*pair->second)];
        ++kernel;
        continue;
      }
    }
    if (own != nullptr) ++taken[key_of(alone)];
    if (own != nullptr && take_tactic(alone, *own)) continue;
    for (const plan::StepInfo* other : alike[key_of(alone)]) {
      if (take_tactic(alone, *other)) break;
    }
  }
}

}  // namespace tiercel::cuda
