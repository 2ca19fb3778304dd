#include <array>

#include "core/fail.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Traced convolve_channels_last(const Traced& x, const Traced& weights, const std::vector<ir::Window>& windows,
                              std::int64_t groups) {
  Shape shape = x.shape();
  shape.back() = weights.dim(-1) * groups;
  require_equal(x.context(), x.dim(-1), shape.back(),
                {"the input has {} channels, but the weights are for {}", x.dim(-1), shape.back()});
  return x.with(x.builder().add(ir::Conv{windows, groups}, {assume_shape(x, shape).value(), weights.value()}));
}

Traced biased_channels_first(const Traced& y, const Traced& bias) {
  return channels_first(bias ? y + flattened(bias) : y);
}

Results import_conv(Node& node) { return convolve(node, node[0], node[1], node.optional(2)); }

/// Writes out the zeros that dilation leaves between taps.
Traced dilated(const Traced& weights, int axis, std::int64_t dilation) {
  const Traced spread = merge_axes(pad(unsqueeze(weights, axis + 1), axis + 1, 0, dilation - 1), axis, 2);
  return pad(spread, axis, 0, 1 - dilation);
}

/// Each of an axis's `stride` output phases is an ordinary convolution with every `stride`-th tap, reversed.
/// From [C, O / groups, kernel...] this gives [groups * phases... * O / groups, taps..., C / groups].
Traced sub_pixel_weights(Traced weights, const Dims& strides, std::int64_t groups) {
  const int rank = static_cast<int>(strides.size());
  for (int i = rank - 1; i >= 0; --i) {
    const int axis = 2 + i;
    const Expr taps = ceil_div(weights.dim(axis), strides[i]);
    weights = flip(split_axis(pad(weights, axis, 0, (taps * strides[i]) - weights.dim(axis)), axis, {taps, strides[i]}),
                   axis);
  }
  weights = split_axis(weights, 0, {groups, weights.dim(0) / groups});
  Axes order{0};
  for (int i = 0; i < rank; ++i) order.push_back(4 + (2 * i));
  order.push_back(2);
  for (int i = 0; i < rank; ++i) order.push_back(3 + (2 * i));
  order.push_back(1);
  return merge_axes(transpose(weights, order), 0, rank + 2);
}

/// From [N, spatial..., groups * phases... * O / groups] to [N, spatial * phases..., O].
Traced shuffle_pixels(const Traced& y, const Dims& strides, std::int64_t groups) {
  const int rank = static_cast<int>(strides.size());
  Shape parts = to_shape(strides);
  parts.push_back(y.dim(-1) / (product(parts) * groups));
  parts.insert(parts.begin(), groups);
  Axes order{0};
  Shape shape{y.dim(0)};
  for (int i = 0; i < rank; ++i) {
    order.insert(order.end(), {1 + i, rank + 2 + i});
    shape.push_back(y.dim(1 + i) * strides[i]);
  }
  order.insert(order.end(), {rank + 1, (2 * rank) + 2});
  shape.push_back(parts.back() * groups);
  return reshape(transpose(split_axis(y, rank + 1, parts), order), shape);
}

Traced convolve_transposed(Node& node, const Dims& pads, const Traced& bias) {
  const Shape image = spatial_shape(node[0]);
  const int rank = static_cast<int>(image.size());
  Traced weights = with_rank(node[1], rank + 2, "the weights");
  kernel_of(node, weights);
  const std::int64_t groups = node.positive("group", 1);
  const Dims strides = positive_list(node, "strides", rank);
  const Dims dilations = positive_list(node, "dilations", rank);
  check(std::ssize(pads) == 2 * rank, "it needs two pads for each spatial axis");
  const Dims output_padding = node.integers("output_padding", rank, 0);
  const Dims output_shape = node.integers("output_shape").value_or(Dims());
  const std::string_view auto_pad = node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
  check(output_shape.empty() || std::ssize(output_shape) >= rank, "'output_shape' is too short");

  std::vector<ir::Window> windows;
  for (int i = 0; i < rank; ++i) {
    weights = dilated(weights, 2 + i, dilations[i]);
    const std::int64_t taps = ceil_div(weights.dim(2 + i), strides[i]).constant();
    windows.push_back({.size = taps, .pad = taps - 1, .output = image[i] + taps - 1});
  }
  const Traced phases =
      convolve_channels_last(channels_last(node[0]), sub_pixel_weights(weights, strides, groups), windows, groups);
  Traced y = shuffle_pixels(phases, strides, groups);
  for (int i = 0; i < rank; ++i) {
    const Expr whole = ((image[i] - 1) * strides[i]) + weights.dim(2 + i) + output_padding[i];
    Expr before = auto_pad == "VALID" ? 0 : pads[i];
    Expr length = auto_pad == "VALID" ? whole : whole - before - pads[rank + i];
    if (!output_shape.empty() || auto_pad.starts_with("SAME")) {
      length = output_shape.empty() ? image[i] * strides[i] : output_shape.end()[i - rank];
      const Expr excess = max(whole - length, 0);
      before = auto_pad == "SAME_UPPER" ? excess / 2 : ceil_div(excess, 2);
    }
    y = pad(y, 1 + i, -before, length + before - y.dim(1 + i));
  }
  return biased_channels_first(y, bias);
}

Results import_conv_transpose(Node& node) {
  const int rank = static_cast<int>(spatial_shape(node[0]).size());
  return convolve_transposed(node, node.integers("pads", 2 * rank, 0), node.optional(2));
}

Results import_conv_transpose_with_dynamic_pads(Node& node) {
  return convolve_transposed(node, known_integers(node[2], "a transposed convolution's pads"), node.optional(3));
}

Results import_causal_conv_with_state(Node& node) {
  const Traced x = with_rank(node[0], 3, "the input");
  const std::int64_t taps = known(with_rank(node[1], 3, "the weights").dim(2), "the kernel's size");
  const std::int64_t dilation = node.positive("dilation", 1);
  const Expr history = (Expr(taps) - 1) * dilation;
  const Traced past = node.optional(3);
  const Traced whole = past ? concat({assume_shape(past, {x.dim(0), x.dim(1), history}), x}, 2) : pad(x, 2, history, 0);
  const Traced y =
      widened(convolve(whole, node[1], node.optional(2), {{.size = taps, .dilation = dilation, .output = x.dim(2)}},
                       known(x.dim(1), "the number of channels")));
  const bool is_gated = node.choice("activation", {"none", "silu", "swish"}) != "none";
  return {cast(is_gated ? y * sigmoid(y) : y, x.dtype()), slice(whole, 2, x.dim(2), history)};
}

Results import_microsoft_causal_conv(Node& node) {
  if (node.integer("ndim", 1) != 1) fail(ErrorCode::unsupported, "the attribute 'ndim' must be 1");
  return import_causal_conv_with_state(node);
}

Results import_col2im(Node& node) {
  const Traced columns = with_rank(node[0], 3, "the input");
  const Shape image = to_sizes(node[1]);
  const Dims block = known_integers(node[2], "Col2Im's block shape");
  const Sliding sliding = sliding_windows(node, image, block);
  const int rank = static_cast<int>(image.size());

  Shape space{columns.dim(0), columns.dim(1) / element_count(block)};
  Shape padded = space;
  space.insert(space.end(), block.begin(), block.end());
  for (const ir::Window& window : sliding.windows) space.push_back(window.output);
  const Shape loop = indices_of(space);
  std::vector<Coordinate> coordinates{loop[0], loop[1]};
  for (int i = 0; i < rank; ++i) {
    const ir::Window& window = sliding.windows[i];
    padded.push_back(window.pad + image[i] + sliding.end_pads[i]);
    const Expr position = window_coordinate(window, loop[2 + rank + i], loop[2 + i]) + window.pad;
    coordinates.emplace_back(Traced(node.context(), columns.builder().iota(space, position)));
  }
  Traced y =
      scatter(full(node.context(), columns.dtype(), padded, 0), reshape(columns, space), coordinates, ScalarOp::add);
  for (int i = 0; i < rank; ++i) y = pad(y, 2 + i, -sliding.windows[i].pad, -sliding.end_pads[i]);
  return y;
}

}  // namespace

Traced channels_last(const Traced& x) { return move_axis(x, 1, x.rank() - 1); }
Traced channels_first(const Traced& x) { return move_axis(x, x.rank() - 1, 1); }

Dims kernel_of(Node& node, const Traced& weights) {
  Dims kernel;
  for (const Expr& dim : spatial_shape(weights)) kernel.push_back(known(dim, "the kernel's size"));
  check(node.integers("kernel_shape").value_or(kernel) == kernel, "'kernel_shape' is not the shape of the weights");
  return kernel;
}

Traced convolve(const Traced& x, const Traced& weights, const Traced& bias, const std::vector<ir::Window>& windows,
                std::int64_t groups) {
  return biased_channels_first(convolve_channels_last(channels_last(x), channels_last(weights), windows, groups), bias);
}

Traced convolve(Node& node, const Traced& x, const Traced& weights, const Traced& bias) {
  const Sliding sliding = sliding_windows(node, spatial_shape(x), kernel_of(node, weights));
  return convolve(x, weights, bias, sliding.windows, node.positive("group", 1));
}

std::span<const Operator> convolution_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"CausalConvWithState", import_causal_conv_with_state},
      {"Col2Im", import_col2im},
      {"Conv", import_conv},
      {"ConvTranspose", import_conv_transpose},
      {"com.microsoft.CausalConvWithState", import_microsoft_causal_conv},
      {"com.microsoft.ConvTransposeWithDynamicPads", import_conv_transpose_with_dynamic_pads},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
