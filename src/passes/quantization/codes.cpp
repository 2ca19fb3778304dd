#include "passes/quantization/codes.h"

#include <algorithm>

#include "ir/reference/reference.h"
#include "passes/patterns.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr int kDeepestMoves = 8;

bool reads_within_source(const Value* value) {
  const auto* view = value->made_by<ir::View>();
  for (int axis = 0; view != nullptr && axis < value->operand(0)->rank(); ++axis) {
    const Expr& coordinate = view->read.coordinates[axis];
    const Expr room = value->operand(0)->shape[axis] - 1 - coordinate;
    if (!coordinate.is_non_negative() || !room.is_non_negative()) return false;
  }
  return true;
}

/// Padding takes the zero point as its code, and the scale of its neighbours.
std::optional<Coded> coded_view(ir::Builder& builder, ir::View view, const Coded& inner) {
  if (view.read.guards.empty()) {
    return Coded{builder.add(view, {inner.codes}), builder.add(view, {inner.scale}),
                 builder.add(view, {inner.zero_point})};
  }
  const std::optional<double> zero = common_number(inner.zero_point);
  if (!view.fill.is_zero() || !zero || convert(*zero, DType::float64, inner.codes->dtype).real() != *zero) {
    return std::nullopt;
  }
  const std::optional<double> common = common_number(inner.scale);
  Value* scale = common ? builder.full(inner.scale->dtype, view.shape, *common)
                        : builder.view(inner.scale, view.shape, {view.read.coordinates, {}});
  if (!reads_within_source(scale)) return std::nullopt;
  view.fill = *zero;
  return Coded{builder.add(view, {inner.codes}), scale, builder.full(inner.zero_point->dtype, view.shape, *zero)};
}

std::optional<Coded> coded_pool(ir::Builder& builder, const Value* pooled, const Coded& inner) {
  const auto& pool = *pooled->made_by<ir::WindowReduce>();
  const std::optional<double> scale = common_number(inner.scale);
  const std::optional<double> zero = common_number(inner.zero_point);
  if (!scale || *scale <= 0 || !zero || !is_integer(inner.codes->dtype) ||
      !has_no_empty_window(pool, inner.codes->shape)) {
    return std::nullopt;
  }
  const ir::Origins origins = builder.origins();
  builder.set_origins(pooled->node->origins);
  Value* codes = builder.add(pool, {inner.codes});
  builder.set_origins(origins);
  const DType dtype = inner.scale->dtype;
  return Coded{codes, builder.full(dtype, codes->shape, *scale), builder.full(dtype, codes->shape, *zero)};
}

Value* joined_parameter(ir::Builder& builder, std::vector<Value*> pieces, int axis) {
  Value* whole = builder.concat(std::move(pieces), axis);
  const std::optional<double> common = common_number(whole);
  return common ? builder.full(whole->dtype, whole->shape, *common) : whole;
}

std::optional<Coded> coded_within(ir::Builder& builder, Value* value, int depth) {
  if (is_op(value, ScalarOp::dequantize)) return Coded{value->operand(0), value->operand(1), value->operand(2)};
  const auto* view = value->made_by<ir::View>();
  const auto* concat = value->made_by<ir::Concat>();
  const auto* pool = value->made_by<ir::WindowReduce>();
  const bool keeps_values =
      is_op(value, ScalarOp::cast) && is_float(value->dtype) && is_float(value->operand(0)->dtype);
  const bool picks = pool != nullptr && pool->combine == ScalarOp::max;
  if (depth == 0 || (view == nullptr && concat == nullptr && !keeps_values && !picks)) return std::nullopt;

  std::vector<Value*> codes;
  std::vector<Value*> scales;
  std::vector<Value*> zero_points;
  for (Value* operand : value->node->operands) {
    const std::optional<Coded> inner = coded_within(builder, operand, depth - 1);
    if (!inner || keeps_values) return inner;
    if (view != nullptr) return coded_view(builder, *view, *inner);
    if (picks) return coded_pool(builder, value, *inner);
    if (!codes.empty() && codes[0]->dtype != inner->codes->dtype) return std::nullopt;
    codes.push_back(inner->codes);
    scales.push_back(inner->scale);
    zero_points.push_back(inner->zero_point);
  }
  return Coded{builder.concat(codes, concat->axis), joined_parameter(builder, scales, concat->axis),
               joined_parameter(builder, zero_points, concat->axis)};
}

}  // namespace

bool has_quantization(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) {
    const auto* elementwise = std::get_if<ir::Elementwise>(&node->op);
    return elementwise != nullptr && ir::is_quantization(elementwise->op);
  });
}

bool is_dequantized(const Value* value) {
  while (value->made_by<ir::View>() != nullptr || is_op(value, ScalarOp::cast)) value = value->operand(0);
  return is_op(value, ScalarOp::dequantize);
}

std::optional<Coded> match_coded(ir::Builder& builder, Value* value) {
  return coded_within(builder, value, kDeepestMoves);
}

std::optional<double> common_number(const Value* value) {
  if (const auto* constant = value->made_by<ir::Constant>()) {
    const Array& data = constant->data;
    for (std::int64_t i = 1; i < data.size(); ++i) {
      if (data.get(i).real() != data.get(0).real()) return std::nullopt;
    }
    return data.size() > 0 ? std::optional(data.get(0).real()) : std::nullopt;
  }
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr && value->made_by<ir::Concat>() == nullptr) return std::nullopt;
  const std::optional<double> number = common_number(value->operand(0));
  if (!number || (view != nullptr && !view->read.guards.empty() && *number != view->fill.real())) return std::nullopt;
  const auto agrees = [&](const Value* piece) { return common_number(piece) == number; };
  return std::ranges::all_of(std::span(value->node->operands).subspan(1), agrees) ? number : std::nullopt;
}

std::optional<Array> constant_values(const Value* value) {
  if (const auto* constant = value->made_by<ir::Constant>()) return constant->data;
  const auto* view = value->made_by<ir::View>();
  const bool is_fixed = view != nullptr ? std::ranges::none_of(view->read.coordinates, &Expr::uses_sizes) &&
                                              std::ranges::none_of(view->read.guards, &Expr::uses_sizes)
                                        : value->made_by<ir::Concat>() != nullptr;
  if (!is_fixed || !is_static(value->shape)) return std::nullopt;
  std::vector<Array> operands;
  for (const Value* operand : value->node->operands) {
    std::optional<Array> values = constant_values(operand);
    if (!values) return std::nullopt;
    operands.push_back(*std::move(values));
  }
  return ir::evaluate(*value->node, operands)[0];
}

Value* without_repeats(ir::Builder& builder, Value* value) {
  Shape shape(value->rank(), 1);
  if (const std::optional<double> number = common_number(value)) return builder.full(value->dtype, shape, *number);
  if (const auto* concat = value->made_by<ir::Concat>()) {
    std::vector<Value*> pieces;
    for (Value* piece : value->node->operands) {
      Shape own = pieces.emplace_back(without_repeats(builder, piece))->shape;
      own[concat->axis] = 1;
      shape = builder.broadcast_shapes(shape, own);
    }
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      shape[concat->axis] = value->operand(i)->shape[concat->axis];
      pieces[i] = builder.broadcast(pieces[i], shape);
    }
    return builder.concat(pieces, concat->axis);
  }
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr || !view->read.guards.empty()) return value;
  for (int axis = 0; axis < value->rank(); ++axis) {
    const auto varies = [&](const Expr& coordinate) { return coordinate.uses_index(axis); };
    if (std::ranges::any_of(view->read.coordinates, varies)) shape[axis] = value->shape[axis];
  }
  return builder.view(value->operand(0), shape, view->read);
}

}  // namespace tiercel::passes
