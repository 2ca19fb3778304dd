#include <algorithm>
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Sliding pooling_windows(Node& node, const Traced& x) {
  const Shape image = spatial_shape(x);
  check(node.has("kernel_shape"), "the attribute 'kernel_shape' is missing");
  const Dims kernel = positive_list(node, "kernel_shape", static_cast<int>(image.size()));
  return sliding_windows(node, image, kernel, node.flag("ceil_mode"));
}

Traced pool(ScalarOp combine, const Traced& x, const Sliding& sliding) {
  ir::WindowReduce op{combine, {{.output = x.dim(0)}, {.output = x.dim(1)}}};
  op.windows.insert(op.windows.end(), sliding.windows.begin(), sliding.windows.end());
  return x.with(x.builder().add(op, {x.value()}));
}

/// The position in the whole of `x` of each window's first greatest element.
Traced positions_of_maxima(const Traced& x, const Traced& maxima, const Sliding& sliding, bool is_column_major) {
  const int rank = x.rank() - 2;
  Shape space = maxima.shape();
  for (const ir::Window& window : sliding.windows) space.emplace_back(window.size);
  const Shape loop = indices_of(space);
  ir::IndexMap read{{loop[0], loop[1]}, {}};
  for (int i = 0; i < rank; ++i) {
    const Expr& coordinate =
        read.coordinates.emplace_back(window_coordinate(sliding.windows[i], loop[2 + i], loop[2 + rank + i]));
    read.guards.insert(read.guards.end(), {coordinate, x.dim(2 + i) - 1 - coordinate});
  }
  const auto windows_of = [&](const Traced& source, Scalar fill) {
    return merge_axes(source.with(x.builder().view(source.value(), space, read, fill)), x.rank(), rank);
  };
  Shape coordinates = indices_of(x.shape());
  Shape extents = x.shape();
  if (is_column_major) {
    std::reverse(coordinates.begin() + 2, coordinates.end());
    std::reverse(extents.begin() + 2, extents.end());
  }
  const Traced positions = windows_of({x.context(), x.builder().iota(x.shape(), flatten(coordinates, extents))}, -1);
  const Traced values = windows_of(x, 0);
  const Traced wins = less_equal(0, positions) & (equal(values, unsqueeze(maxima, x.rank())) | ~equal(values, values));
  return squeeze(take_along(positions, x.rank(), arg_max(cast(wins, DType::int32), x.rank())), {x.rank()});
}

Results import_max_pool(Node& node) {
  const Sliding sliding = pooling_windows(node, node[0]);
  const bool is_column_major = node.flag("storage_order");
  const Traced y = pool(ScalarOp::max, node[0], sliding);
  return {y, node.wants_output(1) ? positions_of_maxima(node[0], y, sliding, is_column_major) : Traced()};
}

/// How many taps of each window lie in [low, high).
Expr taps_within(const ir::Window& window, const Expr& output, const Expr& low, const Expr& high) {
  const Expr start = window_coordinate(window, output, 0);
  return min(ceil_div(high - start, window.dilation), window.size) - max(ceil_div(low - start, window.dilation), 0);
}

Results import_average_pool(Node& node) { return average_pool(node, node[0]); }

Traced lp_norm(Node& node, const std::function<Traced(const Traced&)>& add_up) {
  const Traced x = abs(widened(node[0]));
  const auto p = static_cast<double>(node.positive("p", 2));
  return cast(p == 2 ? sqrt(add_up(x * x)) : apply(ScalarOp::pow, add_up(apply(ScalarOp::pow, x, p)), 1 / p),
              node[0].dtype());
}

Results import_lp_pool(Node& node) {
  return lp_norm(node, [&](const Traced& x) { return pool(ScalarOp::add, x, pooling_windows(node, x)); });
}

Axes spatial_axes(const Traced& x) { return axis_range(2, x.rank()); }

Results import_global_average_pool(Node& node) { return mean(node[0], spatial_axes(node[0])); }
Results import_global_max_pool(Node& node) { return reduce(ScalarOp::max, node[0], spatial_axes(node[0])); }
Results import_global_lp_pool(Node& node) {
  return lp_norm(node, [](const Traced& x) { return sum(x, spatial_axes(x)); });
}

Results import_max_unpool(Node& node) {
  const Traced x = node[0];
  const int rank = static_cast<int>(spatial_shape(x).size());
  const Dims kernel = positive_list(node, "kernel_shape", rank);
  const Dims strides = positive_list(node, "strides", rank);
  const Dims pads = node.integers("pads", 2 * rank, 0);
  Shape shape = x.shape();
  for (int i = 0; i < rank; ++i)
    shape[2 + i] = ((shape[2 + i] - 1) * strides[i]) + kernel[i] - pads[i] - pads[rank + i];
  if (const Traced given = node.optional(2)) shape = to_sizes(given);
  const Traced positions = checked(assume_shape(node[1], x.shape()), product(shape));
  return reshape(scatter(full(node.context(), x.dtype(), {product(shape)}, 0), x, {positions}), shape);
}

/// For [regions, bins, extent]: whether a position of the axis lies in a bin.
Traced bin_members(const Traced& first, const Traced& last, std::int64_t bins, const Expr& extent) {
  ImportContext& context = first.context();
  const Traced bin_size = maximum(last - first + 1, 1) / bins;
  const Traced bin = cast(along(iota(context, bins), 1, 3), first.dtype());
  const Traced position = cast(iota(context, extent), first.dtype()) - first;
  return less_equal(floor(bin * bin_size), position) & less(position, apply(ScalarOp::ceil, (bin + 1) * bin_size));
}

Results import_max_roi_pool(Node& node) {
  const Traced x = with_rank(node[0], 4, "the input");
  const Traced regions = widened(with_rank(node[1], 2, "the regions"));
  const Dims bins = positive_list(node, "pooled_shape", 2);
  const auto edge = [&](int column) {
    const Traced exact = along(at(regions, 1, column), 0, 3) * node.real("spatial_scale", 1);
    return apply(ScalarOp::sign, exact) * floor(abs(exact) + 0.5);
  };
  Traced y = take(x, 0, checked(cast(at(regions, 1, 0), DType::int64), x.dim(0)));
  // Pools the last axis and puts it before the other, twice over.
  for (const int axis : {1, 0}) {
    const Traced members = bin_members(edge(2 - axis), edge(4 - axis), bins[axis], x.dim(2 + axis));
    const Traced candidates = select(unsqueeze(unsqueeze(members, 2), 1), unsqueeze(y, 2), -kInfinity);
    y = squeeze(reduce(ScalarOp::max, candidates, {4}), {4});
  }
  return select(equal(y, -kInfinity), 0, y);
}

}  // namespace

Traced average_pool(Node& node, const Traced& x) {
  const Sliding sliding = pooling_windows(node, x);
  const bool counts_padding = node.flag("count_include_pad");
  const Traced total = pool(ScalarOp::add, widened(x), sliding);
  const Shape outputs = spatial_shape(total);
  Expr count = 1;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    const ir::Window& window = sliding.windows[i];
    const Expr low = counts_padding ? -window.pad : 0;
    const Expr high = x.dim(2 + i) + (counts_padding ? sliding.end_pads[i] : 0);
    const bool is_whole = !node.flag("ceil_mode") && (counts_padding || (window.pad == 0 && sliding.end_pads[i] == 0));
    count = count * (is_whole ? window.size : max(taps_within(window, Expr::index(i, outputs[i]), low, high), 1));
  }
  const Traced divisor(node.context(), x.builder().iota(count.uses_indices() ? outputs : Shape(), count));
  return cast(total / cast(settled(divisor), total.dtype()), x.dtype());
}

Traced max_pool(Node& node, const Traced& x) { return pool(ScalarOp::max, x, pooling_windows(node, x)); }

std::span<const Operator> pooling_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"AveragePool", import_average_pool},
      {"GlobalAveragePool", import_global_average_pool},
      {"GlobalLpPool", import_global_lp_pool},
      {"GlobalMaxPool", import_global_max_pool},
      {"LpPool", import_lp_pool},
      {"MaxPool", import_max_pool},
      {"MaxRoiPool", import_max_roi_pool},
      {"MaxUnpool", import_max_unpool},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
