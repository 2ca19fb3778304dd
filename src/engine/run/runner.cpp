#include "engine/run/runner.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "core/errors.h"
#include "engine/plugins/plugin_step.h"
#include "engine/run/control_flow.h"

namespace tiercel::detail {

void check_requirements(std::span<const ir::Requirement> requirements, const Sizes& sizes) {
  for (const ir::Requirement& requirement : requirements) {
    if (requirement.non_negative.evaluate(sizes) < 0) {
      fail(ErrorCode::invalid_argument, "these inputs do not suit the model: {}", requirement.message.text(sizes));
    }
  }
}

Runner::Runner(const Program& program, const Platform& platform, plan::FaultWord* faults, const Arenas& arenas)
    : program_(program),
      platform_(platform),
      faults_(faults),
      addresses_(program.slots.size()),
      buffers_(program.slots.size()),
      last_(arenas.instantiate(*program.last.executable, platform)) {
  for (const ProgramStep& step : program.steps) {
    if (const auto* segment = std::get_if<RunSegment>(&step))
      instances_[segment] = arenas.instantiate(*segment->executable, platform);
    if (const auto* control = std::get_if<RunControl>(&step))
      controls_[control] = make_control_runner(*control, program, platform, faults, arenas);
  }
  if (!program.steps.empty()) pinned_scalar_ = platform.allocate_pinned(sizeof(std::int64_t));
}

Runner::~Runner() = default;

void Runner::list_memory(std::vector<std::shared_ptr<const void>>& memory) const {
  for (const GrowingBuffer& buffer : buffers_) memory.push_back(buffer.memory());
}

void Runner::begin(std::span<const void* const> inputs, Sizes& sizes, StreamHandle stream) {
  std::ranges::copy(inputs, addresses_.begin());
  for (const ProgramStep& step : program_.steps) {
    std::visit([&](const auto& chosen) { take(chosen, sizes, stream); }, step);
  }
  last_inputs_ = addresses_of(program_.last.inputs);
}

void Runner::take(const RunSegment& segment, Sizes& sizes, StreamHandle stream) {
  std::vector<void*> outputs;
  outputs.reserve(segment.outputs.size());
  for (const int slot : segment.outputs) outputs.push_back(place(slot, sizes, stream));
  instances_.at(&segment)->run({addresses_of(segment.inputs), outputs, sizes, stream, faults_});
}

void Runner::take(const ReadSize& step, Sizes& sizes, StreamHandle stream) {
  std::int64_t value = 0;
  platform_.copy(pinned_scalar_.get(), addresses_[step.slot], sizeof(value), stream);
  platform_.finish(stream);
  std::memcpy(&value, pinned_scalar_.get(), sizeof(value));
  const bool too_low = step.lower != -Expr::kUnbounded && value < step.lower;
  if (too_low || value > step.upper) {
    fail(ErrorCode::invalid_argument, "these inputs do not suit the model: they give {} a size of {}, but the {} is {}",
         step.origin.empty() ? "a node" : step.origin, value, too_low ? "least" : "most",
         too_low ? step.lower : step.upper);
  }
  sizes[step.size] = value;
  check_requirements(step.requirements, sizes);
}

void Runner::take(const WriteNonce& step, Sizes& sizes, StreamHandle stream) {
  const auto [next, is_first] = nonces_.emplace(&step, step.first.value_or(0));
  if (is_first && !step.first) {
    std::random_device entropy;
    next->second = std::uniform_int_distribution<std::uint64_t>()(entropy);
  }
  const std::uint64_t value = next->second++;
  std::memcpy(pinned_scalar_.get(), &value, sizeof(value));
  platform_.copy(place(step.slot, sizes, stream), pinned_scalar_.get(), sizeof(value), stream);
  platform_.finish(stream);
}

void Runner::take(const RunControl& step, Sizes& sizes, StreamHandle stream) {
  const std::vector<const void*> results = controls_.at(&step)->run(addresses_of(step.inputs), sizes, stream);
  for (std::size_t i = 0; i < results.size(); ++i) addresses_[step.outputs[i]] = results[i];
  check_requirements(step.requirements, sizes);
}

void Runner::take(const RunPlugin& step, Sizes& sizes, StreamHandle stream) {
  std::vector<PluginMemory> operands;
  operands.reserve(step.inputs.size());
  for (const int slot : step.inputs) operands.push_back({const_cast<void*>(addresses_[slot]), buffers_[slot].memory()});
  std::vector<PluginMemory> results;
  for (const auto& [type, alias, overwrites] : step.op.results) {
    const int slot = step.outputs[results.size()];
    if (overwrites) {
      addresses_[slot] = results.emplace_back(operands[alias]).address;
      continue;
    }
    void* address = place(slot, sizes, stream);
    results.push_back({address, buffers_[slot].memory()});
    if (alias < 0) continue;
    platform_.copy(address, operands[alias].address, bytes_of(slot, sizes), stream);
    operands[alias] = results.back();
  }
  invoke_plugin(step.op, operands, results, sizes, platform_.device(), stream);
}

void Runner::finish_and_update(std::span<void* const> outputs, const Sizes& sizes, StreamHandle stream) {
  all_outputs_.assign(outputs.begin(), outputs.end());
  for (const int slot : std::span(program_.last.outputs).subspan(outputs.size())) {
    all_outputs_.push_back(place(slot, sizes, stream));
  }
  last_->run({last_inputs_, all_outputs_, sizes, stream, faults_});
  for (const auto& [input, output] : program_.updates) {
    if (output >= 0)
      platform_.copy(const_cast<void*>(addresses_[input]), all_outputs_[output], bytes_of(input, sizes), stream);
  }
}

std::size_t Runner::bytes_of(int slot, const Sizes& sizes) const {
  return byte_count(program_.slots[slot].dtype, evaluate(program_.slots[slot].shape, sizes));
}

std::vector<const void*> Runner::addresses_of(std::span<const int> slots) const {
  std::vector<const void*> addresses;
  addresses.reserve(slots.size());
  for (const int slot : slots) addresses.push_back(addresses_[slot]);
  return addresses;
}

void* Runner::place(int slot, const Sizes& sizes, StreamHandle stream) {
  void* memory = buffers_[slot].fit(platform_, stream, bytes_of(slot, sizes));
  addresses_[slot] = memory;
  return memory;
}

}  // namespace tiercel::detail
