#include <algorithm>
#include <numeric>
#include <set>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// A shorter row is held in registers, and gains nothing from the order in which it is read.
constexpr std::int64_t kShortestSplitRow = 1025;

/// The extents, outermost first, of the source's axes that a view has merged into `axis`.
Shape merged_extents(const Value& viewed, int axis) {
  const Expr& extent = viewed.shape[axis];
  const auto* view = viewed.made_by<ir::View>();
  if (view == nullptr || !view->inverse || !view->read.guards.empty() || extent.upper() < kShortestSplitRow)
    return {extent};
  const Shape& source = viewed.operand(0)->shape;
  const Expr index = Expr::index(axis, extent);
  Shape extents;
  std::vector<int> unmatched(source.size());
  std::iota(unmatched.begin(), unmatched.end(), 0);
  const auto is_next_digit = [&](int from) {
    return source[from].upper() > 1 && view->read.coordinates[from] == index / product(extents) % source[from];
  };
  for (auto next = std::ranges::find_if(unmatched, is_next_digit); next != unmatched.end();
       next = std::ranges::find_if(unmatched, is_next_digit)) {
    extents.insert(extents.begin(), source[*next]);
    unmatched.erase(next);
  }
  // What is left is a part of one more axis, as a group is of the channels.
  const Expr rest = extent / product(extents);
  if (rest * product(extents) != extent) return {extent};
  if (rest != 1) extents.insert(extents.begin(), rest);
  return extents;
}

template <typename Op>
Value* on_split_axes(ir::Builder& builder, Value* operand, const Op& original) {
  Op op = original;
  op.axes.clear();
  Shape shape;
  for (int axis = 0; axis < operand->rank(); ++axis) {
    const bool is_reduced = std::ranges::binary_search(original.axes, axis);
    for (const Expr& extent : is_reduced ? merged_extents(*operand, axis) : Shape{operand->shape[axis]}) {
      if (is_reduced) op.axes.push_back(static_cast<int>(shape.size()));
      shape.push_back(extent);
    }
  }
  return std::ssize(shape) > operand->rank() ? builder.add(op, {builder.reshape(operand, shape)}) : nullptr;
}

}  // namespace

ir::Graph split_merged_axes(const ir::Graph& graph) {
  // The norms' results under their merged shapes. Arithmetic on those is split too, or it would fix their layout.
  std::set<Value*> merged_results;
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    ir::Builder& builder = rewriter.builder();
    if (const auto* reduce = value->made_by<ir::Reduce>()) {
      Value* total = on_split_axes(builder, value->operand(0), *reduce);
      return total != nullptr ? builder.reshape(total, value->shape) : nullptr;
    }
    Value* split = nullptr;
    std::vector<Value*> operands = value->node->operands;
    const auto merged = std::ranges::find_if(operands, [&](Value* x) { return merged_results.contains(x); });
    if (const auto* norm = value->made_by<ir::Norm>()) {
      split = on_split_axes(builder, operands[0], *norm);
    } else if (value->made_by<ir::Elementwise>() != nullptr && merged != operands.end()) {
      const Shape shape = source_of(*merged)->shape;
      for (Value*& operand : operands) operand = builder.reshape(operand, shape);
      split = builder.add(value->node->op, std::move(operands));
    }
    return split != nullptr ? *merged_results.insert(builder.reshape(split, value->shape)).first : nullptr;
  });
}

}  // namespace tiercel::passes
