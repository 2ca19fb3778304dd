// ONNX Runtime's fusions of standard operators, and the small operators that exporters take from its domain.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/contrib/microsoft.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Traced silu(const Traced& x) { return x * sigmoid(x); }
TracedList halves_of(const Traced& x) { return split_into(x, x.rank() - 1, Shape(2, x.dim(-1) / 2)); }

Results import_microsoft_gelu(Node& node) { return gelu(node[0], false); }
Results import_bias_gelu(Node& node) { return gelu(node[0] + node[1], false); }
Results import_fast_gelu(Node& node) { return gelu(plus_optional(node[0], node.optional(1)), true); }
Results import_quick_gelu(Node& node) { return node[0] * sigmoid(scaled(node[0], node.real("alpha", 1.702))); }
Results import_bias_add(Node& node) { return node[0] + node[1] + node[2]; }

Results import_gemm_fast_gelu(Node& node) {
  return gelu(plus_optional(matrix_product(node[0], node[1]), node.optional(2)), true);
}

Results import_bias_split_gelu(Node& node) {
  const TracedList halves = halves_of(node[0] + node[1]);
  return halves[0] * gelu(halves[1], false);
}

Results import_scaled_silu(Node& node) {
  const double alpha = node.real("alpha", 1);
  return silu(node.optional(1) ? node[0] * cast(as_scalar(node[1]), node[0].dtype()) : scaled(node[0], alpha));
}

Results import_microsoft_swiglu(Node& node) {
  TracedList halves = node.optional(1) ? TracedList{node[0], node[1]} : halves_of(node[0]);
  for (Traced& half : halves) half = widened(half);
  if (const double limit = node.real("limit", 0); limit > 0)
    halves = {minimum(halves[0], limit), clamp(halves[1], -limit, limit)};
  Traced gate = halves[0] * sigmoid(scaled(halves[0], node.real("activation_alpha", 1)));
  if (node.flag("round_activation")) gate = widened(cast(gate, node[0].dtype()));
  return cast(gate * (halves[1] + node.real("activation_beta", 0)), node[0].dtype());
}

Results import_gated_add(Node& node) {
  return node[0] + (node[1] * (node.optional(3) ? sigmoid(matrix_product(node[2], node[3])) : node[2]));
}

Results import_bias_dropout(Node& node) {
  // Outside training nothing is dropped.
  node.disregard("seed");
  node.optional(3);
  if (node.optional(4) && known_scalar(node[4], "BiasDropout's training mode").integer() != 0) {
    fail(ErrorCode::unsupported, "its training mode is not supported");
  }
  return {plus_optional(node[0] + node[1], node.optional(2)), full(node.context(), DType::boolean, node[0].shape(), 1)};
}

Results import_bias_softmax(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 1);
  const Expr length = product(std::span(x.shape()).subspan(axis));
  const Expr rows = product(std::span(x.shape()).first(axis));
  const Expr bias_rows = node[1].size() / length;
  const bool is_inner = node.flag("is_inner_broadcast");
  const Shape grouped =
      is_inner ? Shape{bias_rows, rows / bias_rows, length} : Shape{rows / bias_rows, bias_rows, length};
  const Traced bias = unsqueeze(reshape(node[1], {bias_rows, length}), is_inner ? 1 : 0);
  return reshape(softmax(reshape(x, grouped) + bias, 2), x.shape());
}

Traced with_listed_activation(Node& node, const Traced& y) {
  const std::vector<double> given = node.reals("activation_params");
  if (!node.has("activation")) return y;
  std::array<std::optional<double>, 2> parameters;
  check(given.size() <= parameters.size(), "'activation_params' has too many values");
  std::ranges::copy(given, parameters.begin());
  return activation(node.text("activation"), y, parameters[0], parameters[1]);
}

Results import_fused_conv(Node& node) {
  return with_listed_activation(node,
                                plus_optional(convolve(node, node[0], node[1], node.optional(2)), node.optional(3)));
}

Results import_nhwc_conv(Node& node) {
  return channels_last(convolve(node, channels_first(node[0]), channels_first(node[1]), node.optional(2)));
}

/// Unlike NhwcConv's, its weights keep their channels first.
Results import_nhwc_fused_conv(Node& node) {
  const Traced y = channels_last(convolve(node, channels_first(node[0]), node[1], node.optional(2)));
  return with_listed_activation(node, plus_optional(y, node.optional(3)));
}

Results import_nhwc_max_pool(Node& node) { return channels_last(max_pool(node, channels_first(node[0]))); }

Traced with_named_activation(Node& node, const Traced& y) {
  if (!node.has("activation")) return y;
  const std::string_view name = node.text("activation");
  if (name == "Softmax") return softmax(y, to_axis(node.integer("activation_axis", -1), y.rank()));
  const Traced activated = activation(node, name, y, "activation_");
  // Those that remain belong to other activations.
  for (const char* parameter : {"activation_alpha", "activation_beta", "activation_gamma"}) node.disregard(parameter);
  return activated;
}

Results import_fused_gemm(Node& node) { return with_named_activation(node, gemm(node)); }

Results import_fused_matmul(Node& node) {
  const auto operand = [&](int position, std::string_view batch_flag, std::string_view flag) {
    const Traced x = node.flag(batch_flag) ? move_axis(node[position], 0, node[position].rank() - 2) : node[position];
    return node.flag(flag) && x.rank() > 1 ? transposed(x) : x;
  };
  const Traced y = matrix_product(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return with_named_activation(node, scaled(y, node.real("alpha", 1)));
}

template <bool Centred>
Results import_skip_layer_normalization(Node& node) {
  const Traced total = plus_optional(node[0] + node[1], node.optional(Centred ? 4 : 3));
  const Axes axes{total.rank() - 1};
  const double epsilon = node.real("epsilon", 1e-12);
  const Traced y =
      plus_optional(normalized(total, axes, epsilon, Centred) * node[2], Centred ? node.optional(3) : Traced());
  if (!node.wants_output(1) && !node.wants_output(2)) return {y, {}, {}, total};
  const Traced wide = cast(total, DType::float32);
  const Traced centre = Centred ? mean(wide, axes) : broadcast(wide.number(0), mean(wide, axes).shape());
  return {y, centre, 1 / sqrt((Centred ? variance(wide, axes) : mean(wide * wide, axes)) + epsilon), total};
}

Results import_gated_rms_norm(Node& node) {
  const Traced x = widened(node[0]);
  const Expr size = node[1].size();
  const Traced groups = split_axis(x, x.rank() - 1, {x.dim(-1) / size, size});
  const Traced y = normalized(groups, {x.rank()}, node.real("epsilon", 1e-5), false) * widened(node[1]);
  const bool is_sigmoid = node.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return cast(reshape(y, x.shape()) * (is_sigmoid ? sigmoid(widened(node[2])) : silu(widened(node[2]))),
              node[0].dtype());
}

template <bool HasSkip>
Results import_group_norm(Node& node) {
  const bool is_last = node.flag("channels_last", true);
  Traced x = is_last ? channels_first(with_rank(node[0], 4, "the input")) : with_rank(node[0], 4, "the input");
  const auto by_channel = [&](int position) { return along(cast(node[position], x.dtype()), 1, 4); };
  if constexpr (HasSkip) {
    const Traced skip = node[3];
    x = x + (skip.rank() == 2 ? unsqueeze(unsqueeze(skip, 2), 2) : (is_last ? channels_first(skip) : skip));
    if (node.optional(4)) x = x + by_channel(4);
  }
  const Expr groups = node.positive("groups");
  const Traced grouped =
      normalized(split_axis(x, 1, {groups, x.dim(1) / groups}), {2, 3, 4}, node.real("epsilon", 1e-5));
  Traced y = (reshape(grouped, x.shape()) * by_channel(1)) + by_channel(2);
  if (node.flag("activation")) y = silu(y);
  return {is_last ? channels_last(y) : y, is_last ? channels_last(x) : x};
}

Results import_embed_layer_normalization(Node& node) {
  // It tells only a kernel of ONNX Runtime's which form of mask to expect.
  node.disregard("mask_index_type");
  const auto rows = [&](int table, const Traced& indices) { return take(node[table], 0, indices); };
  return embed_and_normalize(node, rows, node.optional(8), node[5], node[6]);
}

Results import_torch_embedding(Node& node) {
  // These two shape only the gradient.
  node.optional(2);
  node.optional(3);
  return take(node[0], 0, checked(node[1], node[0].dim(0)));
}

template <bool Conjugates>
Results import_complex_product(Node& node) {
  const TracedList a = halves_of(node[0]);
  TracedList b = halves_of(node[1]);
  if (Conjugates) b[1] = -b[1];
  const Traced real = (a[0] * b[0]) - (a[1] * b[1]);
  return concat({real, (a[0] * b[1]) + (a[1] * b[0])}, real.rank() - 1);
}

Results import_cdist(Node& node) {
  const Traced difference = unsqueeze(with_rank(node[0], 2, "A"), 1) - with_rank(node[1], 2, "B");
  const Traced squares = squeeze(sum(difference * difference, {2}), {2});
  return node.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? sqrt(squares) : squares;
}

Results import_unfold_tensor(Node& node) {
  const Traced x = node[0];
  const int axis = to_axis(node.integer("dim", -1), x.rank());
  const Expr size = node.positive("size");
  const Expr step = node.positive("step", 1);
  require(node.context(), x.dim(axis) - size, {"an axis of size {} is shorter than a window of {}", x.dim(axis), size});
  Shape shape = x.shape();
  shape[axis] = ((shape[axis] - size) / step) + 1;
  shape.push_back(size);
  Shape read = indices_of(shape);
  read[axis] = (read[axis] * step) + read.back();
  read.pop_back();
  return x.with(x.builder().view(x.value(), shape, {read, {}}));
}

/// Their weights lie in blocks as wide as the vectors of the CPU that saved them, which the file does not record.
Results refuse_blocked_layout(Node& /*node*/) {
  fail(
      ErrorCode::unsupported,
      "ONNX Runtime wrote it for one kind of CPU; use the original model, or save it at the level ORT_ENABLE_EXTENDED");
}

}  // namespace

Results embed_and_normalize(Node& node, const std::function<Traced(int, const Traced&)>& rows, const Traced& positions,
                            const Traced& scale, const Traced& bias) {
  const Traced ids = with_rank(node[0], 2, "the token numbers");
  const auto embedded = [&](int table, const Traced& indices) {
    return rows(table, checked(indices, node[table].dim(0)));
  };
  Traced total = embedded(2, ids) + embedded(3, positions ? positions : iota(node.context(), ids.dim(1)));
  if (node.optional(1)) total = total + embedded(4, node[1]);
  const Traced y = (normalized(total, {2}, node.real("epsilon", 1e-12)) * scale) + bias;
  const Traced mask = node.optional(7) ? node[7] : full(node.context(), DType::int32, ids.shape(), 0);
  return {y, squeeze(sum(cast(equal(mask, 1), DType::int32), {1}), {1}), total};
}

std::span<const Operator> microsoft_fused_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"com.microsoft.BiasAdd", import_bias_add},
      {"com.microsoft.BiasDropout", import_bias_dropout},
      {"com.microsoft.BiasGelu", import_bias_gelu},
      {"com.microsoft.BiasSoftmax", import_bias_softmax},
      {"com.microsoft.BiasSplitGelu", import_bias_split_gelu},
      {"com.microsoft.CDist", import_cdist},
      {"com.microsoft.ComplexMul", import_complex_product<false>},
      {"com.microsoft.ComplexMulConj", import_complex_product<true>},
      {"com.microsoft.EmbedLayerNormalization", import_embed_layer_normalization},
      {"com.microsoft.FastGelu", import_fast_gelu},
      {"com.microsoft.FusedConv", import_fused_conv},
      {"com.microsoft.FusedGemm", import_fused_gemm},
      {"com.microsoft.FusedMatMul", import_fused_matmul},
      {"com.microsoft.FusedMatMulActivation", import_fused_matmul},
      {"com.microsoft.GatedAdd", import_gated_add},
      {"com.microsoft.GatedRMSNorm", import_gated_rms_norm},
      {"com.microsoft.Gelu", import_microsoft_gelu},
      {"com.microsoft.GemmFastGelu", import_gemm_fast_gelu},
      {"com.microsoft.GroupNorm", import_group_norm<false>},
      {"com.microsoft.NhwcConv", import_nhwc_conv},
      {"com.microsoft.NhwcFusedConv", import_nhwc_fused_conv},
      {"com.microsoft.NhwcMaxPool", import_nhwc_max_pool},
      {"com.microsoft.QuickGelu", import_quick_gelu},
      {"com.microsoft.ScaledSiLU", import_scaled_silu},
      {"com.microsoft.SkipGroupNorm", import_group_norm<true>},
      {"com.microsoft.SkipLayerNormalization", import_skip_layer_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_layer_normalization<false>},
      {"com.microsoft.SwiGLU", import_microsoft_swiglu},
      {"com.microsoft.TorchEmbedding", import_torch_embedding},
      {"com.microsoft.TransposeMatMul", import_fused_matmul},
      {"com.microsoft.UnfoldTensor", import_unfold_tensor},
      {"com.microsoft.nchwc.AveragePool", refuse_blocked_layout},
      {"com.microsoft.nchwc.Conv", refuse_blocked_layout},
      {"com.microsoft.nchwc.GlobalAveragePool", refuse_blocked_layout},
      {"com.microsoft.nchwc.GlobalMaxPool", refuse_blocked_layout},
      {"com.microsoft.nchwc.MaxPool", refuse_blocked_layout},
      {"com.microsoft.nchwc.ReorderInput", refuse_blocked_layout},
      {"com.microsoft.nchwc.ReorderOutput", refuse_blocked_layout},
      {"com.microsoft.nchwc.Upsample", refuse_blocked_layout},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
