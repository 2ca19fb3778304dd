#include <algorithm>
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// Exporters write "to the end" as the limit of int32 or of int64.
constexpr std::int64_t kEndless = std::numeric_limits<std::int32_t>::max();

/// The axes that an optional list names, or else the first `count`.
Axes listed_axes(const Traced& list, int rank, int count) {
  return list ? to_axes(known_integers(list, "a list of axes"), rank) : axis_range(0, count);
}

Expr position_in(const Expr& given, const Expr& extent) {
  if (!extent.is_constant() && given.lower() >= kEndless) return extent;
  if (!extent.is_constant() && given.upper() <= -kEndless) return -1;
  return given + (extent * is_negative(given));
}

Traced slice_axis(const Traced& x, int axis, const Expr& start, const Expr& end, std::int64_t step) {
  check(step != 0, "a step is zero");
  const Expr& extent = x.dim(axis);
  // The first or last element alone is one element, unless the axis is empty. A profile settles that by itself.
  const bool is_one_end = step == 1 && ((start == 0 && end == 1) || (start == -1 && end.lower() >= kEndless));
  if (is_one_end && extent.upper() == Expr::kUnbounded && x.context().assume(extent - 1)) {
    return slice(x, axis, start == 0 ? 0 : extent - 1, 1);
  }
  const Expr first = max(position_in(start, extent), 0);
  const Expr stop = position_in(end, extent);
  step = std::clamp(step, -kEndless, kEndless);
  if (step > 0) return slice(x, axis, first, max(ceil_div(min(stop, extent) - first, step), 0), step);
  const Expr top = min(first, extent - 1);
  return slice(x, axis, top, max(ceil_div(top - max(stop, -1), -step), 0), step);
}

Results import_concat(Node& node) {
  TracedList pieces = node.tensors_from(0);
  // PyTorch lets an empty vector be joined to a tensor of any rank.
  const int rank = std::ranges::max(pieces.empty() ? TracedList{node[0]} : pieces, {}, &Traced::rank).rank();
  std::erase_if(pieces, [&](const Traced& piece) { return piece.rank() != rank && piece.size() == 0; });
  return concat(pieces, node.axis(rank));
}

Results import_split(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  const std::int64_t parts = node.positive("num_outputs", node.output_count());
  check(parts == node.output_count(), "'num_outputs' is not its number of outputs");
  if (const Traced given = node.attribute_or_input("split", 1); given && given.size() != 0) {
    require_equal(node.context(), given.size(), parts, "it needs a length for each output");
    return split_into(x, axis, to_sizes(given));
  }
  if (node.opset() < 18) return split_into(x, axis, Shape(parts, x.dim(axis) / parts));
  const Expr most = ceil_div(x.dim(axis), parts);
  Shape lengths(parts, most);
  lengths.back() = x.dim(axis) - (most * (parts - 1));
  require(node.context(), lengths.back(), {"an axis of size {} is too short for {} parts", x.dim(axis), Expr(parts)});
  return split_into(x, axis, lengths);
}

Expr absolute(const Expr& x) { return max(x, -x); }

Traced pad_from_inside(Traced x, int axis, Expr before, Expr after, std::string_view mode) {
  x = pad(x, axis, min(before, 0), min(after, 0));
  before = max(before, 0);
  after = max(after, 0);
  if (before + after == 0) return x;
  const Expr last = x.dim(axis) - 1;
  require(x.context(), last, "an empty axis has nothing to pad with");
  const bool reflects_once = (last - max(before, after)).is_non_negative();
  return remap(x, axis, before + x.dim(axis) + after, [&](const Expr& i) {
    const Expr position = i - before;
    if (mode == "edge") return max(min(position, last), 0);
    if (mode == "wrap") return position % (last + 1);
    return last - absolute(last - (reflects_once ? absolute(position) : position % max(last * 2, 1)));
  });
}

Results import_pad(Node& node) {
  Traced x = node[0];
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Axes axes = listed_axes(node.optional(3), x.rank(), x.rank());
  const Traced given = node.attribute_or_input("pads", 1);
  check(static_cast<bool>(given), "it has no pads");
  const Shape pads = to_offsets(given);
  check(pads.size() == 2 * axes.size(), "it needs two pads for each axis");

  const double attribute_value = node.real("value", 0);
  const Traced value = node.optional(2) && node[2].size() != 0 ? as_scalar(node[2]) : x.number(attribute_value);
  const std::optional<Array> fill = try_known(value);
  Traced is_inside = full(node.context(), DType::boolean, x.shape(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr& before = pads[i];
    const Expr& after = pads[i + axes.size()];
    x = mode == "constant" ? pad(x, axes[i], before, after, fill ? fill->get(0) : Scalar())
                           : pad_from_inside(x, axes[i], before, after, mode);
    is_inside = pad(is_inside, axes[i], before, after);
  }
  return fill || mode != "constant" ? x : select(is_inside, x, value);
}

Results import_center_crop_pad(Node& node) {
  Traced x = node[0];
  const std::optional<Dims> listed = node.integers("axes");
  const Axes axes = listed ? to_axes(*listed, x.rank()) : axis_range(0, x.rank());
  const Shape wanted = to_sizes(node[1]);
  check(wanted.size() == axes.size(), "it needs a size for each axis");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr growth = wanted[i] - x.dim(axes[i]);
    const Expr before = (max(growth, 0) / 2) - (max(-growth, 0) / 2);
    x = pad(x, axes[i], before, growth - before);
  }
  return x;
}

}  // namespace

Results import_slice(Node& node) {
  Traced x = node[0];
  const Traced given_starts = node.attribute_or_input("starts", 1);
  const Traced given_ends = node.attribute_or_input("ends", 2);
  check(given_starts && given_ends, "it needs starts and ends");
  const int count = known_count(given_starts.size(), "the number of axes that Slice cuts");
  const Axes axes = listed_axes(node.attribute_or_input("axes", 3), x.rank(), count);
  const Dims steps = node.optional(4) ? known_integers(node[4], "Slice's steps") : Dims(count, 1);
  const Shape starts = to_offsets(given_starts);
  const Shape ends = to_offsets(given_ends);
  check(std::ssize(axes) == count && std::ssize(ends) == count && std::ssize(steps) == count,
        "its starts, ends, axes and steps differ in length");
  for (int i = 0; i < count; ++i) x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

TracedList split_into(const Traced& x, int axis, const Shape& lengths) {
  TracedList pieces;
  Expr start = 0;
  for (const Expr& length : lengths) {
    pieces.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  require_equal(
      x.context(), start, x.dim(axis),
      {"the parts do not add up to the axis that is split: they have {} elements, and it has {}", start, x.dim(axis)});
  return pieces;
}

std::span<const Operator> slicing_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"CenterCropPad", import_center_crop_pad},
      {"Concat", import_concat},
      {"Pad", import_pad},
      {"Slice", import_slice},
      {"Split", import_split},
      {"com.microsoft.Pad", import_pad},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
