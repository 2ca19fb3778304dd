#include "plan/program_writer.h"

#include <algorithm>

#include "core/fail.h"
#include "ir/builder.h"

namespace tiercel::plan {

using ir::Value;

std::optional<Expr> stride_along(const Expr& offset, const Shape& shape, int axis) {
  std::vector<Expr> indices = indices_of(shape);
  const Expr index = indices[axis];
  indices[axis] = 0;
  const Expr start = offset.with_indices(indices);
  indices[axis] = 1;
  const Expr stride = offset.with_indices(indices) - start;
  return !stride.uses_indices() && start + stride * index == offset ? std::optional(stride) : std::nullopt;
}

int ProgramWriter::add(Instruction instruction) {
  auto& instructions = program.instructions;
  const auto position = std::ranges::find(instructions, instruction) - instructions.begin();
  if (position == std::ssize(instructions)) instructions.push_back(std::move(instruction));
  return static_cast<int>(position);
}

int ProgramWriter::element(const Value* value, const ir::IndexMap& position) {
  for (auto [known, end] = written_.equal_range(value->id); known != end; ++known) {
    if (known->second.first == position) return known->second.second;
  }
  const int result = compute(value, position);
  written_.emplace(value->id, std::pair(position, result));
  return result;
}

int ProgramWriter::apply(const Value* value, std::vector<int> operands, const ir::Guards& guards) {
  ir::merge_origins(origins, value->node->origins);
  const ir::ScalarOp op = value->made_by<ir::Elementwise>()->op;
  if (!ir::is_check(op)) return add({Apply{op, std::move(operands)}, value->dtype});
  return add({Check{operands[0], operands[1], guards, ir::Fault::of_check(*value->node)}, value->dtype});
}

int ProgramWriter::guarded(const ir::Guards& guards, int inside, int outside) {
  if (guards.empty()) return inside;
  const int test = add({GuardTest{guards}, DType::boolean});
  return add({Apply{ir::ScalarOp::select, {test, inside, outside}}, program.instructions[inside].dtype});
}

int ProgramWriter::compute(const Value* value, const ir::IndexMap& position) {
  if (const auto uniform = ir::uniform_value(value)) return add({Literal{*uniform}, value->dtype});
  if (product(value->shape) == 0 || ir::never_holds(position.guards)) return add({Literal{}, value->dtype});
  if (const auto access = storage_->access(value)) return add({Load{access->at(position)}, value->dtype});
  if (const auto* iota = value->made_by<ir::Iota>()) {
    return add({IndexValue{iota->value.with_indices(position.coordinates)}, value->dtype});
  }
  if (const auto* view = value->made_by<ir::View>()) return through_view(value, *view, position);
  if (const auto* concat = value->made_by<ir::Concat>()) return through_concat(value, concat->axis, position);
  if (const auto* gather = value->made_by<ir::Gather>()) {
    ir::merge_origins(origins, value->node->origins);
    const auto indices = std::span(value->node->operands).subspan(1);
    const Access& data = storage_->gather_sources.at(value->node);
    return add(
        {Load{indexed_address(data, value->operand(0)->shape, gather->addressing, indices, position)}, value->dtype});
  }
  expect(value->made_by<ir::Elementwise>() != nullptr, "every anchor to have a buffer");
  std::vector<int> operands;
  for (const Value* operand : value->node->operands) operands.push_back(element(operand, position));
  return apply(value, std::move(operands), position.guards);
}

int ProgramWriter::through_view(const Value* value, const ir::View& view, const ir::IndexMap& position) {
  const int inside = element(value->operand(0), view.read.after(position));
  const ir::Guards guards = view.read.after({position.coordinates, {}}).guards;
  return guards.empty() ? inside : guarded(guards, inside, add({Literal{view.fill}, value->dtype}));
}

int ProgramWriter::through_concat(const Value* value, int axis, const ir::IndexMap& position) {
  ir::merge_origins(origins, value->node->origins);
  int result = -1;
  Expr start = 0;
  for (const Value* piece : value->node->operands) {
    ir::IndexMap inside = position;
    const Expr along = inside.coordinates[axis] = position.coordinates[axis] - start;
    ir::Guards reached;
    if (result >= 0) {
      ir::add_guard(reached, along);
      ir::add_guard(inside.guards, along);
    }
    if (piece != value->node->operands.back() || start + piece->shape[axis] != value->shape[axis]) {
      ir::add_guard(inside.guards, piece->shape[axis] - 1 - along);
    }
    // A piece of size 1 is read at 0, which spares the address the arithmetic that chose the piece.
    if (piece->shape[axis] == 1) inside.coordinates[axis] = 0;
    result = guarded(reached, element(piece, inside), result);
    start = start + piece->shape[axis];
  }
  return result;
}

Address ProgramWriter::indexed_address(const Access& data, const Shape& data_shape, const ir::Addressing& addressing,
                                       std::span<Value* const> indices, const ir::IndexMap& position) {
  ir::IndexMap fixed{{}, position.guards};
  std::vector<Lookup> lookups;
  for (int axis = 0; axis < std::ssize(addressing); ++axis) {
    const std::optional<Expr>& address = addressing[axis];
    fixed.coordinates.push_back(address ? address->with_indices(position.coordinates) : 0);
    if (address) continue;
    // Nothing can be clamped into an empty axis.
    ir::add_guard(fixed.guards, data_shape[axis] - 1);
    const int index = element(indices[lookups.size()], position);
    lookups.push_back({index, data_shape[axis], stride_along(data.offset, data_shape, axis).value_or(0)});
  }
  Address result = data.at(fixed);
  result.lookups = std::move(lookups);
  return result;
}

}  // namespace tiercel::plan
