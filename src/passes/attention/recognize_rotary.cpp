#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// Matches `stack(-x[1::2], x[0::2])` along a new last axis, and gives `x` as pairs.
Value* match_pairs(ir::Builder& builder, const Value* stacked) {
  Value* negated = source_of(stacked->operand(0));
  if (!is_op(negated, ScalarOp::neg)) return nullptr;
  const auto* regrouping = stacked->operand(0)->made_by<ir::View>();
  const Value* odd = regrouping != nullptr ? builder.add(*regrouping, {negated->operand(0)}) : negated->operand(0);
  const Value* even = stacked->operand(1);
  const auto* odds = odd->made_by<ir::View>();
  const auto* evens = even->made_by<ir::View>();
  if (odds == nullptr || evens == nullptr || odd->operand(0) != even->operand(0) || !evens->inverse ||
      !odds->read.guards.empty() || !evens->read.guards.empty()) {
    return nullptr;
  }
  Value* source = even->operand(0);
  const int last = source->rank() - 1;
  if (last < 0 || !source->shape.back().is_multiple_of(2) || !evens->read.coordinates.back().is_multiple_of(2))
    return nullptr;
  ir::IndexMap next = evens->read;
  next.coordinates.back() = next.coordinates.back() + 1;
  if (next != odds->read) return nullptr;

  // Each element of the source lands beside the even one of its pair.
  ir::View view{stacked->shape, evens->read, std::nullopt, {}};
  view.read.coordinates.back() = view.read.coordinates.back() + Expr::index(stacked->rank() - 1, 2);
  ir::IndexMap to_even = ir::IndexMap::identity(source->shape);
  const Expr column = to_even.coordinates.back();
  to_even.coordinates.back() = column / 2 * 2;
  ir::IndexMap inverse = evens->inverse->after(to_even);
  inverse.coordinates.back() = column % 2;
  view.inverse = std::move(inverse);
  inherit_origins(builder, negated);
  return builder.add(std::move(view), {source});
}

}  // namespace

ir::Graph recognize_rotary(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    const auto* concat = value->made_by<ir::Concat>();
    if (concat == nullptr || concat->axis != value->rank() - 1 || value->node->operands.size() != 2 ||
        value->shape.back() != 2 || value->operand(0)->shape.back() != 1 || !is_float(value->dtype)) {
      return nullptr;
    }
    ir::Builder& builder = rewriter.builder();
    Value* pairs = match_pairs(builder, value);
    if (pairs == nullptr) return nullptr;
    const ir::IndexMap at_second{{}, {Expr::index(value->rank() - 1, 2) - 1}};
    Value* signs = builder.view(builder.scalar(value->dtype, 1.0), value->shape, at_second, -1.0);
    return builder.apply(ScalarOp::mul, builder.slice(pairs, concat->axis, 1, 2, -1), signs);
  });
}

}  // namespace tiercel::passes
