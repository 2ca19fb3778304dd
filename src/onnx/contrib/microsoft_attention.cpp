// ONNX Runtime's attention with a mask of padding, in all the forms that its transformer optimiser writes.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "onnx/contrib/microsoft.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// Each [batch, heads, steps, size].
struct Heads {
  Traced q;
  Traced k;
  Traced v;
};

/// The keys and values of earlier steps. Any of these may be left out.
struct Past {
  Traced k;
  Traced v;
  /// How many steps count, where `k` and `v` are buffers of a fixed size.
  Traced length;
  /// In a beam search, [batch, beams, steps]: the beam that holds each step.
  Traced beams;
};

struct Attended {
  Traced output;
  Traced present_k;
  Traced present_v;
  Traced scores;  ///< Before the softmax.
};

/// From a vector that holds lengths; or ends and then starts; or lengths and then offsets that say the same again.
Traced visible_between(const Traced& mask, const Expr& batch, const Expr& keys) {
  const Expr& size = mask.dim(0);
  const auto distance = [&](const Expr& other) { return max(size - other, other - size); };
  require(mask.context(), -min(min(distance(batch), distance(batch * 2)), distance((batch * 3) + 2)),
          {"a mask of {} numbers does not suit a batch of {}", size, batch});
  const Traced key = cast(iota(mask.context(), keys), mask.dtype());
  const Traced is_before_end = less(key, along(slice(mask, 0, 0, batch), 0, 4));
  const Expr has_starts = size == batch ? 0 : 1 - min(distance(batch * 2), 1);
  if (has_starts == 0) return is_before_end;
  const Traced starts = pad(mask, 0, -batch, (batch * 2) - size) * has_starts;
  return is_before_end & less_equal(along(starts, 0, 4), key);
}

/// Which keys each query sees. A mask with more axes holds zeros and ones.
Traced visible_keys(const Traced& mask, const Traced& q, const Expr& earlier, const Expr& keys) {
  if (mask.rank() == 1) return visible_between(mask, q.dim(0), keys);
  const Traced is_set = mask.dtype() == DType::boolean ? mask : less(0, mask);
  if (mask.rank() == 2) return unsqueeze(unsqueeze(is_set, 1), 1);
  if (mask.rank() == 3) return unsqueeze(is_set, 1);
  // Megatron's, which is made for the longest sequence.
  const Traced whole = with_rank(is_set, 4, "a mask of every step");
  require(q.context(), min(whole.dim(2), whole.dim(3)) - keys,
          {"the mask {} is too small for {} keys", whole.shape(), keys});
  return slice(slice(whole, 2, earlier, q.dim(2)), 3, 0, keys);
}

Traced bias_with_masks(Node& node, const Traced& q, const Traced& mask, Traced bias, const Expr& earlier,
                       const Expr& keys) {
  const double hidden = std::max(node.real("mask_filter_value", -10000), -greatest_finite(q.dtype()));
  if (mask) bias = plus_optional(select(visible_keys(mask, q, earlier, keys), q.number(0), hidden), bias);
  if (!node.flag("unidirectional") || q.dim(2) == 1) return bias;
  // Queries count from the end of the past, however many new keys there are, but the last query sees them all.
  const Traced step = unsqueeze(iota(node.context(), q.dim(2)), 1);
  Traced query = earlier == 0 ? step : step + earlier;
  if (keys != earlier + q.dim(2)) query = select(equal(step, q.dim(2) - 1), keys, query);
  return select(less_equal(iota(node.context(), keys), query), bias ? bias : q.number(0), -kInfinity);
}

/// GPT-NeoX's rotary embedding, with angles that the operator computes itself.
Traced rotated_from(const Traced& x, const Expr& first, std::int64_t stated) {
  constexpr double kBase = 10000;
  ImportContext& context = x.context();
  const Expr half = (stated > 0 ? stated : x.dim(3)) / 2;
  const Traced frequency = exp(cast(iota(context, half), DType::float32) / half * -std::log(kBase));
  const Traced position = unsqueeze(iota(context, x.dim(2), [&](const Expr& i) { return first + i; }), 1);
  const Traced angle = cast(position, DType::float32) * frequency;
  return rotated(x, cast(apply(ScalarOp::cos, angle), x.dtype()), cast(apply(ScalarOp::sin, angle), x.dtype()), false);
}

/// The steps of a cache, each from the beam that made it.
Traced from_beams(const Traced& steps, const Traced& beams) {
  const Expr& width = with_rank(beams, 3, "the cache's indirection").dim(1);
  require(steps.context(), beams.dim(2) - steps.dim(2), "the cache's indirection is shorter than the past");
  const Traced beam = cast(checked(slice(beams, 2, 0, steps.dim(2)), width), DType::int64);
  const Traced row = beam + along(iota(steps.context(), beams.dim(0)) * width, 0, 3);
  return take_along(steps, 0, broadcast(reshape(row, {steps.dim(0), 1, steps.dim(2), 1}), steps.shape()));
}

Attended attend_after(Node& node, Heads heads, const Past& past, Traced mask, const Traced& given_bias) {
  check(static_cast<bool>(past.k) == static_cast<bool>(past.v), "it needs both past keys and past values, or neither");
  const Expr held = past.k ? with_rank(past.k, 4, "the past").dim(2) : 0;
  const Expr earlier = past.k && past.length ? to_count(past.length, held) : held;
  const std::int64_t rotary_size = node.integer("rotary_embedding_dim", 0);
  if (node.flag("do_rotary")) {
    for (Traced* x : {&heads.q, &heads.k}) *x = rotated_from(*x, earlier, rotary_size);
  }
  const Expr keys = earlier + heads.k.dim(2);
  const auto after = [&](const Traced& old, const Traced& fresh) -> std::array<Traced, 2> {
    if (!old) return {fresh, fresh};
    const Traced steps = slice(old, 2, 0, earlier);
    const Traced all = concat({past.beams ? from_beams(steps, past.beams) : steps, fresh}, 2);
    if (!past.length) return {all, all};
    require(node.context(), held - keys, {"a cache of {} steps has no room for {}", held, keys});
    return {all, concat({steps, fresh, slice(old, 2, keys, held - keys)}, 2)};
  };
  const auto [k, present_k] = after(past.k, heads.k);
  const auto [v, present_v] = after(past.v, heads.v);
  // The mask beside a buffer may be as long as the buffer.
  if (mask && mask.rank() == 2 && past.k && past.length) mask = pad(mask, 1, 0, min(keys - mask.dim(1), 0));

  const Traced bias = bias_with_masks(node, heads.q, mask, given_bias, earlier, keys);
  const double scale = attention_scale(node, heads.q);
  Attended result{merge_heads(attend(heads.q, k, v, bias, scale)), present_k, present_v};
  if (node.wants_output(3)) result.scores = plus_optional(matmul(heads.q, transposed(k)) * scale, bias);
  return result;
}

Heads projected_heads(Node& node, const Traced& projected) {
  const Dims sizes = node.integers("qkv_hidden_sizes").value_or(Dims());
  check(sizes.empty() || sizes.size() == 3, "'qkv_hidden_sizes' must have three values");
  const TracedList parts = split_into(with_rank(projected, 3, "the input"), 2,
                                      sizes.empty() ? Shape(3, projected.dim(2) / 3) : to_shape(sizes));
  const std::int64_t heads = node.positive("num_heads");
  return {split_heads(parts[0], heads), split_heads(parts[1], heads), split_heads(parts[2], heads)};
}

/// However they were packed. Keys and values that come split into heads have had their bias already.
Heads given_heads(Node& node, const Traced& q, const Traced& k, const Traced& v, const Traced& bias) {
  const std::int64_t count = node.positive("num_heads");
  const auto part = [](const Traced& x, int number) { return move_axis(at(x, 3, number), 2, 1); };
  const auto whole = [&](const Traced& x) {
    check(static_cast<bool>(x), "its keys or values are missing");
    return x.rank() == 4 ? x : split_heads(x, count);
  };
  const auto unpacked = [&]() -> Heads {
    if (q.rank() == 5) return {part(q, 0), part(q, 1), part(q, 2)};
    if (!k) return projected_heads(node, q);
    if (k.rank() == 5) return {whole(q), part(k, 0), part(k, 1)};
    return {whole(q), whole(k), whole(v)};
  };
  Heads heads = unpacked();
  if (!bias) return heads;
  const TracedList parts =
      split_into(bias, 0, {heads.q.dim(3) * count, heads.k.dim(3) * count, heads.v.dim(3) * count});
  const auto biased = [&](const Traced& x, int number) { return x + reshape(parts[number], {count, 1, x.dim(3)}); };
  if (k && k.rank() == 4) return {biased(heads.q, 0), heads.k, heads.v};
  return {biased(heads.q, 0), biased(heads.k, 1), biased(heads.v, 2)};
}

/// The number of past steps, where the node says that they lie in a buffer.
Traced length_in_buffer(Node& node, int position) {
  const Traced length = node.optional(position);
  return node.flag("past_present_share_buffer") ? length : Traced();
}

Results import_microsoft_attention(Node& node) {
  return attend_projected(node, plus_optional(matmul(node[0], node[1]), node.optional(2)), node.optional(3),
                          node.optional(4), node.optional(5), length_in_buffer(node, 6));
}

Results import_multi_head_attention(Node& node) {
  const Attended result = attend_after(
      node, given_heads(node, node[0], node.optional(1), node.optional(2), node.optional(3)),
      {node.optional(6), node.optional(7), node.optional(8), node.optional(9)}, node.optional(4), node.optional(5));
  return {result.output, result.present_k, result.present_v, result.scores};
}

/// The indirection's shape gives the number of beams again, and with no indirection there is one.
Traced beams_at(Node& node, int width_position) {
  node.optional(width_position);
  return node.optional(width_position + 1);
}

Results import_decoder_masked_multi_head_attention(Node& node) {
  // Naming the output says the same.
  node.disregard("output_qk");
  const Attended result =
      attend_after(node, given_heads(node, node[0], node.optional(1), node.optional(2), node.optional(10)),
                   {node.optional(5), node.optional(6), length_in_buffer(node, 7), beams_at(node, 8)}, node.optional(3),
                   node.optional(4));
  return {result.output, result.present_k, result.present_v, result.scores};
}

Results attend_after_stacked(Node& node, const Traced& projected, const Traced& past, Past how, const Traced& mask,
                             const Traced& bias) {
  if (past) {
    how.k = at(past, 0, 0);
    how.v = at(past, 0, 1);
  }
  const Attended result = attend_after(node, projected_heads(node, projected), how, mask, bias);
  return {result.output, node.wants_output(1) ? stack({result.present_k, result.present_v}, 0) : Traced()};
}

Results import_decoder_masked_self_attention(Node& node) {
  return attend_after_stacked(node, matmul(node[0], node[1]) + node[2], node[4],
                              {.length = length_in_buffer(node, 6), .beams = beams_at(node, 7)}, node.optional(3),
                              node.optional(5));
}

/// For tokens that lie one sequence after another, with `heads` padded again.
Results attend_packed(Node& node, const Heads& heads, int offsets_position) {
  const Traced offsets = node[offsets_position];
  const Traced ends = node[offsets_position + 1];
  const Expr& batch = offsets.dim(0);
  const Traced lengths = slice(assume_shape(ends, {batch + 1}), 0, 1, batch) - slice(ends, 0, 0, batch);
  const Traced padded = attend_after(node, heads, {}, lengths, node.optional(offsets_position + 2)).output;
  return take(merge_axes(padded, 0, 2), 0, slice(flattened(offsets), 0, 0, node[0].dim(0)));
}

Results import_packed_attention(Node& node) {
  return attend_packed(node, projected_heads(node, with_padding(matmul(node[0], node[1]) + node[2], node[3])), 3);
}

Results import_packed_multi_head_attention(Node& node) {
  const auto padded = [&](int position) {
    return node.optional(position) ? with_padding(node[position], node[4]) : Traced();
  };
  return attend_packed(node, given_heads(node, padded(0), padded(1), padded(2), node.optional(3)), 4);
}

Results import_remove_padding(Node& node) {
  const Traced x = with_rank(node[0], 3, "the input");
  const Traced lengths = cast(checked_lengths(node[1], move_axis(x, 1, 0)), DType::int32);
  const Traced is_token = flattened(less(cast(iota(node.context(), x.dim(1)), DType::int32), unsqueeze(lengths, 1)));
  const Traced tokens = positions_of(is_token);
  const Traced offsets = reshape(concat({tokens, positions_of(~is_token)}, 0), {x.dim(0), x.dim(1)});
  return {take(merge_axes(x, 0, 2), 0, tokens), cast(offsets, DType::int32), pad(running_sum(lengths, 0), 0, 1, 0),
          reduce(ScalarOp::max, lengths, {0})};
}

Results import_restore_padding(Node& node) { return with_padding(node[0], node[1]); }

/// A token sees its neighbours and the global tokens, which see all through weights of their own.
Results import_longformer_attention(Node& node) {
  const Traced x = with_rank(node[0], 3, "the input");
  const Traced is_token = less_equal(0, node[3]);
  const Traced is_global = less(0, node[6]);
  const auto of_keys = [](const Traced& flags) { return unsqueeze(unsqueeze(flags, 1), 1); };
  const auto attended = [&](int weights, const Traced& is_seen) {
    const Heads heads =
        projected_heads(node, matmul(x, with_rank(node[weights], 2, "the weights")) + node[weights + 1]);
    return merge_heads(
        attend(heads.q, heads.k, heads.v, select(is_seen, x.number(0), -kInfinity), default_scale(heads.q)));
  };
  const Traced step = iota(node.context(), x.dim(1));
  const Traced is_near = less_equal(abs(unsqueeze(step, 1) - step), node.positive("window"));
  const Traced local = attended(1, of_keys(is_token) & (is_near | of_keys(is_global)));
  return select(unsqueeze(is_token, 2), select(unsqueeze(is_global, 2), attended(4, of_keys(is_token)), local), 0);
}

}  // namespace

double attention_scale(Node& node, const Traced& q) {
  const double stated = node.real("scale", 0);
  return stated != 0 ? stated : default_scale(q);
}

Results attend_projected(Node& node, const Traced& projected, const Traced& mask, const Traced& past,
                         const Traced& bias, const Traced& past_length) {
  return attend_after_stacked(node, projected, past, {.length = past_length}, mask, bias);
}

Traced with_padding(const Traced& tokens, const Traced& offsets) {
  const Expr places = with_rank(offsets, 2, "the tokens' offsets").size();
  require(tokens.context(), places - tokens.dim(0),
          {"{} tokens do not fit in a batch of {}", tokens.dim(0), offsets.shape()});
  Shape shape = tokens.shape();
  const Shape loop = indices_of(shape);
  std::vector<Coordinate> coordinates(loop.begin(), loop.end());
  coordinates[0] = along(checked(slice(flattened(offsets), 0, 0, shape[0]), places), 0, tokens.rank());
  shape[0] = places;
  return split_axis(scatter(full(tokens.context(), tokens.dtype(), shape, 0), tokens, coordinates), 0, offsets.shape());
}

std::span<const Operator> microsoft_attention_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"com.microsoft.Attention", import_microsoft_attention},
      {"com.microsoft.DecoderMaskedMultiHeadAttention", import_decoder_masked_multi_head_attention},
      {"com.microsoft.DecoderMaskedSelfAttention", import_decoder_masked_self_attention},
      {"com.microsoft.LongformerAttention", import_longformer_attention},
      {"com.microsoft.MultiHeadAttention", import_multi_head_attention},
      {"com.microsoft.PackedAttention", import_packed_attention},
      {"com.microsoft.PackedMultiHeadAttention", import_packed_multi_head_attention},
      {"com.microsoft.RemovePadding", import_remove_padding},
      {"com.microsoft.RestorePadding", import_restore_padding},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
