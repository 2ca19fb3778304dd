// a·A + b·B is one product of a and b side by side, which the layers that make them can store in one tensor.
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// A deeper product is bound by its arithmetic, and its halves are better left to run side by side.
constexpr std::int64_t kMostDepth = 256;
constexpr std::int64_t kDepthMultiple = 8;

struct Addend {
  Value* product = nullptr;
  Value* bias = nullptr;
  Value* whole = nullptr;

  [[nodiscard]] std::int64_t depth() const { return product->operand(0)->shape.back().constant(); }
};

/// A linear layer that only the sum reads, on rows that another kernel computes.
std::optional<Addend> match_addend(Rewriter& rewriter, Value* value) {
  Addend addend{value, nullptr, value};
  if (is_op(value, ScalarOp::add)) {
    addend = {value->operand(0), per_channel_constant(rewriter.builder(), value->operand(1)), value};
    if (addend.bias == nullptr) return std::nullopt;
  }
  if (addend.product->made_by<ir::MatMul>() == nullptr || !has_constant_weights(addend.product) ||
      !rewriter.has_one_use(value) || !rewriter.has_one_use(addend.product)) {
    return std::nullopt;
  }
  const Value* rows = addend.product->operand(0);
  const bool is_computed = rows->made_by<ir::Input>() == nullptr && rows->made_by<ir::View>() == nullptr &&
                           rows->made_by<ir::Concat>() == nullptr && !is_constant(rows);
  const Expr& depth = rows->shape.back();
  return is_computed && depth.is_constant() && depth.is_multiple_of(kDepthMultiple) ? std::optional(addend)
                                                                                    : std::nullopt;
}

}  // namespace

ir::Graph join_summed_products(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* sum) -> Value* {
    if (!is_op(sum, ScalarOp::add)) return nullptr;
    const std::optional<Addend> first = match_addend(rewriter, sum->operand(0));
    const std::optional<Addend> second = first ? match_addend(rewriter, sum->operand(1)) : std::nullopt;
    if (!first || !second || first->product->operand(0) == second->product->operand(0) ||
        first->depth() + second->depth() > std::min(kMostDepth, sum->shape.back().lower())) {
      return nullptr;
    }
    ir::Builder& builder = rewriter.builder();
    for (const Value* part : {first->product, first->whole, second->product, second->whole})
      inherit_origins(builder, part);
    const auto side_by_side = [&](int operand) {
      Value* left = first->product->operand(operand);
      return builder.concat(std::vector{left, second->product->operand(operand)}, left->rank() - 1);
    };
    Value* joined = builder.add(ir::MatMul{}, {side_by_side(0), side_by_side(1)});
    Value* bias = first->bias != nullptr ? first->bias : second->bias;
    if (first->bias != nullptr && second->bias != nullptr) bias = builder.apply(ScalarOp::add, bias, second->bias);
    return bias != nullptr ? builder.apply(ScalarOp::add, joined, bias) : joined;
  });
}

}  // namespace tiercel::passes
