#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"
#include "onnx/ops/signals/interpolation.h"

namespace tiercel::onnx {
namespace {

/// Folds a coordinate back into [low, high], as between two mirrors.
Traced reflected(const Traced& x, const Traced& low, const Traced& high) {
  const Traced span = high - low;
  const Traced folded = high - abs(span - apply(ScalarOp::rem, abs(x - low), span * 2));
  return select(less(0, span), folded, 0);
}

Taps grid_taps(const Traced& normalised, const Expr& extent, std::string_view mode, std::string_view padding,
               bool aligns_corners) {
  const Traced low = normalised.number(aligns_corners ? 0 : -0.5);
  const Traced high = (extent - 1) - low;
  const auto padded = [&](const Traced& x) {
    return padding == "zeros" ? x : clamp(padding == "reflection" ? reflected(x, low, high) : x, 0, extent - 1);
  };
  const Traced coordinate =
      aligns_corners ? (normalised + 1) * 0.5 * (extent - 1) : (((normalised + 1) * extent) - 1) * 0.5;
  Taps taps;
  if (mode.ends_with("cubic")) {
    taps = cubic_taps(coordinate, -0.75);
    for (Tap& tap : taps) tap.position = padded(tap.position);
  } else {
    taps = mode == "nearest" ? Taps{{apply(ScalarOp::round, padded(coordinate))}} : linear_taps(padded(coordinate));
  }
  return padding == "zeros" ? only_inside(taps, extent) : taps;
}

Results import_grid_sample(Node& node) {
  return grid_sample(node[0], node[1], node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"}),
                     node.choice("padding_mode", {"zeros", "border", "reflection"}), node.flag("align_corners"));
}

Results import_crop_and_resize(Node& node) {
  const Traced x = with_rank(node[0], 4, "the input");
  const Traced regions = cast(with_rank(node[1], 2, "the regions"), coordinate_type(x));
  const Shape size = to_sizes(node[3]);
  check(size.size() == 2, "it needs a height and a width");
  const bool is_nearest = node.choice("mode", {"bilinear", "nearest"}) == "nearest";
  const Shape space{regions.dim(0), x.dim(1), size[0], size[1]};
  std::vector<Sampling> axes{along(checked(assume_shape(node[2], {space[0]}), x.dim(0)), 0, 4),
                             Expr::index(1, space[1])};
  Traced is_outside = full(node.context(), DType::boolean, {}, 0);
  for (int i = 0; i < 2; ++i) {
    const Expr last = x.dim(2 + i) - 1;
    const Traced start = along(at(regions, 1, i), 0, 4);
    const Traced end = along(at(regions, 1, 2 + i), 0, 4);
    const Traced position = cast(along(iota(node.context(), size[i]), 2 + i, 4), start.dtype());
    const Traced spread = select(equal(position, size[i] - 1), end * last,
                                 (start * last) + (position * ((end - start) * last / max(size[i] - 1, 1))));
    const Traced coordinate = select(equal(from_size(node.context(), size[i]), 1), (start + end) * 0.5 * last, spread);
    is_outside = is_outside | less(coordinate, 0) | less(last, coordinate);
    axes.emplace_back(is_nearest ? Taps{{floor(coordinate + 0.5)}} : linear_taps(coordinate));
  }
  return cast(select(is_outside, node.real("extrapolation_value", 0), interpolate(x, space, axes)), x.dtype());
}

Results import_affine_grid(Node& node) {
  const Traced theta = widened(with_rank(node[0], 3, "theta"));
  const Shape size = to_sizes(node[1]);
  check(size.size() == 4 || size.size() == 5, "the size must have 4 or 5 entries");
  const int rank = static_cast<int>(size.size()) - 2;
  const auto column = [&](int number) {
    Shape shape(rank + 2, 1);
    shape.front() = theta.dim(0);
    shape.back() = rank;
    return reshape(at(theta, 2, number), shape);
  };
  const bool aligns_corners = node.flag("align_corners");
  Traced grid = column(rank);
  for (int i = 0; i < rank; ++i) {
    const Expr& extent = size[2 + i];
    const Traced twice = cast(along(iota(node.context(), extent), 1 + i, rank + 2), theta.dtype()) * 2;
    grid = grid + (column(rank - 1 - i) * ((aligns_corners ? twice / max(extent - 1, 1) : (twice + 1) / extent) - 1));
  }
  return cast(grid, node[0].dtype());
}

/// Along one axis of RoiAlign. The tensors broadcast to [regions, channels, rows, columns], after an axis of samples.
struct RoiAxis {
  bool is_adaptive;  ///< Whether the number of samples follows the region's size, so that they are a pixel apart at
                     ///< most.
  Expr most_samples;
  Traced samples;  ///< Each region's own number.
  Traced is_sample;
  Traced is_inside;
  Traced coordinate;
};

/// Where each region's bins lie along one axis.
struct Bins {
  Expr count;
  Traced start;
  Traced size;
  Traced samples;
};

Bins bins_of(Node& node, int axis, std::int64_t count) {
  const Traced regions = cast(with_rank(node[1], 2, "the regions"), coordinate_type(node[0]));
  const bool is_half_pixel =
      node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel" &&
      node.opset() >= 16;
  const auto edge = [&](int column) {
    return (along(at(regions, 1, column), 0, 4) * node.real("spatial_scale", 1)) - (is_half_pixel ? 0.5 : 0);
  };
  const Traced start = edge(1 - axis);
  const Traced size = (is_half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1)) / count;
  const std::int64_t ratio = node.integer("sampling_ratio", 0);
  return {count, start, size, ratio > 0 ? start.number(ratio) : maximum(apply(ScalarOp::ceil, size), 0)};
}

RoiAxis roi_axis(Node& node, int axis, const Bins& bins, const Expr& most_samples) {
  ImportContext& context = node.context();
  const Expr extent = node[0].dim(2 + axis);
  const auto numbers = [&](const Expr& count, int place) {
    return cast(along(iota(context, count), place, 5), bins.start.dtype());
  };
  const Traced sample = numbers(most_samples, 0);
  const Traced coordinate =
      bins.start + (numbers(bins.count, 3 + axis) * bins.size) + ((sample + 0.5) * bins.size / bins.samples);
  return {.is_adaptive = node.integer("sampling_ratio", 0) <= 0,
          .most_samples = most_samples,
          .samples = bins.samples,
          .is_sample = less(sample, bins.samples),
          .is_inside = less_equal(-1, coordinate) & less_equal(coordinate, extent),
          .coordinate = clamp(coordinate, 0, extent - 1)};
}

/// The mean of a bin's samples is a filter along each axis.
Filter averaging_filter(const RoiAxis& axis) {
  const auto numbers = [&](const Expr& count, int rank) {
    return cast(along(iota(axis.coordinate.context(), count), 0, rank), axis.coordinate.dtype());
  };
  const auto weight_at = [&](const Traced& position) {
    return select(axis.is_sample & axis.is_inside, maximum(1 - abs(position - axis.coordinate), 0) / axis.samples, 0);
  };
  Traced positions;
  Traced weights;
  if (axis.is_adaptive) {
    // Neighbouring samples share pixels, each of which is then read once.
    positions = floor(slice(axis.coordinate, 0, 0, 1)) + numbers(axis.most_samples + 1, 5);
    weights = squeeze(sum(weight_at(unsqueeze(positions, 1)), {1}), {1});
  } else {
    const Traced corners = floor(axis.coordinate) + numbers(2, 6);
    positions = merge_axes(corners, 0, 2);
    weights = merge_axes(weight_at(corners), 0, 2);
  }
  return {{positions, weights, less(0, weights)}};
}

/// The greatest weighted neighbour of any sample.
Traced greatest_sample(const Traced& x, Shape space, const Traced& images, std::array<RoiAxis, 2> axes) {
  space.insert(space.begin(), {axes[0].most_samples, axes[1].most_samples});
  for (Traced* tensor : {&axes[0].is_sample, &axes[0].is_inside, &axes[0].coordinate}) *tensor = unsqueeze(*tensor, 1);
  std::vector<Sampling> samplings{images, Expr::index(3, space[3])};
  for (const RoiAxis& axis : axes) {
    Taps taps = linear_taps(axis.coordinate);
    for (Tap& tap : taps) tap.is_read = axis.is_inside;
    samplings.emplace_back(taps);
  }
  const Traced values = interpolate(x, space, samplings, ScalarOp::max);
  const Traced greatest =
      reduce(ScalarOp::max, select(axes[0].is_sample & axes[1].is_sample, values, -kInfinity), {0, 1});
  return select(equal(axes[0].samples * axes[1].samples, 0), 0, squeeze(greatest, {0, 1}));
}

Results import_roi_align(Node& node) {
  const Traced x = with_rank(node[0], 4, "the input");
  const std::int64_t height = node.positive("output_height", 1);
  const std::int64_t width = node.positive("output_width", 1);
  const Bins down = bins_of(node, 0, height);
  const Bins across = bins_of(node, 1, width);
  // One count serves both axes, so that the host waits for it once.
  const std::int64_t ratio = node.integer("sampling_ratio", 0);
  const Expr most_samples =
      ratio > 0 ? ratio : to_size(maximum(reduce(ScalarOp::max, maximum(down.samples, across.samples), {0}), 1));
  const RoiAxis rows = roi_axis(node, 0, down, most_samples);
  const RoiAxis columns = roi_axis(node, 1, across, most_samples);
  const Shape space{node[1].dim(0), x.dim(1), height, width};
  const Traced images = along(checked(assume_shape(node[2], {space[0]}), x.dim(0)), 0, 4);
  const Traced pooled =
      node.choice("mode", {"avg", "max"}) == "avg"
          ? interpolate(x, space, {images, Expr::index(1, space[1]), averaging_filter(rows), averaging_filter(columns)})
          : greatest_sample(x, space, images, {rows, columns});
  return cast(pooled, x.dtype());
}

/// Samples [N, offset groups, channels, taps, outputs], which the weights then multiply as in an im2col convolution.
Results import_deform_conv(Node& node) {
  const Traced x = node[0];
  const Traced weights = node[1];
  const Dims kernel = kernel_of(node, weights);
  const Sliding sliding = sliding_windows(node, spatial_shape(x), kernel);
  const Expr groups = node.positive("group", 1);
  const Expr offset_groups = node.positive("offset_group", 1);
  Shape outputs;
  for (const ir::Window& window : sliding.windows) outputs.push_back(window.output);
  const Shape space{x.dim(0), offset_groups, x.dim(1) / offset_groups, element_count(kernel), product(outputs)};
  const Shape loop = indices_of(space);
  const Traced offsets =
      reshape(cast(node[2], coordinate_type(x)), {space[0], space[1], 1, space[3], std::ssize(kernel), space[4]});

  std::vector<Sampling> axes{loop[0], (loop[1] * space[2]) + loop[2]};
  const Shape tap = unflatten(Expr::index(0, space[3]), to_shape(kernel));
  const Shape output = unflatten(Expr::index(1, space[4]), outputs);
  for (int i = 0; i < std::ssize(kernel); ++i) {
    const Traced regular(node.context(), x.builder().iota({space[3], space[4]},
                                                          window_coordinate(sliding.windows[i], output[i], tap[i])));
    axes.emplace_back(only_inside(linear_taps(cast(regular, offsets.dtype()) + at(offsets, 4, i)), x.dim(2 + i)));
  }
  Traced columns = cast(interpolate(x, space, axes), x.dtype());
  if (const Traced mask = node.optional(4))
    columns = columns * reshape(mask, {space[0], space[1], 1, space[3], space[4]});

  const Expr depth = weights.dim(1) * space[3];
  const Traced y = matmul(reshape(weights, {groups, weights.dim(0) / groups, depth}),
                          reshape(columns, {space[0], groups, depth, space[4]}));
  const Traced image = split_axis(merge_axes(y, 1, 2), 2, outputs);
  return node.optional(3) ? image + along(node[3], 1, image.rank()) : image;
}

}  // namespace

Traced grid_sample(const Traced& x, const Traced& given, std::string_view mode, std::string_view padding,
                   bool aligns_corners) {
  const Shape image = spatial_shape(x);
  const Traced grid = cast(with_rank(given, x.rank(), "the grid"), coordinate_type(x));
  require_equal(x.context(), grid.dim(0), x.dim(0),
                {"the input {} and the grid {} differ in their batch", x.shape(), grid.shape()});
  require_equal(x.context(), grid.dim(-1), std::ssize(image), "the grid needs a coordinate for each spatial axis");

  Shape space(grid.shape().begin(), grid.shape().end() - 1);
  space.insert(space.begin() + 1, x.dim(1));
  std::vector<Sampling> axes{Expr::index(0, space[0]), Expr::index(1, space[1])};
  for (int i = 0; i < std::ssize(image); ++i) {
    // The grid lists the innermost axis first.
    const Traced normalised = unsqueeze(at(grid, grid.rank() - 1, std::ssize(image) - 1 - i), 1);
    axes.emplace_back(grid_taps(normalised, image[i], mode, padding, aligns_corners));
  }
  return cast(interpolate(x, space, axes), x.dtype());
}

std::span<const Operator> sampling_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"AffineGrid", import_affine_grid},
      {"DeformConv", import_deform_conv},
      {"GridSample", import_grid_sample},
      {"RoiAlign", import_roi_align},
      {"com.microsoft.CropAndResize", import_crop_and_resize},
      {"com.microsoft.GridSample", import_grid_sample},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
