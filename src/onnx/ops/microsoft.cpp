#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Traced plus_optional(const Traced& x, const Traced& addend) { return addend ? x + addend : x; }

Results import_microsoft_gelu(Node& node) { return gelu(node[0], false); }
Results import_bias_gelu(Node& node) { return gelu(node[0] + node[1], false); }
Results import_fast_gelu(Node& node) { return gelu(plus_optional(node[0], node.optional(1)), true); }
Results import_quick_gelu(Node& node) { return node[0] * sigmoid(scaled(node[0], node.real("alpha", 1.702))); }

Results import_fused_conv(Node& node) {
  const Traced y = plus_optional(convolve(node, node[0], node[1], node.optional(2)), node.optional(3));
  if (!node.has("activation")) return y;
  std::array<std::optional<double>, 2> parameters;
  if (const proto::Attribute* given = node.attribute("activation_params")) {
    check(given->reals.size() <= parameters.size(), "'activation_params' has too many values");
    std::ranges::copy(given->reals, parameters.begin());
  }
  return activation(node.text("activation"), y, parameters[0], parameters[1]);
}

Results import_fused_gemm(Node& node) {
  const auto parameter = [&](std::string_view name) {
    return node.has(name) ? std::optional(node.real(name)) : std::nullopt;
  };
  if (!node.has("activation")) return gemm(node);
  return activation(node.text("activation"), gemm(node), parameter("activation_alpha"), parameter("activation_beta"));
}

Results import_fused_matmul(Node& node) {
  const auto operand = [&](int position, std::string_view batch_flag, std::string_view flag) {
    const Traced x = node.flag(batch_flag) ? move_axis(node[position], 0, node[position].rank() - 2) : node[position];
    return node.flag(flag) && x.rank() > 1 ? transposed(x) : x;
  };
  return scaled(matrix_product(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                node.real("alpha", 1));
}

template <bool Centred>
Results import_skip_layer_normalization(Node& node) {
  const Traced total = plus_optional(node[0] + node[1], node.optional(Centred ? 4 : 3));
  const Traced y = normalized(total, {total.rank() - 1}, node.real("epsilon", 1e-12), Centred) * node[2];
  return {Centred ? plus_optional(y, node.optional(3)) : y, {}, {}, total};
}

Results import_embed_layer_normalization(Node& node) {
  // It tells only a kernel of ONNX Runtime's which form of mask to expect.
  node.disregard("mask_index_type");
  const Traced ids = with_rank(node[0], 2, "the token numbers");
  Traced total =
      take(node[2], 0, ids) + take(node[3], 0, node.optional(8) ? node[8] : iota(node.context(), ids.dim(1)));
  if (node.optional(1)) total = total + take(node[4], 0, node[1]);
  const Traced y = (normalized(total, {2}, node.real("epsilon", 1e-12)) * node[5]) + node[6];
  const Traced mask = node.optional(7) ? node[7] : full(node.context(), DType::int32, ids.shape(), 0);
  return {y, squeeze(sum(cast(equal(mask, 1), DType::int32), {1}), {1}), total};
}

/// Which keys each query sees, from any of the forms of mask: lengths, ends and starts, or zeros and ones.
Traced visible_keys(const Traced& mask, const Expr& batch, const Expr& keys) {
  if (mask.rank() == 2) return cast(unsqueeze(unsqueeze(mask, 1), 1), DType::boolean);
  if (mask.rank() == 3) return cast(unsqueeze(mask, 1), DType::boolean);
  if (mask.rank() != 1) fail(ErrorCode::unsupported, "a mask with {} axes is not supported", mask.rank());
  const Traced key = cast(iota(mask.context(), keys), mask.dtype());
  if (mask.size() != batch * 2) return less(key, along(assume_shape(mask, {batch}), 0, 4));
  return less(key, along(slice(mask, 0, 0, batch), 0, 4)) & less_equal(along(slice(mask, 0, batch, batch), 0, 4), key);
}

/// Over [batch, heads, steps, size], with the attributes that both attention operators have.
Traced attend_with_masks(Node& node, const TracedList& qkv, const Traced& mask, Traced bias) {
  const Traced& q = qkv[0];
  const Expr keys = qkv[1].dim(2);
  const double hidden = node.real("mask_filter_value", -10000);
  if (mask) bias = plus_optional(select(visible_keys(mask, q.dim(0), keys), q.number(0), hidden), bias);
  if (node.flag("unidirectional")) {
    const Traced query = unsqueeze(iota(node.context(), q.dim(2)), 1) + (keys - q.dim(2));
    bias = select(less_equal(iota(node.context(), keys), query), bias ? bias : q.number(0), -kInfinity);
  }
  return merge_heads(
      attend(q, qkv[1], qkv[2], bias, node.real("scale", 0) != 0 ? node.real("scale") : default_scale(q)));
}

Results import_microsoft_attention(Node& node) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"}) {
    if (node.flag(name)) fail(ErrorCode::unsupported, "the attribute '{}' is not supported", name);
  }
  const Traced packed = plus_optional(matmul(node[0], node[1]), node.optional(2));
  const Dims sizes = node.integers("qkv_hidden_sizes").value_or(Dims());
  check(sizes.empty() || sizes.size() == 3, "'qkv_hidden_sizes' must have three values");
  TracedList qkv =
      split_into(with_rank(packed, 3, "the input"), 2, sizes.empty() ? Shape(3, packed.dim(2) / 3) : to_shape(sizes));
  for (Traced& part : qkv) part = split_heads(part, node.positive("num_heads"));
  for (int i = 0; node.optional(4) && i < 2; ++i) qkv[1 + i] = concat({at(node[4], 0, i), qkv[1 + i]}, 2);
  const Traced y = attend_with_masks(node, qkv, node.optional(3), node.optional(5));
  return {y, node.wants_output(1) ? stack({qkv[1], qkv[2]}, 0) : Traced()};
}

/// Q, K and V as [batch, heads, steps, size], however they were packed.
TracedList unpacked_heads(Node& node, std::int64_t heads) {
  const auto part = [&](int position, int number) { return move_axis(at(node[position], 3, number), 2, 1); };
  const auto given = [&](int position) {
    return node[position].rank() == 4 ? node[position] : split_heads(node[position], heads);
  };
  if (node[0].rank() == 5) return {part(0, 0), part(0, 1), part(0, 2)};
  if (node[1].rank() == 5) return {given(0), part(1, 0), part(1, 1)};
  return {given(0), given(1), given(2)};
}

Results import_multi_head_attention(Node& node) {
  const std::int64_t heads = node.positive("num_heads");
  TracedList qkv = unpacked_heads(node, heads);
  if (const Traced bias = node.optional(3)) {
    const TracedList parts = split_into(bias, 0, {qkv[0].dim(3) * heads, qkv[1].dim(3) * heads, qkv[2].dim(3) * heads});
    // Keys and values that come split into heads have had their bias already.
    const int biased = node.optional(1) && node[1].rank() == 4 ? 1 : 3;
    for (int i = 0; i < biased; ++i) qkv[i] = qkv[i] + reshape(parts[i], {heads, 1, qkv[i].dim(3)});
  }
  for (int i = 0; i < 2; ++i) {
    if (const Traced past = node.optional(6 + i)) qkv[1 + i] = concat({past, qkv[1 + i]}, 2);
  }
  return {attend_with_masks(node, qkv, node.optional(4), node.optional(5)), qkv[1], qkv[2]};
}

}  // namespace

std::span<const Operator> microsoft_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"com.microsoft.Attention", import_microsoft_attention},
      {"com.microsoft.BiasGelu", import_bias_gelu},
      {"com.microsoft.EmbedLayerNormalization", import_embed_layer_normalization},
      {"com.microsoft.FastGelu", import_fast_gelu},
      {"com.microsoft.FusedConv", import_fused_conv},
      {"com.microsoft.FusedGemm", import_fused_gemm},
      {"com.microsoft.FusedMatMul", import_fused_matmul},
      {"com.microsoft.Gelu", import_microsoft_gelu},
      {"com.microsoft.MultiHeadAttention", import_multi_head_attention},
      {"com.microsoft.QuickGelu", import_quick_gelu},
      {"com.microsoft.SkipLayerNormalization", import_skip_layer_normalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_layer_normalization<false>},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
