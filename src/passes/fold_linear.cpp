#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// A product with constant weights, plus a constant vector or null.
struct Layer {
  Value* product;
  Value* bias;

  [[nodiscard]] Value* input() const { return product->operand(0); }
  [[nodiscard]] Value* weights() const { return product->operand(1); }
};

/// Quantised weights would lose their codes.
bool has_float_weights(const Value* value) { return has_constant_weights(value) && !is_dequantized(value->operand(1)); }

/// Weights of a 16-bit model are left alone: folding would round them again.
std::optional<Layer> match_layer(Rewriter& rewriter, Value* value) {
  if (!rewriter.has_one_use(value) || is_16_bit_float(value->dtype)) return std::nullopt;
  if (has_float_weights(value)) return Layer{value, nullptr};
  if (!is_op(value, ScalarOp::add)) return std::nullopt;
  for (const int side : {0, 1}) {
    Value* product = value->operand(side);
    if (!has_float_weights(product) || !rewriter.has_one_use(product)) continue;
    if (Value* bias = per_channel_constant(rewriter.builder(), value->operand(1 - side))) return Layer{product, bias};
  }
  return std::nullopt;
}

Value* plus(ir::Builder& builder, Value* value, Value* bias) {
  if (value == nullptr || bias == nullptr) return value != nullptr ? value : bias;
  return builder.apply(ScalarOp::add, value, bias);
}

/// Scaled weights may later be stored in 16 bits, which extreme factors would not survive.
bool is_moderate(Value* factors) {
  const auto* constant = source_of(factors)->made_by<ir::Constant>();
  if (constant == nullptr) return false;
  const auto moderate = [](double factor) { return factor > 1e-2 && factor < 1e3; };
  double largest = 0;
  for (std::int64_t i = 0; i < constant->data.size(); ++i) {
    const double factor = std::abs(constant->data.get(i).real());
    if (!std::isfinite(factor)) return false;
    largest = std::max(largest, factor);
  }
  return moderate(largest);
}

Value* fold_arithmetic(Rewriter& rewriter, Value* value, ScalarOp op) {
  ir::Builder& builder = rewriter.builder();
  for (const int side : {0, 1}) {
    if (side == 1 && (op == ScalarOp::sub || op == ScalarOp::div)) break;
    const std::optional<Layer> layer = match_layer(rewriter, value->operand(side));
    Value* vector = layer ? per_channel_constant(builder, value->operand(1 - side)) : nullptr;
    if (!layer || vector == nullptr) continue;
    if (op == ScalarOp::add || op == ScalarOp::sub) {
      if (op == ScalarOp::sub) vector = builder.apply(ScalarOp::neg, vector);
      return plus(builder, layer->product, plus(builder, layer->bias, vector));
    }
    if (!is_moderate(vector)) continue;
    inherit_origins(builder, layer->product);
    Shape column(layer->weights()->rank(), 1);
    column[0] = vector->shape[0];
    Value* weights = builder.apply(op, layer->weights(), builder.reshape(vector, column));
    Value* product = builder.add(layer->product->node->op, {layer->input(), weights});
    return plus(builder, product, layer->bias != nullptr ? builder.apply(op, layer->bias, vector) : nullptr);
  }
  return nullptr;
}

/// A matrix product of one linear layer's result, or of several tensors side by side, takes such layers in where
/// that saves arithmetic.
Value* fold_earlier_layers(Rewriter& rewriter, Value* value) {
  ir::Builder& builder = rewriter.builder();
  Value* input = value->operand(0);
  const int last = input->rank() - 1;
  const auto* concat = input->made_by<ir::Concat>();
  const bool is_joined = concat != nullptr && concat->axis == last && rewriter.has_one_use(input);
  std::vector<Value*> pieces = is_joined ? input->node->operands : std::vector{input};
  std::vector<Value*> blocks;
  Value* bias = nullptr;
  bool changed = false;
  Expr start = 0;
  for (Value*& piece : pieces) {
    const Expr width = piece->shape.back();
    if (!width.is_constant()) return nullptr;
    Value* block = blocks.emplace_back(builder.slice(value->operand(1), 1, start, width));
    start = start + width;
    const std::optional<Layer> layer = match_layer(rewriter, piece);
    if (!layer || layer->product->made_by<ir::MatMul>() == nullptr) continue;
    const Expr inner = layer->input()->shape.back();
    if ((inner * block->shape[0] - (inner + block->shape[0]) * width).constant() >= 0) continue;
    inherit_origins(builder, layer->product);
    if (layer->bias != nullptr) {
      Value* row = builder.add(ir::MatMul{}, {builder.reshape(layer->bias, {1, width}), block});
      bias = plus(builder, bias, builder.reshape(row, {block->shape[0]}));
    }
    blocks.back() = builder.matmul(block, layer->weights());
    piece = layer->input();
    changed = true;
  }
  if (!changed) return nullptr;
  return plus(builder, builder.add(ir::MatMul{}, {builder.concat(pieces, last), builder.concat(blocks, 1)}), bias);
}

/// Takes `value op vector` apart, where only one node reads it. Else the vector is null.
std::pair<Value*, Value*> peel_vector(Rewriter& rewriter, Value* value, ScalarOp op) {
  for (int side = 0; side < 2 && is_op(value, op) && rewriter.has_one_use(value); ++side) {
    if (Value* vector = per_channel_constant(rewriter.builder(), value->operand(1 - side)))
      return {value->operand(side), vector};
  }
  return {value, nullptr};
}

Value* fold_norm_scale(Rewriter& rewriter, Value* value) {
  if (value->made_by<ir::MatMul>() == nullptr || !has_float_weights(value) || is_16_bit_float(value->dtype))
    return nullptr;
  ir::Builder& builder = rewriter.builder();
  Value* input = value->operand(0);
  const auto* view = input->made_by<ir::View>();
  Value* rows = source_of(input);
  if (view != nullptr && (!rewriter.has_one_use(input) || !ir::is_reshape(*view, rows->shape) || rows->rank() == 0 ||
                          rows->shape.back() != input->shape.back())) {
    return nullptr;
  }
  const auto [scaled, shift] = peel_vector(rewriter, rows, ScalarOp::add);
  const auto [normal, scale] = peel_vector(rewriter, scaled, ScalarOp::mul);
  if (normal->made_by<ir::Norm>() == nullptr || scale == nullptr || !is_moderate(scale)) return nullptr;
  Value* weights = value->operand(1);
  Value* product =
      builder.add(ir::MatMul{}, {builder.reshape(normal, input->shape), builder.apply(ScalarOp::mul, weights, scale)});
  if (shift == nullptr) return product;
  Value* bias = builder.add(ir::MatMul{}, {builder.reshape(shift, {1, shift->shape[0]}), weights});
  return plus(builder, product, builder.reshape(bias, {weights->shape[0]}));
}

}  // namespace

ir::Graph fold_norm_scales(const ir::Graph& graph) { return fold_linear(rewrite(graph, fold_norm_scale)); }

ir::Graph fold_linear(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    for (const ScalarOp op : {ScalarOp::add, ScalarOp::sub, ScalarOp::mul, ScalarOp::div}) {
      if (is_op(value, op)) return fold_arithmetic(rewriter, value, op);
    }
    const bool is_linear = value->made_by<ir::MatMul>() != nullptr && has_float_weights(value);
    return is_linear ? fold_earlier_layers(rewriter, value) : nullptr;
  });
}

}  // namespace tiercel::passes
