// An operand is widened where it is made, if that is a layer or a concatenation, so that it needs no copy. What the new
// channels hold is finite, and meets zeros in the weights.
#include <algorithm>
#include <array>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr std::int64_t kAlignment = 8;
constexpr std::int64_t kCodeAlignment = 16;

bool is_odd(const Expr& channels, std::int64_t alignment) {
  return channels.is_constant() && !channels.is_multiple_of(alignment);
}

Value* padded(ir::Builder& builder, Value* x, std::int64_t alignment, int axis) {
  const Expr& size = x->shape[axis];
  return is_odd(size, alignment) ? builder.pad(x, axis, 0, ceil_div(size, alignment) * alignment - size) : x;
}
Value* padded(ir::Builder& builder, Value* x, std::int64_t alignment) {
  return padded(builder, x, alignment, x->rank() - 1);
}

bool is_layer(const Value* value) {
  return has_constant_weights(value) || (ir::is_product_of_codes(value) && is_constant(value->operand(1)) &&
                                         (value->made_by<ir::Conv>() != nullptr || value->operand(1)->rank() == 2));
}

bool stays_finite(const Value* value) {
  using enum ScalarOp;
  constexpr std::array kOps{add, sub, mul, min, max, neg, abs, sigmoid, tanh, gelu, erf, softplus, round_cast};
  if (is_op(value, cast) && (is_code(value->operand(0)->dtype) || ir::is_product_of_codes(value->operand(0)))) {
    return value->dtype == DType::float32;
  }
  return std::ranges::any_of(kOps, [&](ScalarOp op) { return is_op(value, op); });
}

class Widener {
 public:
  Widener(Rewriter& rewriter, std::int64_t alignment)
      : rewriter_(&rewriter), builder_(&rewriter.builder()), alignment_(alignment) {}

  /// A tensor whose first channels are those of `x`.
  Value* widened(Value* x, int depth = kDeepestChain) {
    if (!is_odd(x->shape.back(), alignment_)) return x;
    if (const auto number = number_in(x); number && std::isfinite(*number)) {
      return builder_->full(x->dtype, padded(*builder_, x, alignment_)->shape, *number);
    }
    if (depth == 0 || is_constant(x)) return padded(*builder_, x, alignment_);
    const auto* conv = x->made_by<ir::Conv>();
    std::vector<Value*> operands = x->node->operands;
    if (is_layer(x) && (conv == nullptr || conv->groups == 1) && is_private(x)) {
      operands[1] = padded(*builder_, operands[1], alignment_, 0);
    } else if (stays_finite(x) && is_private(x)) {
      for (Value*& operand : operands) operand = widened(operand, depth - 1);
    } else {
      return padded(*builder_, x, alignment_);
    }
    const ir::Origins origins = builder_->origins();
    builder_->set_origins(x->node->origins);
    Value* result = builder_->add(x->node->op, std::move(operands));
    builder_->set_origins(origins);
    return result;
  }

  /// The tensors that lie side by side in `x`.
  void add_pieces(Value* x, std::vector<Value*>& pieces) {
    const auto* concat = x->made_by<ir::Concat>();
    if (concat != nullptr && concat->axis == x->rank() - 1 && is_odd(x->shape.back(), alignment_)) {
      for (Value* piece : x->node->operands) add_pieces(piece, pieces);
    } else {
      pieces.push_back(x);
    }
  }

 private:
  static constexpr int kDeepestChain = 8;

  [[nodiscard]] bool is_private(const Value* x) const { return rewriter_->has_one_use(x); }

  Rewriter* rewriter_;
  ir::Builder* builder_;
  std::int64_t alignment_;
};

Value* align_layer(Rewriter& rewriter, Value* value) {
  ir::Builder& builder = rewriter.builder();
  const auto* conv = value->made_by<ir::Conv>();
  const Expr& depth = value->operand(0)->shape.back();
  const bool has_codes = ir::is_product_of_codes(value);
  const std::int64_t alignment = has_codes ? kCodeAlignment : kAlignment;
  const std::int64_t least_depth = has_codes ? kAlignment : 2 * kAlignment;
  // A stem's few channels are better gathered than mostly padding.
  if (!is_odd(depth, alignment) || depth.constant() < least_depth || (conv != nullptr && conv->groups != 1))
    return nullptr;
  Widener widener(rewriter, alignment);
  std::vector<Value*> pieces;
  widener.add_pieces(value->operand(0), pieces);
  const auto odd_pieces =
      std::ranges::count_if(pieces, [&](const Value* piece) { return is_odd(piece->shape.back(), alignment); });
  const auto has_fixed_width = [](const Value* piece) { return piece->shape.back().is_constant(); };
  if (4 * alignment * (odd_pieces - 1) > depth.constant() || !std::ranges::all_of(pieces, has_fixed_width)) {
    pieces = {value->operand(0)};
  }

  Value* weights = value->operand(1);
  std::vector<Value*> blocks;
  Expr start = 0;
  for (Value*& piece : pieces) {
    blocks.push_back(
        padded(builder, builder.slice(weights, weights->rank() - 1, start, piece->shape.back()), alignment));
    start = start + piece->shape.back();
    piece = widener.widened(piece);
  }
  return builder.add(value->node->op,
                     {builder.concat(pieces, value->rank() - 1), builder.concat(blocks, weights->rank() - 1)});
}

Value* align_heads(ir::Builder& builder, Value* value) {
  std::vector<Value*> operands = value->node->operands;
  for (Value*& operand : std::span(operands).first(3)) operand = padded(builder, operand, kAlignment);
  return builder.slice(builder.add(value->node->op, std::move(operands)), value->rank() - 1, 0, value->shape.back());
}

/// A layer stores an odd number of channels one at a time, which takes longer than computing them.
Value* align_source(Rewriter& rewriter, Value* value) {
  Value* source = value->operand(0);
  if (source->rank() < 2 || !is_odd(source->shape.back(), kAlignment) ||
      source->shape.back().constant() < 2 * kAlignment)
    return nullptr;
  const Value* layer = source;
  while (stays_finite(layer)) layer = layer->operand(0);
  if (!is_layer(layer)) return nullptr;
  ir::Builder& builder = rewriter.builder();
  std::vector<Value*> operands = value->node->operands;
  operands[0] =
      builder.slice(Widener(rewriter, kAlignment).widened(source), source->rank() - 1, 0, source->shape.back());
  return builder.add(value->node->op, std::move(operands));
}

}  // namespace

ir::Graph align_channels(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (value->made_by<ir::Attention>() != nullptr) return align_heads(rewriter.builder(), value);
    if (value->made_by<ir::Softmax>() != nullptr || value->made_by<ir::ArgReduce>() != nullptr ||
        value->made_by<ir::Resample>() != nullptr) {
      return align_source(rewriter, value);
    }
    return is_layer(value) && value->dtype != DType::float64 ? align_layer(rewriter, value) : nullptr;
  });
}

}  // namespace tiercel::passes
