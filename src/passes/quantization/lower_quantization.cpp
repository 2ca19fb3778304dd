#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

Value* written_quantize(ir::Builder& builder, const Value* value) {
  Value* steps = builder.cast(builder.apply(ScalarOp::div, value->operand(0), value->operand(1)), DType::float32);
  if (common_number(value->operand(2)) != 0.0) {
    if (is_integer(value->dtype)) steps = builder.apply(ScalarOp::round, steps);
    steps = builder.apply(ScalarOp::add, steps, builder.cast(value->operand(2), DType::float32));
  }
  return builder.convert(ScalarOp::round_cast, value->dtype, {steps});
}

Value* written_dequantize(ir::Builder& builder, const Value* value) {
  Value* real = builder.cast(value->operand(0), value->dtype);
  if (common_number(value->operand(2)) != 0.0) real = builder.apply(ScalarOp::sub, real, value->operand(2));
  return common_number(value->operand(1)) == 1.0 ? real : builder.apply(ScalarOp::mul, real, value->operand(1));
}

}  // namespace

ir::Graph lower_quantization(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (is_op(value, ScalarOp::quantize)) return written_quantize(rewriter.builder(), value);
    return is_op(value, ScalarOp::dequantize) ? written_dequantize(rewriter.builder(), value) : nullptr;
  });
}

}  // namespace tiercel::passes
