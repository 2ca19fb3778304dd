#include <algorithm>
#include <array>

#include "onnx/lang/control.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Results import_top_k(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), -1);
  const int last = x.rank() - 1;
  // Sorted results are a valid order for unsorted ones too.
  node.disregard("sorted");
  const Expr k =
      node.has("k") ? node.integer("k") : (x.dim(axis) == 0 ? to_size(node[1]) : to_count(node[1], x.dim(axis)));
  const bool largest = node.flag("largest", true);
  // Exporters write `max` so, and as reductions it is quicker.
  if (k == 1 && largest) {
    require_elements(x, axis);
    return {reduce(ScalarOp::max, x, {axis}), arg_max(x, axis)};
  }
  require(node.context(), min(k, x.dim(axis) - k),
          {"K must lie between 0 and the size of the axis, {}, but is {}", x.dim(axis), k});
  const Sorted best = top(move_axis(x, axis, last), k, largest);
  return {move_axis(best.values, last, axis), move_axis(best.positions, last, axis)};
}

/// The coordinates in `shape` of row-major positions.
TracedList coordinates_of(Traced positions, const Shape& shape) {
  TracedList coordinates(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = axis == 0 ? positions : apply(ScalarOp::rem, positions, shape[axis]);
    positions = positions / shape[axis];
  }
  return coordinates;
}

Results import_non_zero(Node& node) {
  const Traced x = node[0];
  const Traced positions = positions_of(flattened(cast(x, DType::boolean)));
  if (x.rank() == 0) return full(node.context(), DType::int64, {0, positions.dim(0)}, 0);
  return stack(coordinates_of(positions, x.shape()), 0);
}

Results import_compress(Node& node) {
  const Traced x = node.has("axis") ? node[0] : flattened(node[0]);
  const int axis = node.axis(x.rank(), 0);
  const Traced condition = with_rank(node[1], 1, "the condition");
  return take(x, axis, positions_of(slice(condition, 0, 0, min(condition.dim(0), x.dim(axis)))));
}

/// The order that sorts the rows of a matrix, by stable sorts from the last column to the first.
Traced lexicographic_order(const Traced& rows) {
  const Traced keys = rows.dtype() == DType::boolean ? cast(rows, DType::int32) : rows;
  const LoopBody sort_by_column = [&](const Traced& step, const TracedList& states) -> LoopStep {
    const Traced column = take(take(keys, 1, (keys.dim(1) - 1) - step), 0, states[0]);
    return {{take(states[0], 0, top(column, column.dim(0), false).positions)}};
  };
  return repeat(rows.context(), rows.dim(1), {iota(rows.context(), rows.dim(0))}, sort_by_column).states[0];
}

Results import_unique(Node& node) {
  ImportContext& context = node.context();
  const Traced x = node.has("axis") ? node[0] : flattened(node[0]);
  const int axis = node.axis(x.rank(), 0);
  const Expr& length = x.dim(axis);
  const Traced rows = merge_axes(move_axis(x, axis, 0), 1, x.rank() - 1);
  const Traced order = lexicographic_order(rows);
  const Traced sorted = take(rows, 0, order);
  const Traced previous = pad(sorted, 0, 1, -1);
  const Traced both_nan = ~equal(sorted, sorted) & ~equal(previous, previous);
  const Traced differs = squeeze(reduce(ScalarOp::max, ~(equal(sorted, previous) | both_nan), {1}), {1});
  const Traced is_first = differs | equal(iota(context, length), 0);

  const Traced starts = positions_of(is_first);
  Traced firsts = take(order, 0, starts);
  Traced counts = slice(concat({starts, from_sizes(context, {length})}, 0), 0, 1, starts.dim(0)) - starts;
  Traced groups = running_sum(cast(is_first, DType::int64), 0) - 1;
  if (!node.flag("sorted", true)) {
    const Sorted seen = top(firsts, firsts.dim(0), false);
    firsts = seen.values;
    counts = take(counts, 0, seen.positions);
    groups = take(scatter(firsts, iota(context, firsts.dim(0)), {seen.positions}), 0, groups);
  }
  return {take(x, axis, firsts), firsts, scatter(groups, groups, {order}), counts};
}

/// A row of image, class and box for each kept box.
Traced listed(const Kept& kept) {
  const Traced numbers = flattened(kept.numbers);
  if (kept.counts.size() == 1) {
    const Traced boxes = cast(slice(numbers, 0, 0, to_count(kept.counts, numbers.dim(0))), DType::int64);
    return pad(unsqueeze(boxes, 1), 1, 2, 0);
  }
  const Traced positions = positions_of(less_equal(0, numbers));
  TracedList columns = coordinates_of(positions, kept.numbers.shape());
  columns[2] = cast(take(numbers, 0, positions), DType::int64);
  return stack(columns, 1);
}

Results import_non_max_suppression(Node& node) {
  const Traced scores = with_rank(node[1], 3, "the scores");
  const Traced given = unsqueeze(widened(assume_shape(node[0], {scores.dim(0), scores.dim(2), 4})), 1);
  const auto setting = [&](int position) {
    return node.optional(position) && node[position].size() != 0 ? as_scalar(node[position]) : Traced();
  };
  const bool has_centres = node.flag("center_point_box");
  const Kept kept = non_max_suppression({.boxes = has_centres ? corners_from_centres(given) : given,
                                         .scores = scores,
                                         .most_kept = setting(2) ? setting(2) : from_size(node.context(), 0),
                                         .most_overlap = setting(3) ? setting(3) : given.number(0),
                                         .threshold = setting(4),
                                         .op = {.orders_corners = !has_centres}});
  if (kept.numbers.size() == 0) return full(node.context(), DType::int64, {0, 3}, 0);
  const Traced rows = listed(kept);
  if (const std::optional<int> size = rows.dim(0).as_size())
    node.context().note_list(kept.numbers.value()->node, *size);
  return rows;
}

}  // namespace

Sorted top(const Traced& x, const Expr& k, bool largest) {
  const std::vector<ir::Value*> results = x.builder().add_multiple(ir::TopK{k, largest}, {x.value()});
  return {x.with(results[0]), {x.context(), results[1]}};
}

Traced ordered_corners(const Traced& boxes) {
  const TracedList corners = split_into(boxes, boxes.rank() - 1, {2, 2});
  return concat({minimum(corners[0], corners[1]), maximum(corners[0], corners[1])}, boxes.rank() - 1);
}

Traced corners_from_centres(const Traced& boxes) {
  const TracedList parts = split_into(boxes, boxes.rank() - 1, {2, 2});
  return concat({parts[0] - (parts[1] * 0.5), parts[0] + (parts[1] * 0.5)}, boxes.rank() - 1);
}

Kept non_max_suppression(const Suppression& task) {
  ImportContext& context = task.scores.context();
  const Expr& boxes = task.scores.dim(2);
  require(context, ir::Nms::kMostBoxes - boxes, {"there are {} boxes, which is more than int32 can number", boxes});
  ir::Nms op = task.op;
  Traced most_kept = cast(task.most_kept, DType::int64);
  if (const std::optional<Shape> most = try_sizes(most_kept)) {
    op.room = std::clamp<std::int64_t>(most->front().upper(), 0, ir::Nms::kMostBoxes);
    // No kernel has to write a constant.
    if (most->front().is_constant()) most_kept = constant(context, Array::scalar(DType::int64, op.room));
  }
  const auto real = [](const Traced& x) { return cast(x, DType::float32).value(); };
  const Shape by_score{task.scores.dim(0), task.boxes.dim(1) == 1 ? 1 : task.scores.dim(1), boxes, 4};
  std::vector operands{real(task.scores), real(assume_shape(task.boxes, by_score)), most_kept.value(),
                       real(task.most_overlap)};
  if (task.threshold) operands.push_back(real(task.threshold));
  const std::vector<ir::Value*> results = context.builder().add_multiple(op, std::move(operands));
  return {{context, results[0]}, {context, results[1]}};
}

std::span<const Operator> selection_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Compress", import_compress},
      {"NonMaxSuppression", import_non_max_suppression},
      {"NonZero", import_non_zero},
      {"TopK", import_top_k},
      {"Unique", import_unique},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
