#include "cuda/plan/plan_writer.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "plan/describe_step.h"

namespace tiercel::cuda {
namespace {

plan::StepInfo describe_decision(const plan::Schedule& schedule, const Decision& decision, const PlanStep& step) {
  const Problem& problem = decision.problem;
  std::vector<const plan::Kernel*> kernels{&schedule.kernels[decision.kernel]};
  if (problem.next) kernels.push_back(&schedule.kernels[decision.kernel + 1]);
  std::vector<int> private_buffers;
  if (problem.passes_privately) private_buffers.push_back(decision.buffers[problem.passed]);
  plan::StepInfo info = plan::describe_step(kernels, schedule.buffers, private_buffers);
  info.tactic = step.tactic.name;
  info.tactic_count = static_cast<int>(decision.candidates.tactics.size());
  info.tuned_microseconds = decision.microseconds;
  for (plan::StepResult& result : info.results) {
    result.buffer = step.buffers[std::ranges::find(decision.buffers, result.buffer) - decision.buffers.begin()];
  }
  std::erase_if(info.results, [](const plan::StepResult& result) { return result.buffer < 0; });
  return info;
}

}  // namespace

void PlanWriter::add_plan(const plan::Schedule& schedule, std::span<Decision* const> steps, Plan::Reach reach,
                          Dims typical_sizes) {
  set.plans.push_back({reach, std::move(typical_sizes)});
  buffers_.clear();
  if (weights.empty()) {
    // Growing step by step would copy them all twice more.
    std::size_t bytes = 0;
    for (const plan::KernelBuffer& buffer : schedule.buffers) {
      if (buffer.kind == plan::KernelBuffer::Kind::constant) bytes += buffer.data.bytes() + plan::kArenaAlignment;
    }
    weights.reserve(bytes + (bytes / 4));
  }
  std::vector<std::vector<int>> predecessors = find_predecessors(steps, schedule.buffers.size());
  for (std::size_t i = 0; i < steps.size(); ++i) add_step(schedule, *steps[i], std::move(predecessors[i]));
}

void PlanWriter::add_step(const plan::Schedule& schedule, Decision& decision, std::vector<int> predecessors) {
  std::vector<PlanStep>& steps = set.plans.back().steps;
  PlanStep step{decision.tactic(), {}, std::move(predecessors), product(decision.problem.kernel.epilogue.space)};
  step.is_backwards =
      !step.tactic.calls_library() && !step.predecessors.empty() && !steps[step.predecessors[0]].is_backwards;
  const std::vector<bool> used = step.tactic.used_slots();
  for (std::size_t slot = 0; slot < used.size(); ++slot) {
    step.buffers.push_back(used[slot] ? buffer_for(schedule, decision, step.tactic.slots[slot], slot) : -1);
  }
  step.info = describe_decision(schedule, decision, step);
  for (Launch& launch : step.tactic.launches) {
    auto* own = std::get_if<KernelLaunch>(&launch);
    if (own == nullptr) continue;
    const std::string& code = code_of_(std::exchange(own->source, ""));
    const auto [module, is_new] = modules_.try_emplace(&code, static_cast<int>(set.modules.size()));
    if (is_new) set.modules.push_back(code);
    own->module = module->second;
  }
  steps.push_back(std::move(step));
}

int PlanWriter::add_buffer(PlanBuffer buffer) {
  std::vector<PlanBuffer>& buffers = set.plans.back().buffers;
  buffers.push_back(std::move(buffer));
  return static_cast<int>(buffers.size()) - 1;
}

int PlanWriter::add_constant(const std::string& name, const std::function<Array()>& make) {
  const auto [known, is_new] = constants_.try_emplace(name);
  if (is_new) {
    const Array data = make();
    const std::size_t start =
        (weights.size() + plan::kArenaAlignment - 1) / plan::kArenaAlignment * plan::kArenaAlignment;
    weights.resize(start);
    weights.insert(weights.end(), data.data(), data.data() + data.bytes());
    set.weight_bytes = weights.size();
    known->second = {plan::KernelBuffer::Kind::constant, static_cast<std::int64_t>(start),
                     static_cast<std::int64_t>(data.bytes())};
  }
  return add_buffer(known->second);
}

int PlanWriter::buffer_for(const plan::Schedule& schedule, const Decision& decision, const Slot& slot,
                           std::size_t number) {
  if (slot.kind == Slot::Kind::workspace) return add_buffer({plan::KernelBuffer::Kind::temporary, 0, slot.bytes()});
  if (slot.kind == Slot::Kind::derived) {
    const std::string name =
        fmt::format("{} {} {} {} {} {} {}", decision.buffers[slot.source], to_string(slot.dtype),
                    slot.elements.constant(), slot.row_length, slot.pitch, slot.step, static_cast<int>(slot.part));
    return add_constant(name, [&] { return derive(slot, decision.constants[slot.source]); });
  }
  const plan::KernelBuffer& source = schedule.buffers[decision.buffers[number]];
  const auto [known, is_new] = buffers_.try_emplace(decision.buffers[number]);
  if (is_new) {
    known->second = slot.is_constant() ? add_constant(std::to_string(known->first), [&] { return source.data; })
                                       : add_buffer({source.kind, source.position, slot.bytes()});
  }
  return known->second;
}

}  // namespace tiercel::cuda
