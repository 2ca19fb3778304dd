#include "passes/patterns.h"

#include <algorithm>
#include <cmath>

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

bool is_constant(const Value* value, int depth) {
  if (value->made_by<ir::Constant>() != nullptr) return true;
  const auto& operands = value->node->operands;
  return depth > 0 && !operands.empty() && is_static(value->shape) &&
         std::ranges::all_of(operands, [&](const Value* operand) { return is_constant(operand, depth - 1); });
}

}  // namespace

bool is_op(const Value* value, ScalarOp op) {
  const auto* elementwise = value->made_by<ir::Elementwise>();
  return elementwise != nullptr && elementwise->op == op;
}

std::optional<double> number_in(const Value* value) {
  const std::optional<Scalar> uniform = is_float(value->dtype) ? ir::uniform_value(value) : std::nullopt;
  return uniform ? std::optional(uniform->real()) : std::nullopt;
}

bool is_close(double a, double b) { return std::abs(a - b) <= 2e-4 * std::abs(b); }

std::optional<WithNumber> match_offset(const Value* value) {
  if (!is_op(value, ScalarOp::add)) return std::nullopt;
  for (const int side : {0, 1}) {
    if (const auto number = number_in(value->operand(side))) return WithNumber{value->operand(1 - side), *number};
  }
  return std::nullopt;
}

WithNumber peel_scale(Value* value) {
  WithNumber result{value, 1};
  while (is_op(result.value, ScalarOp::mul) || is_op(result.value, ScalarOp::div)) {
    const bool divides = is_op(result.value, ScalarOp::div);
    const int side = divides || number_in(result.value->operand(1)) ? 1 : 0;
    const std::optional<double> number = number_in(result.value->operand(side));
    if (!number || !std::isnormal(*number)) break;
    result = {result.value->operand(1 - side), divides ? result.number / *number : result.number * *number};
  }
  return result;
}

Value* source_of(Value* value) { return value->made_by<ir::View>() != nullptr ? value->operand(0) : value; }

bool is_constant(const Value* value) {
  // Passes stack a few nodes on a constant before it is folded again.
  constexpr int kDeepest = 12;
  return is_constant(value, kDeepest);
}

Value* per_channel_constant(ir::Builder& builder, Value* value) {
  if (value->rank() == 0 || !value->shape.back().is_constant() || product(value->shape) == 0) return nullptr;
  const int last = value->rank() - 1;
  const auto* view = value->made_by<ir::View>();
  if (!is_constant(source_of(value)) || (view != nullptr && !view->read.guards.empty())) return nullptr;
  const std::vector<Expr> coordinates = view != nullptr ? view->read.coordinates : indices_of(value->shape);
  for (const Expr& coordinate : coordinates) {
    if (coordinate.uses_sizes()) return nullptr;
    for (int axis = 0; axis < last; ++axis) {
      if (coordinate.uses_index(axis)) return nullptr;
    }
  }
  std::vector<Expr> first_row(last, 0);
  first_row.push_back(Expr::index(0, value->shape.back()));
  return builder.view(value, {value->shape.back()}, {first_row, {}});
}

bool has_constant_weights(const Value* value) {
  const bool is_linear = value->made_by<ir::MatMul>() != nullptr && value->operand(1)->rank() == 2;
  return (is_linear || value->made_by<ir::Conv>() != nullptr) && is_float(value->operand(1)->dtype) &&
         is_constant(value->operand(1));
}

bool has_no_empty_window(const ir::WindowReduce& pool, const Shape& input) {
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const ir::Window& window = pool.windows[axis];
    if (window.dilation != 1 || !(window.size - 1 - window.pad).is_non_negative() ||
        !(input[axis] - 1 + window.pad - (window.output - 1) * window.stride).is_non_negative()) {
      return false;
    }
  }
  return true;
}

void inherit_origins(ir::Builder& builder, const Value* value) {
  ir::Origins origins = value->node->origins;
  ir::merge_origins(origins, builder.origins());
  builder.set_origins(std::move(origins));
}

}  // namespace tiercel::passes
