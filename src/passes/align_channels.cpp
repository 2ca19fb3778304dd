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

bool is_odd(const Expr& channels) { return channels.is_constant() && !channels.is_multiple_of(kAlignment); }

Value* padded(ir::Builder& builder, Value* x, int axis) {
  const Expr& size = x->shape[axis];
  return is_odd(size) ? builder.pad(x, axis, 0, ceil_div(size, kAlignment) * kAlignment - size) : x;
}
Value* padded(ir::Builder& builder, Value* x) { return padded(builder, x, x->rank() - 1); }

bool stays_finite(const Value* value) {
  using enum ScalarOp;
  constexpr std::array kOps{add, sub, mul, min, max, neg, abs, sigmoid, tanh, gelu, erf, softplus};
  return std::ranges::any_of(kOps, [&](ScalarOp op) { return is_op(value, op); });
}

class Widener {
 public:
  explicit Widener(Rewriter& rewriter) : rewriter_(&rewriter), builder_(&rewriter.builder()) {}

  /// A tensor whose first channels are those of `x`.
  Value* widened(Value* x, int depth = kDeepestChain) {
    if (!is_odd(x->shape.back())) return x;
    if (const auto number = number_in(x); number && std::isfinite(*number)) {
      return builder_->full(x->dtype, padded(*builder_, x)->shape, *number);
    }
    if (depth == 0 || is_constant(x)) return padded(*builder_, x);
    const auto* conv = x->made_by<ir::Conv>();
    std::vector<Value*> operands = x->node->operands;
    if (has_constant_weights(x) && (conv == nullptr || conv->groups == 1) && is_private(x)) {
      operands[1] = padded(*builder_, operands[1], 0);
    } else if (stays_finite(x) && is_private(x)) {
      for (Value*& operand : operands) operand = widened(operand, depth - 1);
    } else {
      return padded(*builder_, x);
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
    if (concat != nullptr && concat->axis == x->rank() - 1 && is_odd(x->shape.back())) {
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
};

Value* align_layer(Rewriter& rewriter, Value* value) {
  ir::Builder& builder = rewriter.builder();
  const auto* conv = value->made_by<ir::Conv>();
  const Expr& depth = value->operand(0)->shape.back();
  // A stem's few channels are better gathered than mostly padding.
  if (!is_odd(depth) || depth.constant() < 2 * kAlignment || (conv != nullptr && conv->groups != 1)) return nullptr;
  Widener widener(rewriter);
  std::vector<Value*> pieces;
  widener.add_pieces(value->operand(0), pieces);
  const auto odd_pieces = std::ranges::count_if(pieces, [](const Value* piece) { return is_odd(piece->shape.back()); });
  const auto has_fixed_width = [](const Value* piece) { return piece->shape.back().is_constant(); };
  if (4 * kAlignment * (odd_pieces - 1) > depth.constant() || !std::ranges::all_of(pieces, has_fixed_width)) {
    pieces = {value->operand(0)};
  }

  Value* weights = value->operand(1);
  std::vector<Value*> blocks;
  Expr start = 0;
  for (Value*& piece : pieces) {
    blocks.push_back(padded(builder, builder.slice(weights, weights->rank() - 1, start, piece->shape.back())));
    start = start + piece->shape.back();
    piece = widener.widened(piece);
  }
  return builder.add(value->node->op,
                     {builder.concat(pieces, value->rank() - 1), builder.concat(blocks, weights->rank() - 1)});
}

Value* align_heads(ir::Builder& builder, Value* value) {
  std::vector<Value*> operands = value->node->operands;
  for (Value*& operand : std::span(operands).first(3)) operand = padded(builder, operand);
  return builder.slice(builder.add(value->node->op, std::move(operands)), value->rank() - 1, 0, value->shape.back());
}

}  // namespace

ir::Graph align_channels(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (value->made_by<ir::Attention>() != nullptr) return align_heads(rewriter.builder(), value);
    return has_constant_weights(value) && value->dtype != DType::float64 ? align_layer(rewriter, value) : nullptr;
  });
}

}  // namespace tiercel::passes
