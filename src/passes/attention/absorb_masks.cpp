#include <algorithm>
#include <limits>
#include <map>

#include "passes/attention/half_plane.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr double kNever = -std::numeric_limits<double>::infinity();

/// How far beyond its own position a query sees, and what remains of the bias, which may be null.
struct Causal {
  Expr offset;
  Value* rest;
};

std::optional<Expr> causal_offset(const HalfPlane& plane, const Shape& shape) {
  const std::vector<Expr> at = indices_of(shape);
  const Expr offset = plane.boundary + at.back() - at[at.size() - 2];
  return offset.uses_indices() ? std::nullopt : std::optional(offset);
}

/// Of a condition that holds for the keys that are seen.
std::optional<Causal> split_condition(Value* condition) {
  if (const auto plane = as_half_plane(condition); plane && !plane->inside.is_zero() && plane->outside.is_zero()) {
    if (const auto offset = causal_offset(*plane, condition->shape)) return Causal{*offset, nullptr};
  }
  if (!is_op(condition, ScalarOp::bit_and)) return std::nullopt;
  for (const int side : {0, 1}) {
    const auto causal = split_condition(condition->operand(side));
    if (causal && causal->rest == nullptr) return Causal{causal->offset, condition->operand(1 - side)};
  }
  return std::nullopt;
}

/// The operands of an elementwise node, each behind the view that follows the node, if any.
std::vector<Value*> operands_through_view(ir::Builder& builder, Value* value) {
  const auto* view = value->made_by<ir::View>();
  if (view != nullptr && !view->read.guards.empty()) return {};
  std::vector<Value*> operands = source_of(value)->node->operands;
  for (Value*& operand : operands) {
    if (view != nullptr) operand = builder.add(*view, {operand});
  }
  return operands;
}

/// With no other bias, and a key for every query, a score this low gets no weight just as -inf does.
constexpr double kLowEnough = -65000;

std::optional<Causal> split_bias(ir::Builder& builder, const ir::Attention& op, Value* bias, bool is_whole = true) {
  if (const auto plane = as_half_plane(bias); plane && plane->inside.real() == 0) {
    const std::optional<Expr> offset = causal_offset(*plane, bias->shape);
    const double fill = plane->outside.real() == kNever ? op.hidden_score.value_or(kNever) : plane->outside.real();
    if (offset && (fill == kNever || (is_whole && fill < kLowEnough && offset->is_non_negative())))
      return Causal{*offset, nullptr};
  }
  const bool selects = is_op(source_of(bias), ScalarOp::select);
  if (op.hidden_score.value_or(kNever) != kNever || (!selects && !is_op(source_of(bias), ScalarOp::add)))
    return std::nullopt;
  const std::vector<Value*> operands = operands_through_view(builder, bias);
  if (operands.empty()) return std::nullopt;
  if (selects) {
    const auto causal = number_in(operands[2]) == kNever ? split_condition(operands[0]) : std::nullopt;
    if (!causal) return std::nullopt;
    return Causal{causal->offset,
                  causal->rest != nullptr ? builder.select(causal->rest, operands[1], operands[2]) : operands[1]};
  }
  for (const int side : {0, 1}) {
    const auto causal = is_whole ? split_bias(builder, op, operands[side], false) : std::nullopt;
    if (causal && causal->rest == nullptr) return Causal{causal->offset, operands[1 - side]};
  }
  return std::nullopt;
}

/// Computes elementwise nodes only along the axes on which they vary, and broadcasts their results.
class RepeatRemover {
 public:
  explicit RepeatRemover(ir::Builder& builder) : builder_(&builder) {}

  Value* without_repeats(Value* value, int depth = kDeepestChain) {
    Value*& known = done_[value];
    if (known == nullptr) known = depth > 0 ? rebuilt(value, depth) : value;
    return known;
  }

 private:
  static constexpr int kDeepestChain = 12;

  static bool varies_along(const Value* value, int axis) {
    const auto* view = value->made_by<ir::View>();
    const auto uses = [&](const Expr& expr) { return expr.uses_index(axis); };
    return view == nullptr || std::ranges::any_of(view->read.coordinates, uses) ||
           std::ranges::any_of(view->read.guards, uses);
  }

  Value* rebuilt(Value* value, int depth) {
    if (const auto* view = value->made_by<ir::View>())
      return builder_->add(*view, {without_repeats(value->operand(0), depth - 1)});
    const auto* elementwise = value->made_by<ir::Elementwise>();
    if (elementwise == nullptr || ir::is_check(elementwise->op)) return value;
    std::vector<Value*> operands = value->node->operands;
    for (Value*& operand : operands) operand = without_repeats(operand, depth - 1);
    Shape shape = value->shape;
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (std::ranges::none_of(operands, [&](const Value* operand) { return varies_along(operand, axis); }))
        shape[axis] = 1;
    }
    for (Value*& operand : operands) {
      const auto* view = operand->made_by<ir::View>();
      if (shape != value->shape) operand = builder_->view(operand->operand(0), shape, view->read, view->fill);
    }
    return builder_->broadcast(builder_->add(*elementwise, std::move(operands)), value->shape);
  }

  ir::Builder* builder_;
  std::map<const Value*, Value*> done_;
};

}  // namespace

ir::Graph absorb_masks(const ir::Graph& graph, const TakesAttention& takes) {
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    const auto* original = value->made_by<ir::Attention>();
    std::vector<Value*> operands = value->node->operands;
    if (original == nullptr || operands.size() < 4) return nullptr;
    ir::Builder& builder = rewriter.builder();
    ir::Attention op = *original;
    if (const auto causal = op.causal ? std::nullopt : split_bias(builder, op, operands[3])) {
      op.causal = causal->offset;
      if (takes(op, *value->node)) {
        operands[3] = causal->rest;
      } else {
        op = *original;
      }
    }
    if (operands[3] == nullptr || number_in(operands[3]) == 0.0) {
      operands.pop_back();
      op.hidden_score.reset();
    } else {
      operands[3] = RepeatRemover(builder).without_repeats(operands[3]);
    }
    return builder.add(op, std::move(operands));
  });
}

}  // namespace tiercel::passes
