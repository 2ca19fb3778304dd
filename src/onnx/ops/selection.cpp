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

/// The least and greatest coordinates of boxes along one axis, each [batch, 1 or classes, boxes].
struct Interval {
  Traced low;
  Traced high;
};
using Boxes = std::array<Interval, 2>;

Traced overlaps(const Boxes& a, const Boxes& b, const Traced& threshold) {
  const auto area = [](const Boxes& box) { return (box[0].high - box[0].low) * (box[1].high - box[1].low); };
  const auto shared = [&](int axis) {
    return maximum(minimum(a.at(axis).high, b.at(axis).high) - maximum(a.at(axis).low, b.at(axis).low), 0);
  };
  const Traced intersection = shared(0) * shared(1);
  return less(0, intersection) & less(threshold, intersection / (area(a) + area(b) - intersection));
}

Results import_non_max_suppression(Node& node) {
  ImportContext& context = node.context();
  const Traced scores = with_rank(node[1], 3, "the scores");
  const Traced given = unsqueeze(widened(assume_shape(node[0], {scores.dim(0), scores.dim(2), 4})), 1);
  const auto setting = [&](int position) {
    return node.optional(position) && node[position].size() != 0 ? widened(as_scalar(node[position])) : Traced();
  };
  const Traced kept = non_max_suppression(
      {.boxes = node.flag("center_point_box") ? corners_from_centres(given) : ordered_corners(given),
       .scores = scores,
       .is_candidate =
           setting(4) ? less(setting(4), widened(scores)) : full(context, DType::boolean, scores.shape(), 1),
       .most_kept = setting(2) ? setting(2) : from_size(context, 0),
       .most_overlap = setting(3) ? setting(3) : given.number(0)});
  const Traced positions = positions_of(less_equal(0, flattened(kept)));
  TracedList columns = coordinates_of(positions, kept.shape());
  columns[2] = take(flattened(kept), 0, positions);
  return stack(columns, 1);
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

// Each step keeps the best remaining box of every batch and class at once, and drops those that overlap it.
Traced non_max_suppression(const Suppression& task) {
  ImportContext& context = task.scores.context();
  const Traced scores = widened(task.scores);
  const auto edge = [&](int number) { return at(widened(task.boxes), 3, number); };
  const Boxes boxes{{{edge(0), edge(2)}, {edge(1), edge(3)}}};
  const Traced threshold = cast(task.most_overlap, boxes[0].low.dtype());
  const auto any = [](const Traced& mask) { return as_scalar(reduce(ScalarOp::max, mask, {0, 1, 2})); };

  const LoopBody keep_best = [&](const Traced& /*step*/, const TracedList& states) -> LoopStep {
    const Traced& remaining = states[0];
    const Traced best =
        arg_max(select(remaining, maximum(scores, std::numeric_limits<float>::lowest()), -kInfinity), 2);
    const auto of_best = [&](const Traced& x) { return take_along(broadcast(x, scores.shape()), 2, best); };
    const Boxes winner{
        {{of_best(boxes[0].low), of_best(boxes[0].high)}, {of_best(boxes[1].low), of_best(boxes[1].high)}}};
    const Traced left = remaining & ~overlaps(winner, boxes, threshold) & ~equal(iota(context, scores.dim(2)), best);
    return {{left}, {squeeze(select(of_best(remaining), best, -1), {2})}, any(left)};
  };
  const Traced most_kept = minimum(task.most_kept, scores.dim(2));
  return move_axis(loop_while(most_kept, any(task.is_candidate), {task.is_candidate}, keep_best).rows[0], 0, 2);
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
