#include <array>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// A `quantize` with one positive scale and one zero point, which so keeps the order of values.
class QuantizerHoister {
 public:
  QuantizerHoister(Rewriter& rewriter, DType code, double scale, double zero_point)
      : rewriter_(&rewriter), builder_(&rewriter.builder()), code_(code), scale_(scale), zero_point_(zero_point) {}

  Value* quantized(Value* x, int depth = kDeepest) {
    if (Value* codes = same_codes(x)) return codes;
    if (depth == 0 || !commutes(x)) {
      return builder_->convert(ScalarOp::quantize, code_,
                               {x, builder_->scalar(x->dtype, scale_), builder_->scalar(x->dtype, zero_point_)});
    }
    ir::Op op = x->node->op;
    if (auto* view = std::get_if<ir::View>(&op)) {
      view->fill =
          ir::apply(ScalarOp::quantize, x->dtype, code_, std::array<Scalar, 3>{view->fill, scale_, zero_point_});
    }
    std::vector<Value*> operands = x->node->operands;
    for (Value*& operand : operands) operand = quantized(operand, depth - 1);
    const ir::Origins origins = builder_->origins();
    builder_->set_origins(x->node->origins);
    Value* result = builder_->add(std::move(op), std::move(operands));
    builder_->set_origins(origins);
    return result;
  }

 private:
  static constexpr int kDeepest = 8;

  /// Infinities would not come back, and bfloat16 has too few digits to tell neighbouring codes apart.
  Value* same_codes(Value* x) {
    const bool is_exact = code_ != DType::float8_e5m2 && x->dtype != DType::bfloat16;
    const std::optional<Coded> coded = is_exact ? match_coded(*builder_, x) : std::nullopt;
    const bool is_same = coded && coded->codes->dtype == code_ && common_number(coded->scale) == scale_ &&
                         common_number(coded->zero_point) == zero_point_;
    return is_same ? coded->codes : nullptr;
  }

  /// A slice stays ahead, since it would have more to quantise.
  [[nodiscard]] bool commutes(const Value* x) const {
    if (x->made_by<ir::View>() != nullptr) return (product(x->shape) - product(x->operand(0)->shape)).is_non_negative();
    const auto* pool = x->made_by<ir::WindowReduce>();
    const bool picks = pool != nullptr && pool->combine == ScalarOp::max && is_integer(code_);
    return (picks || x->made_by<ir::Concat>() != nullptr) && rewriter_->has_one_use(x);
  }

  Rewriter* rewriter_;
  ir::Builder* builder_;
  DType code_;
  double scale_;
  double zero_point_;
};

}  // namespace

ir::Graph hoist_quantizers(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (!is_op(value, ScalarOp::quantize)) return nullptr;
    const std::optional<double> scale = common_number(value->operand(1));
    const std::optional<double> zero_point = common_number(value->operand(2));
    if (!scale || !zero_point || *scale <= 0 || !std::isfinite(*scale)) return nullptr;
    return QuantizerHoister(rewriter, value->dtype, *scale, *zero_point).quantized(value->operand(0));
  });
}

}  // namespace tiercel::passes
