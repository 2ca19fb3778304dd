// TensorRT's plugins that sample images, and its own quantisation nodes.
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/quantized/quantization.h"
#include "onnx/ops/shared.h"
#include "onnx/ops/signals/interpolation.h"

namespace tiercel::onnx {
namespace {

void disregard_registry_keys(Node& node) {
  node.disregard("plugin_version");
  node.disregard("plugin_namespace");
}

Results import_grid_sampler(Node& node) {
  disregard_registry_keys(node);
  const auto numbered = [&](std::string_view name, const std::array<std::string_view, 3>& options) {
    const std::int64_t number = node.integer(name, 0);
    check(number >= 0 && number < std::ssize(options), "its modes must be 0, 1 or 2");
    return options.at(number);
  };
  return grid_sample(node[0], node[1], numbered("interpolation_mode", {"linear", "nearest", "cubic"}),
                     numbered("padding_mode", {"zeros", "border", "reflection"}), node.flag("align_corners"));
}

/// One of several images that lie one after another along an axis, row by row. The tensors are int32.
struct Level {
  Traced start;
  Traced height;
  Traced width;
};

/// The four neighbours of a point. Those outside the image count as zero.
Taps taps_in(const Level& level, const Traced& y, const Traced& x) {
  const auto is_within = [](const Tap& tap, const Traced& extent) {
    return less_equal(0, tap.position) & less(tap.position, cast(extent, tap.position.dtype()));
  };
  Taps taps;
  for (const Tap& row : linear_taps(y)) {
    for (const Tap& column : linear_taps(x)) {
      taps.push_back(
          {level.start + (cast(row.position, DType::int32) * level.width) + cast(column.position, DType::int32),
           row.weight * column.weight, is_within(row, level.height) & is_within(column, level.width)});
    }
  }
  return taps;
}

/// Samples [batch, queries, heads, levels, points, size], and sums over the levels and the points.
Results import_deformable_attention(Node& node) {
  disregard_registry_keys(node);
  const Traced values = with_rank(node[0], 4, "the values");
  const Traced weights = with_rank(node[4], 5, "the weights");
  Shape space{values.dim(0), weights.dim(1), values.dim(2), weights.dim(3), weights.dim(4), 2};
  const Traced points = cast(assume_shape(node[3], space), coordinate_type(values));
  space.back() = values.dim(3);

  const Traced shapes = cast(assume_shape(node[1], {space[3], 2}), DType::int32);
  const auto by_level = [](const Traced& x) { return along(x, 3, 6); };
  const Traced area = at(shapes, 1, 0) * at(shapes, 1, 1);
  const Traced start = checked(cast(assume_shape(node[2], {space[3]}), DType::int32), values.dim(1));
  const Level level{by_level(checked(start + area, values.dim(1) + 1) - area), by_level(at(shapes, 1, 0)),
                    by_level(at(shapes, 1, 1))};
  const auto coordinate = [&](int number, const Traced& extent) {
    return (slice(points, 5, number, 1) * cast(extent, points.dtype())) - 0.5;
  };
  const Shape loop = indices_of(space);
  const Traced samples =
      interpolate(values, space,
                  {loop[0], taps_in(level, coordinate(1, level.height), coordinate(0, level.width)), loop[2], loop[5]});
  return cast(squeeze(sum(samples * unsqueeze(cast(weights, samples.dtype()), 5), {3, 4}), {3, 4}), values.dtype());
}

/// PyramidROIAlign_TRT's attributes.
struct PyramidSettings {
  Dims image;  ///< Height and width.
  std::int64_t bins;
  /// -1: the first and last bins lie on the region's edges. 0: samples start at a bin's edge. 1: they are centred.
  /// 2: so are the pixels.
  std::int64_t transform;
  std::int64_t samples;  ///< Along each axis of a bin, or 0 for about one a pixel.
  bool is_absolute;
  bool has_rows_first;
  bool includes_last_pixel;
  /// Above this part of the image's area, a region takes the second level. Each further level has four times that.
  double first_area;
};

PyramidSettings pyramid_settings(Node& node) {
  constexpr std::int64_t kDefaultSide = 1024;
  constexpr std::int64_t kDefaultScale = 224;
  PyramidSettings settings{node.integers("image_size", 2, kDefaultSide),
                           node.positive("pooled_size", 7),
                           node.integer("roi_coords_transform", 2),
                           node.integer("sampling_ratio", 0),
                           node.flag("roi_coords_absolute", true),
                           node.flag("roi_coords_swap"),
                           node.flag("roi_coords_plusone"),
                           0};
  check(settings.transform >= -1 && settings.transform <= 2, "'roi_coords_transform' must lie between -1 and 2");
  check(settings.image[0] > 0 && settings.image[1] > 0, "'image_size' must be positive");
  const auto scale = static_cast<double>(node.positive("fpn_scale", kDefaultScale));
  settings.first_area = scale * scale / static_cast<double>(element_count(settings.image)) / 4;
  if (!node.flag("legacy")) return settings;
  constexpr double kSide = static_cast<double>(kDefaultScale) / kDefaultSide;
  return {settings.image, settings.bins, -1, 1, false, true, false, kSide * kSide / 8};
}

/// Along one axis of [batch, regions, channels, rows, columns, row samples, column samples].
struct PyramidAxis {
  Expr most_samples;
  Traced samples;
  Traced is_sample;
  Traced coordinate;
};

PyramidAxis pyramid_axis(const PyramidSettings& settings, int axis, const Traced& low, const Traced& high,
                         const Traced& pixels) {
  constexpr int kRank = 7;
  ImportContext& context = low.context();
  const Traced extent = cast(pixels, low.dtype());
  const Traced scale = settings.transform < 0 ? extent - 1 : extent;
  const Traced length = (high * scale) - (low * scale);
  const Traced step = length / std::max<std::int64_t>(settings.transform < 0 ? settings.bins - 1 : settings.bins, 1);
  const bool is_fixed = settings.samples > 0;
  const Traced samples =
      is_fixed ? low.number(settings.samples) : maximum(apply(ScalarOp::ceil, length / settings.bins), 1);
  const Expr most = is_fixed ? settings.samples : to_size(maximum(reduce(ScalarOp::max, samples, {0, 1}), 1));
  const auto numbers = [&](const Expr& count, int place) {
    return cast(along(iota(context, count), place, kRank), low.dtype());
  };
  const Traced sample = numbers(most, 5 + axis);
  const Traced coordinate = (low * scale) - (settings.transform == 2 ? 0.5 : 0) +
                            (step * numbers(settings.bins, 3 + axis)) +
                            (step * (sample + (settings.transform > 0 ? 0.5 : 0)) / samples);
  return {most, samples, less(sample, samples), clamp(coordinate, 0, extent - 1)};
}

/// RoiAlign on the one of four feature maps that suits each region's area.
Results import_pyramid_roi_align(Node& node) {
  disregard_registry_keys(node);
  ImportContext& context = node.context();
  const PyramidSettings settings = pyramid_settings(node);
  const Expr batch = node[1].dim(0);
  const Expr count = node[0].dim(1);
  const Traced boxes =
      ordered_corners(reshape(cast(node[0], coordinate_type(node[1])), {batch, count, 1, 1, 1, 1, 1, 4}));
  const auto edge = [&](int axis, int side) {
    const Traced given = at(boxes, 7, (2 * side) + (settings.has_rows_first ? axis : 1 - axis));
    return clamp(settings.is_absolute ? given / settings.image[axis] : given, 0, 1);
  };
  const auto side = [&](int axis) {
    return edge(axis, 1) - edge(axis, 0) +
           (settings.includes_last_pixel ? 1 / static_cast<double>(settings.image[axis]) : 0);
  };
  const Traced area = side(0) * side(1);

  TracedList maps;
  Level level;
  Expr start = 0;
  double least_area = settings.first_area / 4;
  for (int position = 1; position <= 4; ++position, least_area *= 4) {
    const Traced map = with_rank(node[position], 4, "a feature map");
    const auto where_suited = [&](const Expr& size, const Traced& otherwise) {
      const Traced own = cast(from_size(context, size), DType::int32);
      return otherwise ? select(less(least_area, area), own, otherwise) : own;
    };
    level = {where_suited(start, level.start), where_suited(map.dim(2), level.height),
             where_suited(map.dim(3), level.width)};
    start = start + maps.emplace_back(merge_axes(map, 2, 2)).dim(2);
  }
  const PyramidAxis rows = pyramid_axis(settings, 0, edge(0, 0), edge(0, 1), level.height);
  const PyramidAxis columns = pyramid_axis(settings, 1, edge(1, 0), edge(1, 1), level.width);
  const Shape space{
      batch, count, node[1].dim(1), settings.bins, settings.bins, rows.most_samples, columns.most_samples};
  const Traced values = interpolate(
      concat(maps, 2), space,
      {Expr::index(0, space[0]), Expr::index(2, space[2]), taps_in(level, rows.coordinate, columns.coordinate)});
  const Traced total = sum(select(rows.is_sample & columns.is_sample, values, 0), {5, 6});
  return cast(squeeze(total / (rows.samples * columns.samples), {5, 6}), node[1].dtype());
}

template <DType Codes>
Results import_tensorrt_quantize(Node& node) {
  return quantize_linear(node, Codes);
}

/// Exporters that lack the narrow type store its codes in bytes.
template <DType Codes>
Results import_tensorrt_dequantize(Node& node) {
  const bool are_bytes = node[0].dtype() == DType::uint8 || node[0].dtype() == DType::int8;
  return dequantize_linear(node, are_bytes ? bitcast(node[0], Codes) : node[0]);
}

}  // namespace

std::span<const Operator> tensorrt_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"MultiscaleDeformableAttnPlugin_TRT", import_deformable_attention},
      {"PyramidROIAlign_TRT", import_pyramid_roi_align},
      {"TRT_FP8DequantizeLinear", import_tensorrt_dequantize<DType::float8_e4m3fn>},
      {"TRT_FP8QuantizeLinear", import_tensorrt_quantize<DType::float8_e4m3fn>},
      {"TRT_INT4DequantizeLinear", import_tensorrt_dequantize<DType::int4>},
      {"TRT_INT4QuantizeLinear", import_tensorrt_quantize<DType::int4>},
      {"grid_sampler", import_grid_sampler},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
