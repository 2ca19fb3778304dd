#include "engine/file/stored_plan.h"

#include <algorithm>

#include "core/fail.h"
#include "engine/file/stored_numbers.h"
#include "engine/plugins/stored_plugins.h"
#include "plugin/call.h"
#include "plugin/lower.h"
#include "stored_plan_generated.h"
#include "tiercel/tiercel.h"

namespace tiercel::detail {
namespace {

using flatbuffers::Offset;

class Writer {
 public:
  std::vector<Blob> store(const Variant& variant) {
    const std::span<const std::byte> front = finish(variant);
    if (!complete_) return {};
    blobs_.front() = blob_of(copy_bytes(front));
    return blobs_;
  }

  std::vector<std::byte> outline(const Variant& variant) {
    with_executables_ = false;
    const std::span<const std::byte> front = finish(variant);
    return {front.begin(), front.end()};
  }

 private:
  std::span<const std::byte> finish(const Variant& variant) {
    std::vector<Offset<stored::Shape>> real_shapes;
    real_shapes.reserve(variant.real_shapes.size());
    for (const Shape& shape : variant.real_shapes) real_shapes.push_back(stored::CreateShape(builder_, write(shape)));
    builder_.Finish(stored::CreateVariant(builder_, write(variant.inputs), write(variant.outputs), variant.size_count,
                                          write(variant.program), builder_.CreateVector(variant.counts),
                                          builder_.CreateVector(real_shapes), write(variant.rooms)));
    return std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
  }

  Offset<stored::Expr> write(const Expr& expr) {
    return stored::CreateExpr(builder_, builder_.CreateVector(encode_expr(expr)));
  }

  Offset<stored::Type> write(const ir::Type& type) {
    return stored::CreateType(builder_, static_cast<std::uint8_t>(type.dtype), write(type.shape));
  }

  Offset<stored::Requirement> write(const ir::Requirement& requirement) {
    return stored::CreateRequirement(builder_, write(requirement.non_negative),
                                     builder_.CreateVectorOfStrings(requirement.message.pieces),
                                     write(requirement.message.sizes));
  }

  Offset<stored::Port> write(const TensorInfo& info) {
    return stored::CreatePort(builder_, builder_.CreateString(info.name), static_cast<std::uint8_t>(info.dtype),
                              builder_.CreateVector(info.shape));
  }

  Offset<stored::RunSegment> write(const RunSegment& segment) {
    std::vector<std::byte> plan = with_executables_ ? segment.executable->serialize() : std::vector<std::byte>();
    complete_ &= !plan.empty();
    blobs_.push_back(blob_of(take_bytes(std::move(plan))));
    return stored::CreateRunSegmentDirect(builder_, blobs_.size() - 1, &segment.inputs, &segment.outputs);
  }

  Offset<stored::ReadSize> write(const ReadSize& step) {
    return stored::CreateReadSize(builder_, step.slot, step.size, step.lower, step.upper,
                                  builder_.CreateString(step.origin), write(step.requirements));
  }

  Offset<stored::Counter> write(const Counter& counter) {
    return stored::CreateCounter(builder_, counter.first.has_value(), counter.first.value_or(0));
  }

  Offset<stored::RunControl> write(const RunControl& step) {
    return stored::CreateRunControl(builder_, write(step.programs), step.states, builder_.CreateVector(step.inputs),
                                    builder_.CreateVector(step.outputs), write(step.requirements),
                                    step.stays_on_device);
  }

  Offset<stored::RunPlugin> write(const RunPlugin& step) {
    const std::vector<std::byte> call = encode_calls({&step.op.call, 1});
    std::vector<std::uint8_t> overwrites;
    for (const ir::Plugin::Result& result : step.op.results) overwrites.push_back(result.overwrites ? 1 : 0);
    return stored::CreateRunPlugin(
        builder_, builder_.CreateVector(reinterpret_cast<const std::uint8_t*>(call.data()), call.size()),
        write(step.op.sizes), builder_.CreateVector(overwrites), builder_.CreateVector(step.inputs),
        builder_.CreateVector(step.outputs));
  }

  Offset<stored::Room> write(const Room& room) {
    return stored::CreateRoom(builder_, room.size, write(room.bound), room.first, room.is_guessed);
  }

  Offset<stored::InputUpdate> write(const InputUpdate& update) {
    return stored::CreateInputUpdate(builder_, update.input, update.output);
  }

  Offset<stored::Step> write(const ProgramStep& step) {
    const auto wrap = [&]<typename Table>(Offset<Table> table) {
      return stored::CreateStep(builder_, stored::AnyStepTraits<Table>::enum_value, table.Union());
    };
    return std::visit([&](const auto& chosen) { return wrap(write(chosen)); }, step);
  }

  Offset<stored::Program> write(const Program& program) {
    return stored::CreateProgram(builder_, write(program.slots), program.input_count, write(program.requirements),
                                 write(program.steps), write(program.last), write(program.updates),
                                 write(program.counters));
  }

  template <typename Item>
  auto write(const std::vector<Item>& items)
      -> Offset<flatbuffers::Vector<decltype(this->write(std::declval<const Item&>()))>> {
    std::vector<decltype(write(items.front()))> offsets;
    offsets.reserve(items.size());
    for (const Item& item : items) offsets.push_back(write(item));
    return builder_.CreateVector(offsets);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<Blob> blobs_{1};
  bool complete_ = true;
  bool with_executables_ = true;
};

void require(bool holds) {
  if (!holds) fail(ErrorCode::invalid_engine, "the engine's plan is malformed; build the engine again");
}

bool needs_no_host(const ProgramStep& step) {
  const auto* control = std::get_if<RunControl>(&step);
  return control != nullptr ? control->stays_on_device : std::holds_alternative<RunSegment>(step);
}

class PlanReader {
 public:
  PlanReader(const std::vector<Blob>& blobs, plan::Backend& backend) : blobs_(blobs), backend_(backend) {}

  Variant restore() {
    const Bytes bytes = blobs_.front()();
    require(bytes.data.size() < FLATBUFFERS_MAX_BUFFER_SIZE);
    flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data.data()), bytes.data.size());
    require(stored::VerifyVariantBuffer(verifier));
    const stored::Variant& root = *stored::GetVariant(bytes.data.data());

    Variant variant;
    variant.size_count = size_count_ = root.size_count();
    variant.inputs = read(*root.inputs());
    variant.outputs = read(*root.outputs());
    variant.program = read(*root.program());
    variant.counts.assign(root.counts()->begin(), root.counts()->end());
    for (const stored::Shape* shape : *root.real_shapes()) variant.real_shapes.push_back(read(*shape->dims()));
    variant.rooms = read(*root.rooms());
    require(variant.rooms.size() <= variant.counts.size());
    for (TensorInfo& input : variant.inputs) input.is_input = true;
    require(std::ranges::all_of(variant.counts, [&](int size) { return is_size(size); }) &&
            variant.real_shapes.size() == (variant.counts.empty() ? 0 : variant.outputs.size()));
    require(std::cmp_equal(variant.program.input_count, variant.inputs.size()) &&
            variant.program.output_count() == variant.outputs.size() + variant.counts.size());
    return variant;
  }

 private:
  [[nodiscard]] bool is_size(int id) const { return static_cast<std::size_t>(id) < size_count_; }
  [[nodiscard]] bool is_slot(int slot) const { return static_cast<std::size_t>(slot) < slot_count_; }

  Expr read(const stored::Expr& table) {
    Expr expr = decode_expr(numbers_in(table.code()));
    expr.for_each_size([&](int id) { require(is_size(id)); });
    return expr;
  }

  ir::Type read(const stored::Type& table) { return {static_cast<DType>(table.dtype()), read(*table.shape())}; }

  ir::Requirement read(const stored::Requirement& table) {
    ir::Message message;
    message.sizes = read(*table.sizes());
    message.pieces.clear();
    for (const flatbuffers::String* piece : *table.pieces()) message.pieces.push_back(piece->str());
    require(message.pieces.size() == message.sizes.size() + 1);
    return {read(*table.non_negative()), message};
  }

  static TensorInfo read(const stored::Port& table) {
    return {table.name()->str(), static_cast<DType>(table.dtype()), numbers_in(table.dims())};
  }

  std::vector<int> read_slots(const flatbuffers::Vector<int>& numbers) {
    std::vector<int> slots(numbers.begin(), numbers.end());
    require(std::ranges::all_of(slots, [&](int slot) { return is_slot(slot); }));
    return slots;
  }

  RunSegment read(const stored::RunSegment& table) {
    require(table.blob() < blobs_.size());
    return {backend_.restore(blobs_[table.blob()]().data), read_slots(*table.inputs()), read_slots(*table.outputs())};
  }

  ReadSize read(const stored::ReadSize& table) {
    require(is_slot(table.slot()) && is_size(table.size()));
    return {table.slot(),  table.size(),          table.lower(),
            table.upper(), table.origin()->str(), read(*table.requirements())};
  }

  static Counter read(const stored::Counter& table) {
    return {table.has_first() ? std::optional(table.first()) : std::nullopt};
  }

  RunControl read(const stored::RunControl& table) {
    RunControl step{read(*table.programs()),     table.states(),
                    read_slots(*table.inputs()), read_slots(*table.outputs()),
                    read(*table.requirements()), table.stays_on_device()};
    const std::size_t conditions = step.is_loop() ? 1 : 0;
    require(step.is_loop() || (step.programs.size() == 2 && step.states == 0));
    require(static_cast<std::size_t>(step.states) <= step.outputs.size() &&
            step.inputs.size() > conditions + step.states);
    for (const Program& nested : step.programs) {
      require(std::cmp_equal(nested.input_count, step.inputs.size() - 1) &&
              nested.output_count() == conditions + step.outputs.size());
      require(!step.stays_on_device || std::ranges::all_of(nested.steps, needs_no_host));
    }
    return step;
  }

  RunPlugin read(const stored::RunPlugin& table) {
    const plugin::Calls calls = decode_calls(std::as_bytes(std::span(table.call()->data(), table.call()->size())));
    const Shape sizes = read(*table.sizes());
    require(calls.size() == 1 && !calls[0]->kernel);
    const plugin::Signature& signature = calls[0]->signature;
    require(sizes.size() == signature.input_sizes + signature.outputs.size());
    RunPlugin step{plugin::op_for(with_definition(*calls[0]), sizes), read_slots(*table.inputs()),
                   read_slots(*table.outputs())};
    std::vector<ir::Plugin::Result>& results = step.op.results;
    require(step.inputs.size() == signature.inputs.size() && step.outputs.size() == results.size() &&
            table.overwrites()->size() == results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i].overwrites = results[i].alias >= 0 && table.overwrites()->Get(i) != 0;
    }
    return step;
  }

  Room read(const stored::Room& table) {
    require(is_size(table.size()));
    return {table.size(), read(*table.bound()), table.first(), table.is_guessed()};
  }

  static InputUpdate read(const stored::InputUpdate& table) { return {table.input(), table.output()}; }

  ProgramStep read(const stored::Step& table) {
    if (const auto* plugin = table.step_as_RunPlugin()) return read(*plugin);
    if (const auto* control = table.step_as_RunControl()) return read(*control);
    if (const auto* segment = table.step_as_RunSegment()) return read(*segment);
    require(table.step_as_ReadSize() != nullptr);
    return read(*table.step_as_ReadSize());
  }

  Program read(const stored::Program& table) {
    const std::size_t outer_slot_count = std::exchange(slot_count_, table.slots()->size());
    require(static_cast<std::size_t>(table.input_count()) <= slot_count_);
    Program program{read(*table.slots()), table.input_count(),    read(*table.requirements()), read(*table.steps()),
                    read(*table.last()),  read(*table.updates()), read(*table.counters())};
    require(program.input_count + program.counters.size() <= slot_count_ &&
            program.counters.size() <= program.last.outputs.size());
    for (const auto& [input, output] : program.updates) {
      require(input >= 0 && input < program.input_count && output >= -1 && output < std::ssize(program.last.outputs));
    }
    slot_count_ = outer_slot_count;
    return program;
  }

  template <typename Table>
  auto read(const flatbuffers::Vector<Offset<Table>>& tables)
      -> std::vector<decltype(this->read(std::declval<const Table&>()))> {
    std::vector<decltype(read(std::declval<const Table&>()))> items;
    items.reserve(tables.size());
    for (const Table* table : tables) items.push_back(read(*table));
    return items;
  }

  const std::vector<Blob>& blobs_;
  plan::Backend& backend_;
  std::size_t size_count_ = 0;
  std::size_t slot_count_ = 0;
};

}  // namespace

std::string plan_format() { return fmt::format("{}+{}", version(), plan_digest()); }

std::vector<Blob> store_plan(const Variant& variant) {
  return variant.needs.empty() ? Writer().store(variant) : std::vector<Blob>();
}

std::vector<std::byte> outline_of(const Variant& variant) { return Writer().outline(variant); }

Variant restore_plan(const std::vector<Blob>& blobs, plan::Backend& backend) {
  return PlanReader(blobs, backend).restore();
}

}  // namespace tiercel::detail
