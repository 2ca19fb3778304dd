#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/ops/operators.h"
#include "onnx/ops/signals/interpolation.h"

namespace tiercel::onnx {
namespace {

struct Method {
  std::string_view mode;
  std::string_view transformation;
  std::string_view rounding;
  double cubic_a = 0;
  bool antialias = false;
  bool excludes_outside = false;
  double extrapolation = 0;
};

struct Fraction {
  Expr numerator;
  Expr denominator;
};

/// The simplest fraction that rounds to a scale. That is the one its author meant: 3/5, where the file holds
/// 0.60000002.
Fraction simplest_fraction(double scale) {
  constexpr double kLargestTerm = 0x1p40;
  // The last two convergents of its continued fraction.
  std::array<double, 2> numerators{0, 1};
  std::array<double, 2> denominators{1, 0};
  double rest = scale;
  while (static_cast<float>(numerators[1] / denominators[1]) != static_cast<float>(scale)) {
    const double whole = std::floor(rest);
    numerators = {numerators[1], (whole * numerators[1]) + numerators[0]};
    denominators = {denominators[1], (whole * denominators[1]) + denominators[0]};
    check(std::max(numerators[1], denominators[1]) < kLargestTerm, "a scale is too large or too small");
    rest = 1 / (rest - whole);
  }
  return {static_cast<std::int64_t>(numerators[1]), static_cast<std::int64_t>(denominators[1])};
}

/// How one axis is resized. The tensors are scalars.
struct Stretch {
  int axis;
  Expr from;
  Expr to;
  Traced scale;
  Fraction exact_scale;
  Traced roi_start;
  Traced roi_end;
};

Method method_of(Node& node) {
  Method method{node.choice("mode", {"nearest", "linear", "cubic", "bilinear"}), "asymmetric", "legacy"};
  if (node.opset() < 11) return method;
  method.transformation = node.choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  method.rounding = node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  method.cubic_a = node.real("cubic_coeff_a", -0.75);
  method.antialias = node.flag("antialias");
  method.excludes_outside = node.flag("exclude_outside");
  method.extrapolation = node.real("extrapolation_value", 0);
  return method;
}

/// Where in the input each output position lies, as a vector.
Traced source_coordinates(const Stretch& stretch, std::string_view transformation) {
  const Traced& scale = stretch.scale;
  const Traced position = cast(iota(scale.context(), stretch.to), scale.dtype());
  const Traced is_alone = equal(from_size(scale.context(), stretch.to), 1);
  const Expr steps = max(stretch.to - 1, 1);
  if (transformation == "asymmetric") return position / scale;
  if (transformation == "tf_half_pixel_for_nn") return (position + 0.5) / scale;
  if (transformation == "align_corners") return position * (stretch.from - 1) / steps;
  if (transformation == "tf_crop_and_resize") {
    const Traced span = (stretch.roi_end - stretch.roi_start) * (stretch.from - 1);
    return (stretch.roi_start * (stretch.from - 1)) + select(is_alone, span * 0.5, position * span / steps);
  }
  const Traced centred = ((position + 0.5) / scale) - 0.5;
  if (transformation == "pytorch_half_pixel") return select(is_alone, 0, centred);
  if (transformation == "half_pixel_symmetric") {
    const auto middle = [&](const Expr& extent) { return scale.number(0.5) * (extent - 1); };
    return middle(stretch.from) + ((position - middle(stretch.to)) / scale);
  }
  return centred;
}

/// The same for one position, and any transformation that takes no region.
Fraction exact_coordinate(const Expr& position, const Stretch& stretch, std::string_view transformation) {
  const Expr up = max(stretch.exact_scale.numerator, 1);
  const Expr& down = stretch.exact_scale.denominator;
  const Expr centre = ((position * 2) + 1) * down;
  if (transformation == "asymmetric") return {position * down, up};
  if (transformation == "tf_half_pixel_for_nn") return {centre, up * 2};
  if (transformation == "align_corners") return {position * (stretch.from - 1), max(stretch.to - 1, 1)};
  if (transformation == "pytorch_half_pixel") return {(centre - up) * min(stretch.to - 1, 1), up * 2};
  if (transformation == "half_pixel_symmetric")
    return {centre + ((stretch.from - 1) * up) - (stretch.to * down), up * 2};
  return {centre - up, up * 2};
}

/// The element that each output position takes. Floats would fall to either side of a tie, and so pick the wrong one.
Traced nearest_positions(const Stretch& stretch, const Method& method) {
  const Fraction& scale = stretch.exact_scale;
  const bool rounds_up =
      method.rounding == "ceil" || (method.rounding == "legacy" && (scale.numerator - scale.denominator).upper() < 0);
  if (method.transformation == "tf_crop_and_resize") {
    const Traced coordinate = source_coordinates(stretch, method.transformation);
    if (method.rounding == "round_prefer_floor") return apply(ScalarOp::ceil, coordinate - 0.5);
    if (method.rounding == "round_prefer_ceil") return floor(coordinate + 0.5);
    return rounds_up ? apply(ScalarOp::ceil, coordinate) : floor(coordinate);
  }
  return iota(stretch.scale.context(), stretch.to, [&](const Expr& position) {
    const auto [above, below] = exact_coordinate(position, stretch, method.transformation);
    if (method.rounding == "round_prefer_floor") return ((above * 2) + below - 1) / (below * 2);
    if (method.rounding == "round_prefer_ceil") return ((above * 2) + below) / (below * 2);
    return (rounds_up ? above + below - 1 : above) / below;
  });
}

/// The factor, where nearest-neighbour resizing only repeats each element.
std::optional<std::int64_t> repeat_factor(const Stretch& stretch, const Method& method) {
  const Expr factor = stretch.to / stretch.from;
  if (!factor.is_constant() || factor.constant() < 1 || factor * stretch.from != stretch.to) return std::nullopt;
  const std::optional<Array> scale = try_known(stretch.scale);
  if (!scale || scale->get(0).real() != static_cast<double>(factor.constant())) return std::nullopt;
  const std::string_view transformation = method.transformation;
  if (transformation == "tf_crop_and_resize") return std::nullopt;
  const bool rounds_down = method.rounding == "floor" || method.rounding == "legacy";
  const bool repeats =
      transformation.ends_with("half_pixel")
          ? method.rounding.starts_with("round")
          : (transformation == "asymmetric" || transformation == "tf_half_pixel_for_nn") && rounds_down;
  const bool is_unchanged = factor == 1 && transformation != "tf_half_pixel_for_nn";
  return is_unchanged || (method.mode == "nearest" && repeats) ? std::optional(factor.constant()) : std::nullopt;
}

/// A kernel of any width, for a tensor of that rank.
Filter filter_of(const Stretch& stretch, const Method& method, int rank) {
  const double shrink =
      method.antialias ? std::min(known_scalar(stretch.scale, "the scale of an antialiased Resize").real(), 1.0) : 1;
  const double radius = std::ceil((method.mode == "cubic" ? 2 : 1) / shrink);
  check(radius <= std::numeric_limits<int>::max(), "a scale is too small");
  const Traced coordinate = along(source_coordinates(stretch, method.transformation), stretch.axis, rank);
  const Traced taps = cast(iota(coordinate.context(), 2 * static_cast<std::int64_t>(radius)), coordinate.dtype());
  const Traced positions = floor(coordinate) + along(taps - (radius - 1), 0, rank + 1);
  const Traced distance = abs(positions - coordinate) * shrink;
  Traced weights = method.mode == "cubic" ? cubic_kernel(distance, method.cubic_a) : maximum(1 - distance, 0);
  if (method.excludes_outside) weights = select(less_equal(0, positions) & less(positions, stretch.from), weights, 0);
  if (method.excludes_outside || method.antialias) weights = weights / sum(weights, {0});
  return {{positions, weights}};
}

bool is_wide(const Method& method) { return method.mode == "cubic" || (method.antialias && method.mode != "nearest"); }

Sampling sampling_of(const Stretch& stretch, const Method& method, int rank) {
  if (is_wide(method)) return filter_of(stretch, method, rank);
  if (method.mode != "nearest") {
    return linear_taps(along(source_coordinates(stretch, method.transformation), stretch.axis, rank));
  }
  // At fixed sizes the positions become a table. At others they stay a formula, which a back end sees through.
  const Traced positions = nearest_positions(stretch, method);
  const bool is_fixed = stretch.from.is_constant() && stretch.to.is_constant();
  return Taps{{along(is_fixed ? cast(positions, DType::int32) : positions, stretch.axis, rank)}};
}

Traced sample_axes(const Traced& x, const std::vector<Stretch>& stretches, const Method& method) {
  Shape space = x.shape();
  for (const Stretch& stretch : stretches) space[stretch.axis] = stretch.to;
  std::vector<Sampling> axes;
  for (const Expr& index : indices_of(space)) axes.emplace_back(index);
  for (const Stretch& stretch : stretches) axes[stretch.axis] = sampling_of(stretch, method, x.rank());
  return interpolate(x, space, axes);
}

Traced resize(const Traced& x, const std::vector<Stretch>& all, const Method& method) {
  Traced y = x;
  std::vector<Stretch> stretches;
  for (const Stretch& stretch : all) {
    if (const std::optional<std::int64_t> factor = repeat_factor(stretch, method)) {
      y = repeat_each(y, stretch.axis, *factor);
    } else {
      stretches.push_back(stretch);
    }
  }
  if (stretches.empty()) return y;
  y = sample_axes(y, stretches, method);
  for (std::size_t i = 0; method.transformation == "tf_crop_and_resize" && i < stretches.size(); ++i) {
    const Traced coordinate =
        along(source_coordinates(stretches[i], method.transformation), stretches[i].axis, x.rank());
    y = select(less(coordinate, 0) | less(stretches[i].from - 1, coordinate), method.extrapolation, y);
  }
  return cast(is_float(y.dtype()) && !is_float(x.dtype()) ? apply(ScalarOp::round, y) : y, x.dtype());
}

/// In float32, as runtimes and exporters compute it.
Expr scaled_size(const Expr& size, const Traced& scale, double bias) {
  return to_size(floor((cast(scale, DType::float32) * size) + bias));
}

std::vector<Stretch> stretches_by_scales(const Traced& x, const Axes& axes, const Traced& scales) {
  const Array values = known(scales, "Resize's scales");
  check(values.size() == std::ssize(axes), "it needs a scale for each axis");
  std::vector<Stretch> stretches;
  for (const int axis : axes) {
    const double value = values.get(std::ssize(stretches)).real();
    check(value > 0 && std::isfinite(value), "a scale is not positive");
    const Traced scale = full(x.context(), coordinate_type(x), {}, value);
    stretches.push_back({axis, x.dim(axis), value == 1 ? x.dim(axis) : scaled_size(x.dim(axis), scale, 0), scale,
                         simplest_fraction(value)});
  }
  return stretches;
}

std::vector<Stretch> stretches_by_sizes(const Traced& x, const Axes& axes, const Shape& sizes,
                                        std::string_view policy) {
  check(sizes.size() == axes.size() && !axes.empty(), "it needs a size for each axis");
  const auto real = [&](const Expr& size) { return cast(from_size(x.context(), size), coordinate_type(x)); };
  std::vector<Stretch> stretches;
  for (const int axis : axes) {
    const Expr& to = sizes[stretches.size()];
    const Expr factor = to / x.dim(axis);
    const bool is_multiple = factor.is_constant() && factor * x.dim(axis) == to;
    stretches.push_back(
        {axis, x.dim(axis), to, is_multiple ? real(factor) : real(to) / real(x.dim(axis)), {to, x.dim(axis)}});
  }
  if (policy == "stretch") return stretches;
  const bool takes_least = policy == "not_larger";
  Traced common = stretches[0].scale;
  Fraction exact = stretches[0].exact_scale;
  for (const Stretch& stretch : std::span(stretches).subspan(1)) {
    common = apply(takes_least ? ScalarOp::min : ScalarOp::max, common, stretch.scale);
    const Expr so_far = exact.numerator * stretch.from;
    const Expr own = stretch.to * exact.denominator;
    exact = {takes_least ? min(so_far, own) : max(so_far, own), exact.denominator * stretch.from};
  }
  for (Stretch& stretch : stretches)
    stretch = {stretch.axis, stretch.from, scaled_size(stretch.from, common, 0.5), common, exact};
  return stretches;
}

/// Older opsets pass an empty tensor for an input that is left out.
Traced unless_empty(const Traced& x) { return x && x.size() != 0 ? x : Traced(); }

Results import_upsample(Node& node) {
  Traced scales = node.optional(1);
  if (const proto::Attribute* listed = node.attribute("scales")) {
    const std::vector<Scalar> values(listed->reals.begin(), listed->reals.end());
    scales = constant(node.context(), Array::of(DType::float32, {std::ssize(values)}, values));
  }
  check(static_cast<bool>(scales), "it has no scales");
  return resize(node[0], stretches_by_scales(node[0], axis_range(0, node[0].rank()), scales), method_of(node));
}

Results import_resize(Node& node) {
  if (node.opset() < 11) return import_upsample(node);
  const Traced x = node[0];
  const Method method = method_of(node);
  const std::optional<Dims> listed = node.integers("axes");
  const Axes axes = listed ? to_axes(*listed, x.rank()) : axis_range(0, x.rank());
  const std::string_view policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const Traced roi = unless_empty(node.optional(1));
  const Traced scales = unless_empty(node.optional(2));
  const Traced sizes = unless_empty(node.optional(3));
  check(scales || sizes, "it has neither scales nor sizes");

  std::vector<Stretch> stretches =
      sizes ? stretches_by_sizes(x, axes, to_sizes(sizes), policy) : stretches_by_scales(x, axes, scales);
  if (method.transformation == "tf_crop_and_resize") {
    check(static_cast<bool>(roi), "tf_crop_and_resize needs a region");
    const Traced corners = reshape(cast(roi, coordinate_type(x)), {2, std::ssize(axes)});
    for (int i = 0; i < std::ssize(axes); ++i) {
      stretches[i].roi_start = at(at(corners, 0, 0), 0, i);
      stretches[i].roi_end = at(at(corners, 0, 1), 0, i);
    }
  }
  return resize(x, stretches, method);
}

}  // namespace

std::span<const Operator> resize_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Resize", import_resize},
      {"Upsample", import_upsample},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
