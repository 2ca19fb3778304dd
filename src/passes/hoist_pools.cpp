#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// Pools the convolution under a chain of biases and clamps, and applies the chain to the result. Null if there is
/// none.
Value* pool_first(Rewriter& rewriter, const ir::WindowReduce& pool, Value* value, int depth) {
  ir::Builder& builder = rewriter.builder();
  if (depth == 0 || !rewriter.has_one_use(value)) return nullptr;
  if (value->made_by<ir::Conv>() != nullptr) return builder.add(pool, {value});
  for (const ScalarOp op : {ScalarOp::add, ScalarOp::max, ScalarOp::min}) {
    Value* vector = is_op(value, op) ? per_channel_constant(builder, value->operand(1)) : nullptr;
    Value* pooled = vector != nullptr ? pool_first(rewriter, pool, value->operand(0), depth - 1) : nullptr;
    if (pooled == nullptr) continue;
    builder.set_origins(value->node->origins);
    return builder.apply(op, pooled, vector);
  }
  return nullptr;
}

}  // namespace

ir::Graph hoist_pools(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    constexpr int kLongestChain = 4;
    const auto* pool = value->made_by<ir::WindowReduce>();
    if (pool == nullptr || pool->combine != ScalarOp::max || value->rank() == 0) return nullptr;
    const Shape& input = value->operand(0)->shape;
    const bool keeps_channels = pool->windows.back() == ir::Window{1, 1, 1, 0, input.back()};
    if (!keeps_channels || !has_no_empty_window(*pool, input)) return nullptr;
    return pool_first(rewriter, *pool, value->operand(0), kLongestChain);
  });
}

}  // namespace tiercel::passes
