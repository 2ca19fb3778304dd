#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {

using ir::ScalarOp;
using ir::Value;

ir::Graph merge_roundings(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (!is_op(value, ScalarOp::round_cast) || !is_integer(value->dtype)) return nullptr;
    const Value* clamp = value->operand(0);
    if (!is_op(clamp, ScalarOp::max) && !is_op(clamp, ScalarOp::min)) return nullptr;
    const std::optional<double> bound = number_in(clamp->operand(1));
    const WithNumber widened = peel_scale(clamp->operand(0));
    if (!bound || *bound != std::round(*bound) || widened.number != 1 || !is_op(widened.value, ScalarOp::cast))
      return nullptr;
    const Value* codes = widened.value->operand(0);
    if (!is_op(codes, ScalarOp::round_cast) || codes->dtype != value->dtype || !rewriter.has_one_use(codes))
      return nullptr;
    ir::Builder& builder = rewriter.builder();
    inherit_origins(builder, codes);
    return builder.add(value->node->op, {builder.add(clamp->node->op, {codes->operand(0), clamp->operand(1)})});
  });
}

}  // namespace tiercel::passes
