#include <array>
#include <cmath>

#include "onnx/lang/control.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// Everything that hides keys from queries, as one bias. Left out where nothing does.
Traced attention_bias(Node& node, const Traced& q, const Expr& keys) {
  ImportContext& context = node.context();
  Traced bias;
  const auto hide_unless = [&](const Traced& is_visible) {
    bias = select(is_visible, bias ? bias : q.number(0), -kInfinity);
  };
  if (const Traced mask = node.optional(3)) {
    const bool is_bool = mask.dtype() == DType::boolean;
    const Traced padded = pad(is_bool ? mask : cast(mask, q.dtype()), to_axis(-1, mask.rank()), 0, keys - mask.dim(-1),
                              is_bool ? 0 : -kInfinity);
    bias = is_bool ? select(padded, q.number(0), -kInfinity) : padded;
  }
  const Traced key = iota(context, keys);
  Traced query = unsqueeze(iota(context, q.dim(2)), 1);
  const Traced lengths = node.optional(6) ? along(checked(node[6], keys + 1), 0, 4) : Traced();
  if (lengths) hide_unless(less(key, lengths));
  if (const Traced past = node.optional(4)) {
    query = query + past.dim(2);
  } else if (lengths) {
    query = query + (lengths - q.dim(2));
  }
  if (node.flag("is_causal")) hide_unless(less_equal(key, query));
  if (const std::int64_t left = node.integer("left_window_size", -1); left >= 0)
    hide_unless(less_equal(query - key, left));
  if (const std::int64_t right = node.integer("right_window_size", -1); right >= 0)
    hide_unless(less_equal(key - query, right));
  return bias;
}

Results import_attention(Node& node) {
  const bool is_packed = node[0].rank() == 3;
  const auto heads_of = [&](int position, std::string_view attribute) {
    const Traced x =
        is_packed ? split_heads(node[position], node.positive(attribute)) : with_rank(node[position], 4, "Q, K and V");
    if (node.has(attribute))
      require_equal(node.context(), x.dim(1), node.positive(attribute), "the number of heads is not as stated");
    return x;
  };
  const auto after_past = [&](int position, const Traced& x) {
    return node.optional(position) ? concat({node[position], x}, 2) : x;
  };
  const Traced q = heads_of(0, "q_num_heads");
  const Traced present_key = after_past(4, heads_of(1, "kv_num_heads"));
  const Traced present_value = after_past(5, heads_of(2, "kv_num_heads"));
  const Traced k = for_each_head(present_key, q.dim(1));
  const Traced v = cast(for_each_head(present_value, q.dim(1)), q.dtype());

  const double scale = node.has("scale") ? node.real("scale") : default_scale(q);
  const double cap = node.real("softcap", 0);
  const std::int64_t shown = node.integer("qk_matmul_output_mode", 0);
  check(shown >= 0 && shown <= 3, "'qk_matmul_output_mode' must be 0, 1, 2 or 3");
  // Softmax is taken in float32 or wider in any case.
  const bool needs_double = node.dtype("softmax_precision", DType::float32) == DType::float64;
  const Traced bias = attention_bias(node, q, k.dim(2));
  // A query that sees no key gives zeros.
  const auto unless_blind = [&](const Traced& x) {
    return bias ? select(equal(reduce(ScalarOp::max, bias, {bias.rank() - 1}), -kInfinity), 0, x) : x;
  };

  Traced y;
  std::array<Traced, 4> stages;
  if (!needs_double && !node.wants_output(3)) {
    y = attend(q, k, v, bias, {.scale = scale, .cap = std::max(cap, 0.0), .zeroes = ir::Attention::Zeroes::blind_rows});
  } else {
    stages = attention_stages(q, k, bias, scale, cap);
    stages[3] = unless_blind(needs_double ? softmax(cast(stages[2], DType::float64), 3) : stages[3]);
    for (Traced& stage : stages) stage = cast(stage, q.dtype());
    y = matmul(stages[3], v);
  }
  return {is_packed ? merge_heads(y) : y, present_key, present_value, stages.at(shown)};
}

Results import_flex_attention(Node& node) {
  const Traced q = with_rank(node[0], 4, "Q");
  const DType precision = node.dtype("softmax_precision", widened(q).dtype());
  const auto operand = [&](int position) {
    return cast(for_each_head(with_rank(node[position], 4, "K and V"), q.dim(1)), precision);
  };
  const auto modified = [&](std::string_view name, const Traced& x) {
    if (!node.has(name)) return x;
    const Items results = node.subgraph(name).run({x});
    check(results.size() == 1, "a modifier must give one tensor");
    return as_tensor(results[0]);
  };
  const Traced scores =
      matmul(cast(q, precision), transposed(operand(1))) * (node.has("scale") ? node.real("scale") : default_scale(q));
  return cast(matmul(modified("prob_mod", softmax(modified("score_mod", scores), 3)), operand(2)), q.dtype());
}

Results import_rotary_embedding(Node& node) {
  const bool is_packed = node[0].rank() == 3;
  const std::int64_t heads = is_packed ? node.positive("num_heads") : node.integer("num_heads", 0);
  const Traced x = is_packed ? split_heads(node[0], heads) : with_rank(node[0], 4, "the input");
  const std::int64_t stated = node.integer("rotary_embedding_dim", 0);
  const Expr half = (stated > 0 ? stated : x.dim(3)) / 2;
  const auto table = [&](int position) {
    const Traced rows =
        node.optional(3) ? take(node[position], 0, checked(node[3], node[position].dim(0))) : node[position];
    return unsqueeze(slice(with_rank(rows, 3, "the cosines and sines"), 2, 0, half), 1);
  };
  const Traced y = rotated(x, table(1), table(2), node.flag("interleaved"));
  return is_packed ? merge_heads(y) : y;
}

/// The recurrence itself, step by step, on a state of [batch, heads, key size, value size].
Results import_linear_attention(Node& node) {
  // Chunks are another way to the same values.
  node.disregard("chunk_size");
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t value_heads = node.integer("v_num_heads", 0);
  const std::int64_t key_heads = node.positive("kv_num_heads");
  const std::int64_t heads = value_heads > 0 ? value_heads : key_heads;
  const auto operand = [&](int position, std::int64_t count) {
    return split_heads(cast(node[position], DType::float32), count);
  };
  Traced q = operand(0, node.positive("q_num_heads"));
  if (value_heads > 0) q = for_each_head(q, heads);
  const Traced k = for_each_head(operand(1, key_heads), heads);
  const Traced v = operand(2, heads);
  const Traced decay = rule.starts_with("gated") ? exp(operand(4, heads)) : Traced();
  const Traced beta =
      rule.ends_with("delta") ? operand(5, known(node[5].dim(-1), "whether the heads share beta")) : Traced();
  const Traced past =
      node.optional(3) ? node[3] : full(node.context(), node[0].dtype(), {q.dim(0), heads, k.dim(3), v.dim(3)}, 0);

  const LoopBody update = [&](const Traced& step, const TracedList& states) -> LoopStep {
    const auto row = [&](const Traced& x) { return unsqueeze(take(x, 2, step), 2); };
    Traced state = decay ? states[0] * transposed(row(decay)) : states[0];
    state = state + (transposed(row(k)) * (beta ? row(beta) * (row(v) - matmul(row(k), state)) : row(v)));
    TracedList rows{squeeze(matmul(row(q), for_each_head(state, q.dim(1))), {2})};
    if (node.wants_output(2)) rows.push_back(state);
    return {{state}, rows};
  };
  const LoopStep last = repeat(node.context(), q.dim(2), {cast(past, DType::float32)}, update);
  const double scale = node.real("scale", 0) != 0 ? node.real("scale") : default_scale(q);
  return {cast(merge_heads(move_axis(last.rows[0], 0, 2)) * scale, node[0].dtype()), cast(last.states[0], past.dtype()),
          node.wants_output(2) ? cast(move_axis(last.rows[1], 0, 1), past.dtype()) : Traced()};
}

}  // namespace

Traced split_heads(const Traced& x, std::int64_t heads) {
  return move_axis(split_axis(with_rank(x, 3, "a tensor with its heads packed"), 2, {heads, x.dim(2) / heads}), 2, 1);
}

Traced merge_heads(const Traced& x) { return merge_axes(move_axis(x, 1, 2), 2, 2); }

double default_scale(const Traced& q) {
  return 1 / std::sqrt(static_cast<double>(known(q.dim(-1), "the size of a head")));
}

Traced for_each_head(const Traced& x, const Expr& heads) {
  if (x.dim(1) == heads) return x;
  return assume_shape(repeat_each(x, 1, heads / x.dim(1)), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Traced rotated(const Traced& x, const Traced& cosine, const Traced& sine, bool is_interleaved) {
  const Expr& half = cosine.dim(-1);
  require(x.context(), x.dim(3) - (half * 2), {"{} pairs do not fit in a head of size {}", half, x.dim(3)});
  const Traced real = slice(x, 3, 0, half, is_interleaved ? 2 : 1);
  const Traced imaginary = slice(x, 3, is_interleaved ? 1 : half, half, is_interleaved ? 2 : 1);
  const TracedList turned{(cosine * real) - (sine * imaginary), (sine * real) + (cosine * imaginary)};
  return concat({merge_axes(stack(turned, is_interleaved ? 4 : 3), 3, 2), slice(x, 3, half * 2, x.dim(3) - (half * 2))},
                3);
}

std::array<Traced, 4> attention_stages(const Traced& q, const Traced& k, const Traced& bias, double scale, double cap) {
  const Traced scores = matmul(widened(q), transposed(widened(k))) * scale;
  const Traced capped = cap > 0 ? tanh(scores / cap) * cap : scores;
  const Traced biased = bias ? capped + widened(bias) : capped;
  return {scores, capped, biased, softmax(biased, 3)};
}

Traced attend(const Traced& q, const Traced& k, const Traced& v, const Traced& bias, double scale) {
  return attend(q, k, v, bias, ir::Attention{scale});
}

Traced attend(const Traced& q, const Traced& k, const Traced& v, const Traced& bias, const ir::Attention& op) {
  const auto shaped = [&](const Expr& rows, const Expr& columns) { return Shape{q.dim(0), q.dim(1), rows, columns}; };
  std::vector operands{q.value(), assume_shape(k, shaped(k.dim(2), q.dim(3))).value(),
                       assume_shape(v, shaped(k.dim(2), v.dim(3))).value()};
  if (bias) operands.push_back(broadcast(bias, shaped(q.dim(2), k.dim(2))).value());
  return q.with(q.builder().add(op, std::move(operands)));
}

std::span<const Operator> attention_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Attention", import_attention},
      {"LinearAttention", import_linear_attention},
      {"RotaryEmbedding", import_rotary_embedding},
      {"ai.onnx.preview.FlexAttention", import_flex_attention},
      {"com.microsoft.LinearAttention", import_linear_attention},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
