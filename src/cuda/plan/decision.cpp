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

/// The one buffer that a product hands to the product or the norm after it, if it writes all of it in one store.
std::optional<int> passed_buffer(const plan::Kernel& first, const plan::Kernel& next, std::span<const int> stores) {
  std::vector<int> shared;
  std::ranges::set_intersection(first.writes(), next.reads(), std::back_inserter(shared));
  const bool may_pair = first.anchored_by<ir::MatMul>() != nullptr &&
                        (next.anchored_by<ir::MatMul>() != nullptr || next.anchored_by<ir::Norm>() != nullptr);
  return may_pair && shared.size() == 1 && stores[shared[0]] == 1 ? std::optional(shared[0]) : std::nullopt;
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
  std::vector<int> readers(schedule.buffers.size());
  std::vector<int> stores(schedule.buffers.size());
  for (const plan::Kernel& kernel : schedule.kernels) {
    decisions.push_back(decision_for(schedule, kernel, target));
    decisions.back().kernel = decisions.size() - 1;
    for (const int buffer : kernel.reads()) ++readers[buffer];
    for (const plan::Store& store : kernel.epilogue.stores) ++stores[store.address.buffer];
  }
  for (std::size_t i = 0; target.device.architecture == 90 && i + 1 < schedule.kernels.size(); ++i) {
    const std::optional<int> passed = passed_buffer(schedule.kernels[i], schedule.kernels[i + 1], stores);
    if (!passed) continue;
    Decision pair;
    pair.kernel = i;
    pair.problem.target = &target;
    pair.problem.kernel = with_slots(schedule.kernels[i], pair, schedule);
    pair.problem.next = with_slots(schedule.kernels[i + 1], pair, schedule);
    pair.problem.passed = slot_for(pair, schedule, *passed);
    pair.problem.passes_privately =
        readers[*passed] == 1 && schedule.buffers[*passed].kind == plan::KernelBuffer::Kind::temporary;
    pair.candidates = candidates_for(pair.problem);
    if (pair.candidates.tactics.size() > 1) decisions.push_back(std::move(pair));
  }
  return decisions;
}

std::vector<Decision*> select_decisions(std::span<Decision> decisions, bool is_forced) {
  std::vector<Decision*> selected;
  std::vector<Decision*> pairs;
  for (Decision& decision : decisions) (decision.problem.next ? pairs : selected).push_back(&decision);
  const auto gain = [&](const Decision* pair) {
    return decisions[pair->kernel].microseconds + decisions[pair->kernel + 1].microseconds - pair->microseconds;
  };
  std::ranges::stable_sort(pairs, std::greater{}, gain);
  for (Decision* pair : pairs) {
    const auto is_alone = [&](std::size_t kernel) { return selected[kernel] == &decisions[kernel]; };
    if (pair->chosen != 0 && (is_forced || gain(pair) > 0) && is_alone(pair->kernel) && is_alone(pair->kernel + 1)) {
      selected[pair->kernel] = pair;
      selected[pair->kernel + 1] = nullptr;
    }
  }
  std::erase(selected, nullptr);
  return selected;
}

}  // namespace tiercel::cuda
