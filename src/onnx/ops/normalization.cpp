#include <algorithm>
#include <array>

#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

/// Statistics are always taken in float32 or wider, which covers every `stash_type` but double.
Traced stashed(Node& node, const Traced& x) {
  return node.dtype("stash_type", DType::float32) == DType::float64 ? cast(x, DType::float64) : x;
}

Results import_batch_normalization(Node& node) {
  const Traced x = node[0];
  const DType wide = widened(x).dtype();
  const bool is_spatial = node.flag("spatial", true);
  const auto parameter = [&](int position) {
    const Traced value = cast(node[position], wide);
    if (x.rank() == 1) return value;
    // MXNet writes `spatial=0` for parameters that are by channel all the same.
    if (is_spatial || (value.rank() == 1 && (value.size() == x.dim(1) || !x.dim(1).is_constant()))) {
      return along(value, 1, x.rank());
    }
    return value.rank() == 1 ? reshape(value, {x.shape().begin() + 1, x.shape().end()}) : value;
  };
  // Before opset 14, asking for the statistics is what selects training.
  const bool is_training =
      node.flag("training_mode") || (node.opset() < 14 && std::ranges::any_of(axis_range(1, 5), [&](int output) {
                                       return node.wants_output(output);
                                     }));
  const double momentum = node.real("momentum", 0.9);
  Axes axes = parameter(1).size() == x.dim(x.rank() > 1 ? 1 : 0) || is_spatial ? axis_range(2, x.rank()) : Axes();
  axes.push_back(0);
  const Traced centre = is_training ? mean(widened(x), axes) : parameter(3);
  const Traced spread = is_training ? variance(widened(x), axes) : parameter(4);

  const Traced deviation = sqrt(spread + node.real("epsilon", kDefaultEpsilon));
  const Traced factor = parameter(1) / deviation;
  const Traced y = (x * cast(factor, x.dtype())) + cast(parameter(2) - (centre * factor), x.dtype());
  if (!is_training) return y;
  const auto statistic = [&](const Traced& value) { return cast(reshape(value, node[3].shape()), node[3].dtype()); };
  const auto running = [&](int position, const Traced& current) {
    return statistic((parameter(position) * momentum) + (current * (1 - momentum)));
  };
  // Runtimes save the inverse of the deviation, where the specification speaks of a variance.
  return {y, running(3, centre), running(4, spread), statistic(centre), statistic(1 / deviation)};
}

Results import_instance_normalization(Node& node) {
  const int rank = node[0].rank();
  const Traced y = normalized(node[0], axis_range(2, rank), node.real("epsilon", kDefaultEpsilon));
  return (y * along(node[1], 1, rank)) + along(node[2], 1, rank);
}

Results import_group_normalization(Node& node) {
  const Traced x = node[0];
  const Expr groups = node.positive("num_groups");
  const Expr members = x.dim(1) / groups;
  const Traced grouped = split_axis(stashed(node, x), 1, {groups, members});
  const Traced y = normalized(grouped, axis_range(2, grouped.rank()), node.real("epsilon", kDefaultEpsilon));
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const auto parameter = [&](int position) {
    const bool is_by_group = node.opset() < 21 && node[position].size() == groups;
    return along(is_by_group ? repeat_each(node[position], 0, members) : node[position], 1, x.rank());
  };
  return (cast(reshape(y, x.shape()), x.dtype()) * parameter(1)) + parameter(2);
}

Results import_layer_normalization(Node& node) { return layer_normalization(node, true); }
Results import_rms_normalization(Node& node) { return layer_normalization(node, false); }

Results import_mean_variance_normalization(Node& node) {
  const Traced x = widened(node[0]);
  const bool is_experimental = node.opset() < 9;
  Axes axes = to_axes(node.integers("axes").value_or(Dims{0, 2, 3}), x.rank());
  if (axes.empty() || (is_experimental && node.flag("across_channels"))) axes = axis_range(0, x.rank());
  const Traced centred = x - mean(x, axes);
  if (is_experimental && !node.flag("normalize_variance", true)) return cast(centred, node[0].dtype());
  return cast(centred / (sqrt(variance(x, axes)) + node.real("epsilon", 1e-9)), node[0].dtype());
}

Results import_lp_normalization(Node& node) {
  const Traced x = widened(node[0]);
  const Axes axes{node.axis(x.rank(), -1)};
  const std::int64_t p = node.integer("p", 2);
  check(p == 1 || p == 2, "'p' must be 1 or 2");
  const Traced length = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(select(equal(length, 0), 0, x / length), node[0].dtype());
}

Results import_lrn(Node& node) {
  const Traced x = widened(node[0]);
  const std::int64_t size = node.positive("size");
  ir::WindowReduce neighbours{ScalarOp::add, {}};
  for (const Expr& dim : x.shape()) neighbours.windows.push_back({.output = dim});
  neighbours.windows[to_axis(1, x.rank())] = {.size = size, .pad = (size - 1) / 2, .output = x.dim(1)};
  const Traced squares = x.with(x.builder().add(neighbours, {(x * x).value()}));
  const Traced base = (squares * (node.real("alpha", 1e-4) / static_cast<double>(size))) + node.real("bias", 1);
  return cast(x / apply(ScalarOp::pow, base, node.real("beta", 0.75)), node[0].dtype());
}

}  // namespace

Traced variance(const Traced& x, const Axes& axes) {
  const Traced deviation = x - mean(x, axes);
  return mean(deviation * deviation, axes);
}

Traced normalized(const Traced& x, const Axes& axes, double epsilon, bool centred) {
  check(!axes.empty(), "the input has no axis to normalise");
  return x.with(x.builder().add(ir::Norm{axes, epsilon, centred}, {x.value()}));
}

Results layer_normalization(Node& node, bool centred) {
  const Traced x = node[0];
  const Axes axes = axis_range(node.axis(x.rank(), -1), x.rank());
  const double epsilon = node.real("epsilon", kDefaultEpsilon);
  Traced y = cast(normalized(stashed(node, x), axes, epsilon, centred), node[1].dtype()) * node[1];
  if (centred && node.optional(2)) y = y + node[2];
  if (node.output_count() == 1) return y;

  const Traced stash = cast(x, node.dtype("stash_type", DType::float32));
  if (!centred) return {y, 1 / sqrt(mean(stash * stash, axes) + epsilon)};
  return {y, mean(stash, axes), 1 / sqrt(variance(stash, axes) + epsilon)};
}

std::span<const Operator> normalization_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"BatchNormalization", import_batch_normalization},
      {"GroupNormalization", import_group_normalization},
      {"InstanceNormalization", import_instance_normalization},
      {"LRN", import_lrn},
      {"LayerNormalization", import_layer_normalization},
      {"LpNormalization", import_lp_normalization},
      {"MeanVarianceNormalization", import_mean_variance_normalization},
      {"RMSNormalization", import_rms_normalization},
      {"SimplifiedLayerNormalization", import_rms_normalization},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
