#include "engine/run/runner.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "core/errors.h"
#include "engine/plugins/plugin_step.h"
#include "engine/run/control_flow.h"

namespace tiercel::detail {
namespace {

/// Whether nothing in it can be refused. The host checks a branch or a body only if that runs.
bool suits_sizes(const ProgramStep& step, const Sizes& sizes) {
  const auto holds = [&](const ir::Requirement& requirement) { return requirement.non_negative.evaluate(sizes) >= 0; };
  const auto* control = std::get_if<RunControl>(&step);
  return control == nullptr || std::ranges::all_of(control->programs, [&](const Program& nested) {
           return std::ranges::all_of(nested.requirements, holds) &&
                  std::ranges::all_of(nested.steps,
                                      [&](const ProgramStep& inner) { return suits_sizes(inner, sizes); });
         });
}

}  // namespace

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
      arenas_(arenas),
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
  find_stretches();
  start_counters();
}

Runner::~Runner() = default;

void Runner::find_stretches() {
  const auto decides = [](const ProgramStep& step) {
    return std::holds_alternative<RunControl>(step) && std::get<RunControl>(step).stays_on_device;
  };
  const auto end = program_.steps.end();
  for (auto first = std::ranges::find_if(program_.steps, decides); first != end;) {
    auto last = first;
    for (auto next = first; next != end && (decides(*next) || std::holds_alternative<RunSegment>(*next)); ++next) {
      if (decides(*next)) last = next;
    }
    Stretch& stretch = stretches_[&*first];
    stretch.steps = {first, last + 1};
    const auto note_slots = [&](const auto& step) {
      if constexpr (requires { step.inputs; }) {
        std::ranges::copy_if(step.inputs, std::back_inserter(stretch.reads),
                             [&](int slot) { return std::ranges::count(stretch.writes, slot) == 0; });
        std::ranges::copy(step.outputs, std::back_inserter(stretch.writes));
      }
    };
    for (const ProgramStep& step : stretch.steps) std::visit(note_slots, step);
    first = std::find_if(last + 1, end, decides);
  }
}

void Runner::start_counters() {
  if (program_.counters.empty()) return;
  // The caller's stream may be being captured, and a graph must not set them back each time it runs.
  const OwnedStream own = platform_.device().kind == DeviceKind::cpu ? OwnedStream() : platform_.create_stream();
  const std::shared_ptr<std::byte> staged = platform_.allocate_pinned(sizeof(std::int64_t));
  std::random_device entropy;
  int slot = program_.input_count;
  for (const Counter& counter : program_.counters) {
    const std::int64_t first = counter.first ? *counter.first : std::uniform_int_distribution<std::int64_t>()(entropy);
    std::memcpy(staged.get(), &first, sizeof(first));
    platform_.copy(place(slot++, {}, own.handle), staged.get(), sizeof(first), own.handle);
    platform_.finish(own.handle);
  }
}

void Runner::list_memory(std::vector<std::shared_ptr<const void>>& memory) const {
  for (const GrowingBuffer& buffer : buffers_) memory.push_back(buffer.memory());
  for (const auto& [step, control] : controls_) control->list_memory(memory);
}

void Runner::begin(std::span<const void* const> inputs, Sizes& sizes, StreamHandle stream, plan::Recording* recording) {
  std::ranges::copy(inputs, addresses_.begin());
  recording_ = recording;
  for (std::span steps(program_.steps); !steps.empty();) {
    const auto stretch = recording != nullptr ? stretches_.end() : stretches_.find(steps.data());
    const std::size_t count = stretch != stretches_.end() ? stretch->second.steps.size() : 1;
    if (stretch == stretches_.end() || !leave_to_device(stretch->second, sizes, stream)) {
      take_all(steps.first(count), sizes, stream);
    }
    steps = steps.subspan(count);
  }
  last_inputs_ = addresses_of(program_.last.inputs);
}

void Runner::take_all(std::span<const ProgramStep> steps, Sizes& sizes, StreamHandle stream) {
  for (const ProgramStep& step : steps) std::visit([&](const auto& chosen) { take(chosen, sizes, stream); }, step);
}

bool Runner::leave_to_device(Stretch& stretch, Sizes& sizes, StreamHandle stream) {
  if (stretch.sizes != sizes) {
    stretch.recorded.clear();
    stretch.sizes = sizes;
  }
  const bool is_captured = platform_.is_capturing(stream);
  Stretch::Recorded fresh{addresses_of(stretch.reads)};
  const Stretch::Recorded* recorded =
      is_captured ? nullptr : stretch.recorded.find([&](const auto& known) { return known.reads == fresh.reads; });
  if (recorded == nullptr) {
    if (!std::ranges::all_of(stretch.steps, [&](const ProgramStep& step) { return suits_sizes(step, sizes); }))
      return false;
    fresh.recording =
        std::get<RunControl>(stretch.steps.front()).programs.front().last.executable->start_recording(stream);
    if (!fresh.recording) return false;
    recording_ = fresh.recording.get();
    take_all(stretch.steps, sizes, stream);
    recording_ = nullptr;
    fresh.writes = addresses_of(stretch.writes);
    recorded = is_captured ? &fresh : &stretch.recorded.add(std::move(fresh));
  }
  arenas_.take_turn(platform_, stream, [&] { recorded->recording->launch(stream); });
  for (std::size_t i = 0; i < stretch.writes.size(); ++i) addresses_[stretch.writes[i]] = recorded->writes[i];
  return true;
}

void Runner::take(const RunSegment& segment, Sizes& sizes, StreamHandle stream) {
  std::vector<void*> outputs;
  outputs.reserve(segment.outputs.size());
  for (const int slot : segment.outputs) outputs.push_back(place(slot, sizes, stream));
  instances_.at(&segment)->run({addresses_of(segment.inputs), outputs, sizes, stream, faults_, recording_});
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

void Runner::take(const RunControl& step, Sizes& sizes, StreamHandle stream) {
  ControlRunner& control = *controls_.at(&step);
  const std::vector<const void*> operands = addresses_of(step.inputs);
  const std::vector<const void*> results = recording_ != nullptr ? control.record(operands, sizes, stream, *recording_)
                                                                 : control.run(operands, sizes, stream);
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
  last_->run({last_inputs_, all_outputs_, sizes, stream, faults_, recording_});
  for (const auto& [input, output] : program_.updates) {
    if (output >= 0)
      platform_.copy(const_cast<void*>(addresses_[input]), all_outputs_[output], bytes_of(input, sizes), stream);
  }
  int slot = program_.input_count;
  for (const void* next : std::span(all_outputs_).last(program_.counters.size())) {
    const plan::DeviceCopy copy{buffers_[slot++].memory().get(), next, sizeof(std::int64_t)};
    if (recording_ != nullptr) {
      recording_->add_copy(copy);
    } else {
      platform_.copy(copy.to, copy.from, copy.bytes, stream);
    }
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
