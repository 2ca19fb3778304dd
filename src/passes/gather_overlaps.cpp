#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// More terms than this for each result become a Reduce.
constexpr std::int64_t kMostWrittenOverlaps = 16;

/// One axis of the updates, and how far a step along it moves in the data.
struct Move {
  int axis;
  std::int64_t step;
};

/// Along one axis of the data, an update lands at the sum of two moves. For each result, `terms` positions of one are
/// tried, `spacing` apart, and the other is solved for.
struct Overlap {
  Move tried;
  Move solved;
  std::int64_t spacing;
  Expr terms;
};

/// `updates` gains an axis of size 1 for each move that is missing. `is_used` tells which of its axes are taken.
std::optional<Overlap> match_overlap(const Expr& position, const Expr& extent, Shape& updates,
                                     std::vector<bool>& is_used) {
  const std::optional<Affine> affine = as_affine(position, static_cast<int>(is_used.size()));
  if (!affine || affine->base != 0) return std::nullopt;
  std::vector<Move> moves;
  Expr room = extent - 1;
  for (int axis = 0; axis < std::ssize(is_used); ++axis) {
    const Expr& stride = affine->strides[axis];
    if (stride == 0) continue;
    if (!stride.is_constant() || stride.constant() < 0 || is_used[axis]) return std::nullopt;
    is_used[axis] = true;
    moves.push_back({axis, stride.constant()});
    room = room - (stride * (updates[axis] - 1));
  }
  // A scatter would clamp what lands outside. At run-time sizes, the count of windows is derived from the extent.
  if (moves.size() > 2 || room.upper() < 0) return std::nullopt;
  while (moves.size() < 2) {
    moves.push_back({static_cast<int>(updates.size()), 1});
    updates.emplace_back(1);
  }
  const auto overlap = [&](const Move& tried, const Move& solved) {
    const std::int64_t spacing = tried.step == 1 ? solved.step : 1;
    return Overlap{tried, solved, spacing, ceil_div(updates[tried.axis], spacing)};
  };
  const Overlap one = overlap(moves[0], moves[1]);
  const Overlap other = overlap(moves[1], moves[0]);
  return one.terms.upper() <= other.terms.upper() ? one : other;
}

/// The solved axis becomes the data's, and the tried one gets size 1.
Value* add_up(ir::Builder& builder, Value* updates, const Overlap& overlap, const Expr& extent) {
  const auto [tried, solved, spacing, count] = overlap;
  Shape shape = updates->shape;
  shape[tried.axis] = count;
  shape[solved.axis] = extent;
  ir::IndexMap read = ir::IndexMap::identity(shape);
  const Expr result = read.coordinates[solved.axis];
  const Expr position = (read.coordinates[tried.axis] * spacing) + (result % spacing);
  const Expr rest = result - (position * tried.step);
  read.coordinates[tried.axis] = position;
  read.coordinates[solved.axis] = rest / solved.step;
  read.guards = {updates->shape[tried.axis] - 1 - position, -(rest % solved.step), rest / solved.step,
                 updates->shape[solved.axis] - 1 - (rest / solved.step)};
  Value* terms = builder.view(updates, shape, std::move(read));
  if (!count.is_constant() || count.constant() > kMostWrittenOverlaps)
    return builder.reduce(ir::ScalarOp::add, terms, {tried.axis});
  Value* total = builder.slice(terms, tried.axis, 0, 1);
  for (std::int64_t term = 1; term < count.constant(); ++term) {
    total = builder.apply(ir::ScalarOp::add, total, builder.slice(terms, tried.axis, term, 1));
  }
  return total;
}

Value* as_sums(Rewriter& rewriter, Value* value) {
  const auto* scatter = value->made_by<ir::Scatter>();
  if (scatter == nullptr || scatter->combine != ir::ScalarOp::add || number_in(value->operand(0)) != 0.0)
    return nullptr;
  Shape updates = value->operand(1)->shape;
  std::vector<bool> is_used(updates.size());
  std::vector<Overlap> overlaps;
  std::size_t next_index = 2;
  for (int axis = 0; axis < value->rank(); ++axis) {
    std::optional<Expr> position = scatter->addressing[axis];
    if (const auto* iota = position ? nullptr : value->operand(next_index++)->made_by<ir::Iota>())
      position = iota->value;
    const auto overlap = position ? match_overlap(*position, value->shape[axis], updates, is_used) : std::nullopt;
    if (!overlap) return nullptr;
    overlaps.push_back(*overlap);
  }
  for (std::size_t axis = 0; axis < is_used.size(); ++axis) {
    if (updates[axis] == 0 || (!is_used[axis] && updates[axis] != 1)) return nullptr;
  }

  // The outer axes go first, since they add whole lines, and leave less for the last.
  ir::Builder& builder = rewriter.builder();
  Value* sums = builder.reshape(value->operand(1), updates);
  ir::IndexMap read{Shape(updates.size()), {}};
  for (int axis = 0; axis < value->rank(); ++axis) {
    sums = add_up(builder, sums, overlaps[axis], value->shape[axis]);
    read.coordinates[overlaps[axis].solved.axis] = Expr::index(axis, value->shape[axis]);
  }
  return builder.view(sums, value->shape, std::move(read));
}

}  // namespace

ir::Graph gather_overlaps(const ir::Graph& graph) { return rewrite(graph, as_sums); }

}  // namespace tiercel::passes
