#include <limits>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr double kUnseen = -std::numeric_limits<double>::infinity();

Value* written_out_scores(ir::Builder& builder, const ir::Attention& op, const std::vector<Value*>& operands) {
  Value* scores = builder.add(ir::MatMul{}, {operands[0], operands[1]});
  scores = builder.apply(ScalarOp::mul, scores, op.cap != 0 ? op.scale / op.cap : op.scale);
  if (op.cap != 0) scores = builder.apply(ScalarOp::mul, builder.apply(ScalarOp::tanh, scores), op.cap);
  if (operands.size() > 3) {
    scores = builder.apply(ScalarOp::add, scores, operands[3]);
    if (op.hidden_score) {
      scores = builder.select(builder.apply(ScalarOp::equal, operands[3], kUnseen),
                              builder.scalar(scores->dtype, *op.hidden_score), scores);
    }
  }
  if (!op.causal) return scores;
  const std::vector<Expr> at = indices_of(scores->shape);
  return builder.view(scores, scores->shape, {at, {at[at.size() - 2] + *op.causal - at.back()}}, kUnseen);
}

}  // namespace

ir::Graph decompose_attention(const ir::Graph& graph, const TakesAttention& keeps) {
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    const auto* op = value->made_by<ir::Attention>();
    if (op == nullptr || keeps(*op, *value->node)) return nullptr;
    ir::Builder& builder = rewriter.builder();
    const int last = value->rank() - 1;
    Value* scores = written_out_scores(builder, *op, value->node->operands);
    Value* weights = builder.add(ir::Softmax{last}, {scores});
    if (op->zeroes != ir::Attention::Zeroes::none) {
      Value* is_zero = op->zeroes == ir::Attention::Zeroes::nan_rows
                           ? builder.apply(ScalarOp::is_nan, weights)
                           : builder.apply(ScalarOp::equal, builder.reduce(ScalarOp::max, scores, {last}), kUnseen);
      weights = builder.select(is_zero, builder.scalar(value->dtype, 0.0), weights);
    }
    return builder.add(ir::MatMul{}, {weights, builder.move_axis(value->operand(2), last - 1, last)});
  });
}

}  // namespace tiercel::passes
