#include "plan/group.h"

#include <algorithm>

namespace tiercel::plan {

using ir::Value;

ir::IndexMap EpilogueExtension::at_member(const ir::IndexMap& position, int member) const {
  const Shape& space = group_->epilogue.program.space;
  ir::IndexMap pair = ir::IndexMap::identity(space);
  pair.coordinates.back() = Expr::index(static_cast<int>(space.size()) - 1, space.back() / 2) * 2 + member;
  ir::IndexMap result = position.after(pair);
  // A bound between two pairs reads the same for both members once it is halved.
  ir::Guards halved;
  for (const Expr& guard : result.guards)
    ir::add_guard(halved, (guard - guard.offset()).is_multiple_of(2) ? guard / 2 : guard);
  return {std::move(result.coordinates), std::move(halved)};
}

bool EpilogueExtension::are_equal(const ir::IndexMap& a, const ir::IndexMap& b) const {
  return a == b ||
         (group_->swaps_neighbours && at_member(a, 0) == at_member(b, 0) && at_member(a, 1) == at_member(b, 1));
}

std::optional<ir::IndexMap> EpilogueExtension::unswapped(const ir::IndexMap& position, const Shape& shape) const {
  if (!group_->swaps_neighbours) return std::nullopt;
  const ir::IndexMap first = at_member(position, 0);
  const ir::IndexMap second = at_member(position, 1);
  if (first.guards != second.guards || flatten(first.coordinates, shape) - flatten(second.coordinates, shape) != 1) {
    return std::nullopt;
  }
  std::vector<Expr> indices = indices_of(group_->epilogue.program.space);
  const Expr column = indices.back();
  indices.back() = column / 2;
  ir::IndexMap result{{}, position.guards};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Expr step = first.coordinates[axis] - second.coordinates[axis];
    result.coordinates.push_back(second.coordinates[axis].with_indices(indices) +
                                 step.with_indices(indices) * (column % 2));
  }
  return result;
}

bool EpilogueExtension::reads_group(const Value* value) {
  if (const std::optional<int> home = storage_->home(value)) return group_->written.contains(*home);
  if (const auto known = reads_group_.find(value->id); known != reads_group_.end()) return known->second;
  const auto source = storage_->gather_sources.find(value->node);
  const bool reads = (source != storage_->gather_sources.end() && group_->written.contains(source->second.buffer)) ||
                     std::ranges::any_of(value->node->operands, [&](const Value* x) { return reads_group(x); });
  return reads_group_[value->id] = reads;
}

std::optional<ir::IndexMap> EpilogueExtension::position_of(const Value* value, bool padding_is_filled) {
  if (const auto known = positions_.find(value->id); known != positions_.end()) return known->second;
  return positions_[value->id] = follow(value, padding_is_filled);
}

std::optional<ir::IndexMap> EpilogueExtension::follow(const Value* value, bool padding_is_filled) {
  if (storage_->home(value)) {
    const auto held = group_->held.find(value->id);
    return held != group_->held.end() ? std::optional(held->second.position) : std::nullopt;
  }
  if (const auto* view = value->made_by<ir::View>()) {
    if (!view->inverse || (!view->read.guards.empty() && !padding_is_filled)) return std::nullopt;
    const std::optional<ir::IndexMap> source = position_of(value->operand(0));
    if (!source) return std::nullopt;
    ir::IndexMap position = view->inverse->after(*source);
    std::optional<ir::IndexMap> in_order = unswapped(position, value->shape);
    if (in_order) swapping_views_.insert(value->id);
    return in_order.value_or(std::move(position));
  }
  if (value->made_by<ir::Elementwise>() == nullptr) return std::nullopt;
  std::optional<ir::IndexMap> shared;
  for (const Value* operand : value->node->operands) {
    if (!reads_group(operand)) continue;
    const std::optional<ir::IndexMap> position = position_of(operand);
    if (!position || (shared && !are_equal(*shared, *position))) return std::nullopt;
    if (!shared) shared = position;
  }
  return shared;
}

int EpilogueExtension::write(const Value* value) {
  if (storage_->home(value)) return group_->held.at(value->id).instruction;
  if (value->made_by<ir::View>() != nullptr) {
    const int source = write(value->operand(0));
    return swapping_views_.contains(value->id) ? group_->epilogue.add({Neighbour{source}, value->dtype}) : source;
  }
  if (const auto known = instructions_.find(value->id); known != instructions_.end()) return known->second;
  const ir::IndexMap position = position_of(value).value_or(ir::IndexMap{});
  std::vector<int> operands;
  for (const Value* operand : value->node->operands) {
    operands.push_back(reads_group(operand) ? write(operand) : group_->epilogue.element(operand, position));
  }
  return instructions_[value->id] = group_->epilogue.apply(value, std::move(operands), position.guards);
}

}  // namespace tiercel::plan
