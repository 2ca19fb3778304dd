#include "cuda/plan/decision.h"

#include <algorithm>

namespace tiercel::cuda {
namespace {

int slot_for(Decision& decision, const plan::Schedule& schedule, int number) {
  const auto slot = std::ranges::find(decision.buffers, number) - decision.buffers.begin();
  if (slot == std::ssize(decision.buffers)) {
    const plan::KernelBuffer& buffer = schedule.buffers[number];
    const bool is_constant = buffer.kind == plan::KernelBuffer::Kind::constant;
    decision.problem.slots.push_back(
        {is_constant ? Slot::Kind::constant : Slot::Kind::activation, buffer.dtype, buffer.elements});
    decision.problem.slots.back().overflow = buffer.overflow;
    decision.buffers.push_back(number);
    decision.constants.push_back(buffer.data);
  }
  return static_cast<int>(slot);
}

plan::Kernel with_slots(plan::Kernel kernel, Decision& decision, const plan::Schedule& schedule) {
  kernel.for_each_address(
      [&](plan::Address& address) { address.buffer = slot_for(decision, schedule, address.buffer); });
  return kernel;
}

}  // namespace

Decision decision_for(const plan::Schedule& schedule, plan::Kernel kernel, const GpuTarget& target) {
  Decision decision;
  decision.problem.kernel = with_slots(std::move(kernel), decision, schedule);
  decision.problem.target = &target;
  decision.candidates = candidates_for(decision.problem);
  return decision;
}

std::vector<Decision> decisions_for(const plan::Schedule& schedule, const GpuTarget& target) {
  std::vector<Decision> decisions;
  for (const plan::Kernel& kernel : schedule.kernels) {
    decisions.push_back(decision_for(schedule, kernel, target));
    decisions.back().kernel = decisions.size() - 1;
  }
  for (const auto& [first, passed, is_private] : schedule.pairs) {
    Decision pair;
    pair.kernel = first;
    pair.problem.target = &target;
    pair.problem.kernel = with_slots(schedule.kernels[first], pair, schedule);
    pair.problem.next = with_slots(schedule.kernels[first + 1], pair, schedule);
    pair.problem.passed = slot_for(pair, schedule, passed);
    pair.problem.passes_privately = is_private;
    pair.candidates = candidates_for(pair.problem);
    if (pair.candidates.tactics.size() > 1) decisions.push_back(std::move(pair));
  }
  return decisions;
}

double gain_of_pair(std::span<const Decision> decisions, const Decision& pair) {
  return decisions[pair.kernel].microseconds + decisions[pair.kernel + 1].microseconds - pair.microseconds;
}

std::vector<Decision*> select_decisions(std::span<Decision> decisions, bool is_forced) {
  std::vector<Decision*> selected;
  std::vector<Decision*> pairs;
  for (Decision& decision : decisions) (decision.problem.next ? pairs : selected).push_back(&decision);
  const auto merit = [&](const Decision* pair) { return std::pair(pair->preference, gain_of_pair(decisions, *pair)); };
  std::ranges::stable_sort(pairs, std::greater{}, merit);
  for (Decision* pair : pairs) {
    const auto is_alone = [&](std::size_t kernel) { return selected[kernel] == &decisions[kernel]; };
    if (pair->chosen != 0 && (is_forced || merit(pair) > std::pair(0, 0.0)) && is_alone(pair->kernel) &&
        is_alone(pair->kernel + 1)) {
      selected[pair->kernel] = pair;
      selected[pair->kernel + 1] = nullptr;
    }
  }
  std::erase(selected, nullptr);
  return selected;
}

}  // namespace tiercel::cuda
