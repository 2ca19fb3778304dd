// Attention averages its values, and an average commutes with a linear layer.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// Whether each row of weights sums to one, so that a bias can follow the average.
bool always_averages(const ir::Attention& op, const Value* keys) {
  return op.zeroes == ir::Attention::Zeroes::none && keys->shape[keys->rank() - 2].lower() > 0;
}

Value* project_result(Rewriter& rewriter, Value* value, const ir::Attention& op) {
  ir::Builder& builder = rewriter.builder();
  Value* values = value->operand(2);
  const auto* view = values->made_by<ir::View>();
  const ir::IndexMap read = view != nullptr ? view->read : ir::IndexMap::identity(values->shape);
  Value* layer = source_of(values);
  const bool adds = is_op(layer, ScalarOp::add);
  const int side = adds && layer->operand(1)->made_by<ir::MatMul>() != nullptr ? 1 : 0;
  Value* product = adds ? layer->operand(side) : layer;
  if (product->made_by<ir::MatMul>() == nullptr || !has_constant_weights(product) || !read.guards.empty() ||
      !rewriter.has_one_use(layer)) {
    return nullptr;
  }
  const int last = value->rank() - 1;
  const Expr& narrow = product->operand(0)->shape.back();
  const Expr& width = value->shape.back();
  const Expr& column = read.coordinates.back();
  const auto follows_column = [&](const Expr& coordinate) { return coordinate.uses_index(last); };
  if (narrow == 0 || !(width - narrow * 2).is_non_negative() || column.uses_index(last - 1) ||
      std::any_of(read.coordinates.begin(), read.coordinates.end() - 1, follows_column)) {
    return nullptr;
  }
  Value* bias = adds ? per_channel_constant(builder, layer->operand(1 - side)) : nullptr;
  if (adds && (bias == nullptr || !always_averages(op, values))) return nullptr;

  inherit_origins(builder, product);
  Shape shape = values->shape;
  shape.back() = narrow;
  ir::IndexMap rows = read;
  rows.coordinates.back() = Expr::index(last, narrow);
  std::vector<Value*> operands = value->node->operands;
  operands[2] = builder.view(product->operand(0), shape, rows);

  shape[last - 1] = width;
  std::vector<Expr> at = indices_of(shape);
  std::swap(at[last - 1], at[last]);
  Value* weights = builder.view(product->operand(1), shape, {{column.with_indices(at), rows.coordinates.back()}, {}});
  // With one head there is one matrix, which a later layer can then take in.
  if (column == Expr::index(last, width)) weights = builder.slice(product->operand(1), 0, 0, width);
  Value* result = builder.add(ir::MatMul{}, {builder.add(op, std::move(operands)), weights});
  return adds ? builder.apply(ScalarOp::add, result, builder.view(bias, value->shape, {{column}, {}})) : result;
}

}  // namespace

ir::Graph project_after_attending(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) {
    const auto* op = value->made_by<ir::Attention>();
    return op != nullptr ? project_result(rewriter, value, *op) : nullptr;
  });
}

}  // namespace tiercel::passes
