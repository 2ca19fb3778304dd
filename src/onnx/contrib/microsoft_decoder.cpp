// ONNX Runtime's operators for language models: grouped-query attention, and the ways of encoding positions.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "onnx/contrib/microsoft.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

/// By the rows of two tables at [batch, steps] positions.
Traced rotated_at(const Traced& x, const Traced& positions, const Traced& cosines, const Traced& sines,
                  bool is_interleaved) {
  const Traced rows = checked(positions, with_rank(cosines, 2, "the cosines").dim(0));
  const auto at_rows = [&](const Traced& table) {
    return unsqueeze(take(cast(assume_shape(table, cosines.shape()), x.dtype()), 0, rows), 1);
  };
  return rotated(x, at_rows(cosines), at_rows(sines), is_interleaved);
}

/// `rotate` takes the input split into heads, and the two tables cut to the part that turns.
Results rotary_embedding(Node& node, const std::function<Traced(const Traced&, const Traced&, const Traced&)>& rotate) {
  // The positions already say where each sequence starts.
  node.disregard("is_packed_batching");
  if (const double scale = node.real("scale", 1); scale != 1 && scale != 0) {
    fail(ErrorCode::unsupported, "the attribute 'scale' must be 1");
  }
  const bool is_packed = node[0].rank() == 3;
  const std::int64_t turning = node.integer("rotary_embedding_dim", 0);
  std::int64_t heads = node.integer("num_heads", 0);
  if (is_packed && (heads <= 0 || turning <= 0))
    heads = known(node[0].dim(2) / (node[2].dim(1) * 2), "the number of heads");
  const Traced x = is_packed ? split_heads(node[0], heads) : with_rank(node[0], 4, "the input");
  const Expr half = (turning > 0 ? turning : x.dim(3)) / 2;
  const Traced y = rotate(x, slice(node[2], 1, 0, half), slice(node[3], 1, 0, half));
  return is_packed ? merge_heads(y) : y;
}

Results import_microsoft_rotary_embedding(Node& node) {
  return rotary_embedding(node, [&](const Traced& x, const Traced& cosines, const Traced& sines) {
    const Traced given = cast(node[1], DType::int64);
    const Traced positions =
        given.rank() == 2 ? given : unsqueeze(as_scalar(given) + iota(node.context(), x.dim(2)), 0);
    return rotated_at(x, positions, cosines, sines, node.flag("interleaved"));
  });
}

/// Each frequency follows one of three positions: time, row and column.
Results import_multimodal_rotary_embedding(Node& node) {
  return rotary_embedding(node, [&](const Traced& x, const Traced& cosines, const Traced& sines) {
    const Dims sections = node.integers("mrope_section", 3, 0);
    const Traced column = iota(node.context(), cosines.dim(1));
    const auto is_third = [&](int number) {
      return equal(apply(ScalarOp::rem, column, 3), number) & less(column, Expr(sections[number]) * 3);
    };
    const bool alternates = node.flag("mrope_layout");
    const Traced is_row = alternates ? is_third(1) : less_equal(sections[0], column);
    const Traced is_column = alternates ? is_third(2) : less_equal(Expr(sections[0]) + sections[1], column);
    const Traced positions = unsqueeze(checked(with_rank(node[1], 3, "the positions"), cosines.dim(0)), 3);
    const Traced rows =
        select(is_column, at(positions, 0, 2), select(is_row, at(positions, 0, 1), at(positions, 0, 0)));
    const auto at_rows = [&](const Traced& table) {
      return unsqueeze(gather(table, rows.shape(), {rows, Expr::index(2, rows.dim(2))}), 1);
    };
    return rotated(x, at_rows(cosines), at_rows(sines), node.flag("interleaved"));
  });
}

Results import_gemma_rotary_embedding(Node& node) {
  const auto wave = [&](ScalarOp op) { return unsqueeze(cast(apply(op, node[0]), node[1].dtype()), 1); };
  const auto turned = [&](int first) {
    return (node[first] * wave(ScalarOp::cos)) + (node[first + 1] * wave(ScalarOp::sin));
  };
  return {turned(1), turned(3)};
}

/// T5's: near distances have a bucket each, and far ones share buckets on a logarithmic scale.
Results import_relative_position_bias(Node& node) {
  // The table has the shape [buckets, heads], but lies by head.
  const Traced table = reshape(with_rank(node[0], 2, "the table"), {node[0].dim(1), node[0].dim(0)});
  const bool is_bidirectional = node.flag("is_bidirectional");
  const std::int64_t buckets = known(table.dim(1), "the number of buckets") / (is_bidirectional ? 2 : 1);
  const std::int64_t exact = buckets / 2;
  const Traced ahead = iota(node.context(), to_size(node[2])) - unsqueeze(iota(node.context(), to_size(node[1])), 1);
  const Traced distance = is_bidirectional ? abs(ahead) : maximum(-ahead, 0);
  const double span = std::log(static_cast<double>(node.positive("max_distance")) / static_cast<double>(exact));
  const Traced far = cast(log(cast(distance, DType::float32) / exact) / span * (buckets - exact), DType::int64) + exact;
  const Traced bucket = select(less(distance, exact), distance, minimum(far, buckets - 1));
  return unsqueeze(take(table, 1, is_bidirectional ? select(less(0, ahead), bucket + buckets, bucket) : bucket), 0);
}

Results import_gated_relative_position_bias(Node& node) {
  const Traced q = (node.optional(6) ? with_padding(node[0], node[6]) : node[0]) + node[1];
  const Traced linear = matmul(split_heads(q, node.positive("num_heads")), node[3]) + node[4];
  const Traced gates = sigmoid(sum(split_axis(linear, 3, {2, linear.dim(3) / 2}), {4}));
  return ((at(gates, 3, 0) * ((at(gates, 3, 1) * node[5]) - 1)) + 2) * node[2];
}

/// Q, K and V as [batch, heads, steps, size], with the norms that Q and K may have.
TracedList grouped_heads(Node& node) {
  const std::array counts{node.positive("num_heads"), node.positive("kv_num_heads")};
  TracedList heads;
  if (node.optional(1)) {
    const auto of_steps = [&](int position) {
      return assume_shape(node[position], {node[0].dim(0), node[0].dim(1), node[position].dim(-1)});
    };
    heads = {split_heads(node[0], counts[0]), split_heads(of_steps(1), counts[1]), split_heads(of_steps(2), counts[1])};
  } else {
    const Expr all = counts[0] + (Expr(counts[1]) * 2);
    heads = split_into(split_heads(node[0], all.constant()), 1, {counts[0], counts[1], counts[1]});
  }
  const double epsilon = node.real("qk_norm_epsilon", 1e-6);
  const std::array epsilons{node.real("q_norm_epsilon", epsilon), node.real("k_norm_epsilon", epsilon)};
  for (int i = 0; i < 2; ++i) {
    if (const Traced weight = node.optional(14 + i))
      heads[i] = normalized(heads[i], {3}, epsilons.at(i), false) * weight;
  }
  return heads;
}

/// A cache of `room` steps: each sequence's past up to its `start`, then the new steps, then zeros. What lay there
/// before might be NaN, which no mask would hide.
Traced updated_cache(const Traced& past, const Traced& fresh, const Traced& start, const Expr& room) {
  const Shape shape{fresh.dim(0), fresh.dim(1), room, fresh.dim(3)};
  const Traced step = along(iota(fresh.context(), room), 2, 4) - start;
  const Traced added = select(less(step, fresh.dim(2)), take_along(fresh, 2, broadcast(step, shape)), 0);
  if (!past) return added;
  return select(less(step, 0), assume_shape(pad(past, 2, 0, room - past.dim(2)), shape), added);
}

Results import_group_query_attention(Node& node) {
  ImportContext& context = node.context();
  node.choice("k_quant_type", {"NONE"});
  node.choice("v_quant_type", {"NONE"});
  // It describes only a quantised cache.
  node.disregard("kv_cache_bit_width");
  if (node.flag("sliding_window_cache"))
    fail(ErrorCode::unsupported, "the attribute 'sliding_window_cache' is not supported");

  TracedList heads = grouped_heads(node);
  Traced q = heads[0];
  const Expr batch = q.dim(0);
  const Expr steps = q.dim(2);
  const Expr total = to_size(node[6]);
  const Expr held = node.optional(3) ? with_rank(node[3], 4, "the past").dim(2) : 0;
  const Expr room = max(total, held);
  require(context, room - steps, {"the total length is {}, which is less than the {} new steps", total, steps});
  const auto by_sequence = [&](int position) { return reshape(cast(node[position], DType::int64), {batch, 1, 1, 1}); };
  const Traced end = checked(by_sequence(5), room) + 1;
  // A first prompt that is padded on the right ends before its steps do.
  const Traced start = checked(node.optional(16) ? end - by_sequence(16) : maximum(end - steps, 0), held + 1);
  const Traced query = start + along(iota(context, steps), 2, 4);

  const bool is_interleaved = node.flag("rotary_interleaved");
  const TracedList rotary{node.optional(7), node.optional(8), node.optional(9)};
  if (node.flag("do_rotary")) {
    const Traced positions =
        rotary[2] ? rotary[2]
                  : reshape(select(less(query, end), query, minimum(query, node[7].dim(0) - 1)), {batch, steps});
    for (Traced* x : {&q, &heads[1]}) *x = rotated_at(*x, positions, node[7], node[8], is_interleaved);
  }
  const Traced present_k = updated_cache(node.optional(3), heads[1], start, room);
  const Traced present_v = updated_cache(node.optional(4), heads[2], start, room);

  const Traced key = iota(context, room);
  Traced is_seen = less(key, end);
  if (node.flag("causal", true)) is_seen = is_seen & less_equal(key, query);
  if (const std::int64_t window = node.integer("local_window_size", -1); window > 0) {
    is_seen = is_seen & less(minimum(query, end - 1) - key, window);
  }
  const Traced given = node.optional(10);
  Traced bias = select(is_seen, given ? pad(with_rank(given, 4, "the bias"), 3, 0, room - given.dim(3)) : q.number(0),
                       -kInfinity);
  Traced k = for_each_head(present_k, q.dim(1));
  Traced v = for_each_head(present_v, q.dim(1));
  // Exporters write -1 for off. A sink is one more key, whose score is given and whose value is zero.
  const bool is_smooth = node.integer("smooth_softmax", 0) == 1;
  if (const Traced sink = node.optional(11); sink || is_smooth) {
    const auto rows = [&](const Traced& x, const Expr& keys) { return broadcast(x, {batch, q.dim(1), steps, keys}); };
    bias = concat({rows(bias, room), rows(sink ? along(sink, 1, 4) : q.number(0), 1)}, 3);
    k = pad(k, 2, 0, 1);
    v = pad(v, 2, 0, 1);
  }

  const double scale = attention_scale(node, q);
  const double cap = node.real("softcap", 0);
  const std::int64_t shown = node.integer("qk_output", 0);
  if (!node.wants_output(3)) {
    return {merge_heads(attend(q, k, v, bias, {.scale = scale, .cap = std::max(cap, 0.0)})), present_k, present_v};
  }
  const std::array<Traced, 4> stages = attention_stages(q, k, bias, scale, cap);
  const Traced scores = shown == 2 ? stages[3] : select(less(bias, -greatest_finite(q.dtype())), 0, stages[2]);
  return {merge_heads(matmul(cast(stages[3], q.dtype()), v)), present_k, present_v,
          cast(slice(scores, 3, 0, total), q.dtype())};
}

}  // namespace

std::span<const Operator> microsoft_decoder_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"com.microsoft.GatedRelativePositionBias", import_gated_relative_position_bias},
      {"com.microsoft.GemmaRotaryEmbedding", import_gemma_rotary_embedding},
      {"com.microsoft.GroupQueryAttention", import_group_query_attention},
      {"com.microsoft.MRotaryEmbedding", import_multimodal_rotary_embedding},
      {"com.microsoft.RelativePositionBias", import_relative_position_bias},
      {"com.microsoft.RotaryEmbedding", import_microsoft_rotary_embedding},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
