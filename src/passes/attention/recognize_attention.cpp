#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// A product, and what an Attention would do to it. The bias may be null.
struct Scores {
  Value* product;
  ir::Attention op{1};
  Value* bias = nullptr;
};

/// Steps over a reshape that regroups the batch and leaves each matrix as it is.
Value* skip_regrouping(Value* value) {
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr) return value;
  Value* source = value->operand(0);
  const bool keeps_matrices = value->rank() >= 2 && source->rank() >= 2 &&
                              std::equal(value->shape.end() - 2, value->shape.end(), source->shape.end() - 2);
  return keeps_matrices && ir::is_reshape(*view, source->shape) ? source : value;
}

/// Exporters of 16-bit models take the softmax in float32, as Attention does.
Value* skip_float_cast(Value* value) {
  const bool skips = is_op(value, ScalarOp::cast) && is_float(value->operand(0)->dtype);
  return skips ? value->operand(0) : value;
}

void add_bias(ir::Builder& builder, Scores& scores, Value* bias) {
  scores.bias = scores.bias != nullptr ? builder.apply(ScalarOp::add, scores.bias, bias) : bias;
}

bool multiply(ir::Builder& builder, Scores& scores, double factor) {
  if (scores.op.hidden_score && factor < 0) return false;
  scores.op.scale *= factor;
  scores.op.cap *= factor;
  if (scores.op.hidden_score) *scores.op.hidden_score *= factor;
  if (scores.bias != nullptr) scores.bias = builder.apply(ScalarOp::mul, scores.bias, factor);
  return true;
}

/// A finite score so low that adding any real one leaves it as it is.
bool absorbs_scores(double fill) { return fill < -1e30; }

bool is_finite_constant(Value* value) {
  const auto* view = value->made_by<ir::View>();
  const auto* constant = source_of(value)->made_by<ir::Constant>();
  if (constant == nullptr || (view != nullptr && !std::isfinite(view->fill.real()))) return false;
  const auto is_finite = [&](std::int64_t i) { return std::isfinite(constant->data.get(i).real()); };
  return std::ranges::all_of(std::views::iota(std::int64_t{0}, constant->data.size()), is_finite);
}

/// Puts `fill` in the place of the scores where `condition` equals `hides`.
bool mask(ir::Builder& builder, Scores& scores, Value* condition, bool hides, double fill) {
  const DType dtype = scores.product->dtype;
  const bool is_added = std::isfinite(fill) && absorbs_scores(fill);
  // A bias's own -inf must not be taken for the mask's.
  const bool bias_can_stay = scores.op.hidden_score
                                 ? scores.op.hidden_score == fill
                                 : scores.bias == nullptr || fill == kMasked || is_finite_constant(scores.bias);
  if (!is_added && !bias_can_stay) return false;
  if (!is_added) scores.op.hidden_score = fill;
  Value* seen = scores.bias != nullptr ? scores.bias : builder.scalar(dtype, 0.0);
  Value* hidden = builder.scalar(dtype, is_added ? fill : kMasked);
  scores.bias =
      builder.select(builder.reshape(condition, scores.product->shape), hides ? hidden : seen, hides ? seen : hidden);
  return true;
}

std::optional<Scores> match_scores(Rewriter& rewriter, Value* value, int depth) {
  if (depth == 0 || !rewriter.has_one_use(value)) return std::nullopt;
  ir::Builder& builder = rewriter.builder();
  const auto inside = [&](Value* inner) { return match_scores(rewriter, inner, depth - 1); };
  if (value->made_by<ir::MatMul>() != nullptr) return Scores{value};
  if (Value* inner = skip_float_cast(skip_regrouping(value)); inner != value) return inside(inner);
  if (const WithNumber scaled = peel_scale(value); scaled.value != value) {
    auto scores = inside(scaled.value);
    return scores && multiply(builder, *scores, scaled.number) ? scores : std::nullopt;
  }
  if (is_op(value, ScalarOp::tanh)) {
    auto scores = inside(value->operand(0));
    if (!scores || scores->bias != nullptr || scores->op.cap != 0) return std::nullopt;
    scores->op.cap = 1;
    return scores;
  }
  const bool selects = is_op(value, ScalarOp::select);
  if (!selects && !is_op(value, ScalarOp::add)) return std::nullopt;
  const int first = selects ? 1 : 0;
  for (const int side : {0, 1}) {
    Value* other = value->operand(first + 1 - side);
    const std::optional<double> fill = number_in(other);
    auto scores = selects && !fill ? std::nullopt : inside(value->operand(first + side));
    if (!scores || value->dtype != scores->product->dtype) continue;
    if (selects) return mask(builder, *scores, value->operand(0), side == 1, fill.value_or(0)) ? scores : std::nullopt;
    if (scores->op.hidden_score.value_or(kMasked) != kMasked) return std::nullopt;
    add_bias(builder, *scores, builder.reshape(other, scores->product->shape));
    return scores;
  }
  return std::nullopt;
}

/// Matches `isnan(weights) ? 0 : weights`, which PyTorch puts after a masked softmax, and gives the weights.
Value* match_nan_guard(const Value* value) {
  const bool guards = is_op(value, ScalarOp::select) && is_op(value->operand(0), ScalarOp::is_nan) &&
                      value->operand(0)->operand(0) == value->operand(2) && number_in(value->operand(1)) == 0.0;
  return guards ? value->operand(2) : nullptr;
}

/// Takes a scale off Q or K, on either side of a view.
WithNumber unscale(ir::Builder& builder, Value* value) {
  const WithNumber outer = peel_scale(value);
  const auto* view = outer.value->made_by<ir::View>();
  if (view == nullptr || !view->fill.is_zero()) return outer;
  const WithNumber inner = peel_scale(outer.value->operand(0));
  return {builder.add(*view, {inner.value}), outer.number * inner.number};
}

Value* match_attention(Rewriter& rewriter, Value* value) {
  constexpr int kLongestChain = 12;
  const auto unwrapped = [](Value* x) { return skip_regrouping(skip_float_cast(skip_regrouping(x))); };
  Value* used = unwrapped(value->operand(0));
  Value* guarded = match_nan_guard(used);
  Value* weights = guarded != nullptr ? unwrapped(guarded) : used;
  const auto* softmax = weights->made_by<ir::Softmax>();
  if (softmax == nullptr || softmax->log || softmax->axis != weights->rank() - 1) return nullptr;
  if (!rewriter.has_one_use(used)) return nullptr;
  const std::optional<Scores> scores = match_scores(rewriter, weights->operand(0), kLongestChain);
  if (!scores || scores->product->dtype != value->dtype || scores->product->rank() < 2) return nullptr;

  ir::Builder& builder = rewriter.builder();
  inherit_origins(builder, weights);
  inherit_origins(builder, scores->product);
  const Shape& shape = scores->product->shape;
  // K or V with a shorter batch is shared by the trailing batch axes, which its MatMul counted as rows.
  const auto fit_batch = [&](Value* matrices, const Shape& user) {
    Shape padded = matrices->shape;
    padded.insert(padded.end() - 2, user.size() - padded.size(), 1);
    Shape full(user.begin(), user.end() - 2);
    full.insert(full.end(), padded.end() - 2, padded.end());
    Shape regrouped(shape.begin(), shape.end() - 2);
    regrouped.insert(regrouped.end(), padded.end() - 2, padded.end());
    return builder.reshape(builder.broadcast(builder.reshape(matrices, padded), full), regrouped);
  };
  const WithNumber queries = unscale(builder, scores->product->operand(0));
  const WithNumber keys = unscale(builder, scores->product->operand(1));
  Value* values = fit_batch(value->operand(1), value->shape);
  std::vector operands{queries.value, fit_batch(keys.value, shape),
                       builder.move_axis(values, values->rank() - 2, values->rank() - 1)};
  if (scores->bias != nullptr) operands.push_back(scores->bias);
  ir::Attention attention = scores->op;
  attention.scale *= queries.number * keys.number;
  if (guarded != nullptr) attention.zeroes = ir::Attention::Zeroes::nan_rows;
  return builder.reshape(builder.add(attention, std::move(operands)), value->shape);
}

}  // namespace

ir::Graph recognize_attention(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) {
    return value->made_by<ir::MatMul>() != nullptr ? match_attention(rewriter, value) : nullptr;
  });
}

}  // namespace tiercel::passes
