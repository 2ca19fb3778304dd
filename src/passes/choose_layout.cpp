#include <algorithm>
#include <numeric>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;
using Order = std::vector<int>;

/// The expression with a plausible number for each run-time size. Only the order of strides matters here.
Expr at_plausible_sizes(const Expr& expr) {
  constexpr std::int64_t kPlausible = 96;
  Dims sizes;
  expr.for_each_size([&](int id) { sizes.resize(std::max<std::size_t>(sizes.size(), id + 1), kPlausible); });
  return expr.with_sizes(sizes);
}

/// How far `offset` moves at its first step along each axis: 0 where it never does.
Dims strides_of(const Expr& offset, const Shape& shape) {
  constexpr std::int64_t kLongestRepeat = 64;
  const Expr fixed = at_plausible_sizes(offset);
  Dims index(shape.size());
  const std::int64_t origin = fixed.evaluate({}, index);
  Dims strides(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    for (index[axis] = 1; fixed.uses_index(axis) && strides[axis] == 0 && index[axis] <= kLongestRepeat;
         ++index[axis]) {
      strides[axis] = std::abs(fixed.evaluate({}, index) - origin);
    }
    index[axis] = 0;
  }
  return strides;
}

Expr offset_in_source(Value* value) {
  const auto* view = value->made_by<ir::View>();
  return flatten(view != nullptr ? view->read.coordinates : indices_of(value->shape), source_of(value)->shape);
}

Order identity_order(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// The axes by falling stride. Those with no stride keep their places.
Order order_of(const Dims& strides) {
  Order order = identity_order(static_cast<int>(strides.size()));
  Order moving = order;
  std::erase_if(moving, [&](int axis) { return strides[axis] == 0; });
  Order sorted = moving;
  std::ranges::stable_sort(sorted, std::greater{}, [&](int axis) { return strides[axis]; });
  for (std::size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

/// Follows the operand that varies along the most axes, and among those one that a kernel has just written,
/// and then one that is no mere condition.
Order order_of_operands(const ir::Node& node) {
  Order best = identity_order(node.results[0].rank());
  std::ptrdiff_t best_score = -1;
  for (Value* operand : node.operands) {
    const Value* source = source_of(operand);
    if (source->made_by<ir::Constant>() != nullptr || source->made_by<ir::Iota>() != nullptr) continue;
    const Dims strides = strides_of(offset_in_source(operand), operand->shape);
    const auto varying = std::ranges::count_if(strides, [](std::int64_t stride) { return stride != 0; });
    const std::ptrdiff_t score =
        (4 * varying) + (source->made_by<ir::Input>() == nullptr ? 2 : 0) + (operand->dtype != DType::boolean ? 1 : 0);
    if (score > best_score) {
      best_score = score;
      best = order_of(strides);
    }
  }
  return best;
}

/// A gather copies runs of its data fastest where the axis along which they lie comes last.
Order order_of_gather(Value* result, const ir::Addressing& addressing) {
  std::vector<Expr> coordinates;
  for (const auto& axis : addressing) coordinates.push_back(axis.value_or(0));
  const Dims strides = strides_of(offset_in_source(result->operand(0)).with_indices(coordinates), result->shape);
  Order order = identity_order(result->rank());
  std::ranges::stable_partition(order, [&](int axis) { return strides[axis] != 1; });
  return order;
}

/// The op for operands that were transposed: `place[axis]` is where each axis went.
std::optional<ir::Op> with_axes_moved(const Value& result, const Order& order, const Order& place) {
  using Result = std::optional<ir::Op>;
  return std::visit(
      [&]<typename Op>(const Op& original) -> Result {
        Op op = original;
        if constexpr (std::is_same_v<Op, ir::WindowReduce>) {
          for (std::size_t axis = 0; axis < order.size(); ++axis) op.windows[axis] = original.windows[order[axis]];
        } else if constexpr (std::is_same_v<Op, ir::Gather> || std::is_same_v<Op, ir::Resample>) {
          std::vector<Expr> indices(place.size());
          for (int axis = 0; axis < result.rank(); ++axis) indices[axis] = Expr::index(place[axis], result.shape[axis]);
          for (auto& address : op.addressing) {
            if (address) address = address->with_indices(indices);
          }
        } else if constexpr (requires { op.axes; }) {
          for (int& axis : op.axes) axis = place[axis];
          std::ranges::sort(op.axes);
        } else if constexpr (requires { op.axis; }) {
          op.axis = place[op.axis];
        } else if constexpr (!std::is_same_v<Op, ir::Elementwise>) {
          return std::nullopt;
        }
        return op;
      },
      result.node->op);
}

Value* follow_memory_order(Rewriter& rewriter, Value* value) {
  const Order identity = identity_order(value->rank());
  if (value->rank() < 2 || !with_axes_moved(*value, identity, identity)) return nullptr;
  if (is_op(value, ir::ScalarOp::cast) && value->operand(0)->dtype == value->dtype) {
    Value* source = value->operand(0);
    return strides_of(offset_in_source(source), source->shape).back() == 1 ? source : nullptr;
  }
  const auto* gather = value->made_by<ir::Gather>();
  const auto* resample = value->made_by<ir::Resample>();
  const bool looks_up = gather != nullptr || resample != nullptr;
  const Order order = looks_up ? order_of_gather(value, gather != nullptr ? gather->addressing : resample->addressing)
                               : order_of_operands(*value->node);
  if (order == identity) return nullptr;
  Order place(order.size());
  for (const int axis : identity) place[order[axis]] = axis;

  ir::Builder& builder = rewriter.builder();
  std::vector<Value*> operands = value->node->operands;
  Order operand_order = order;
  if (resample != nullptr) {
    for (int& axis : operand_order) ++axis;
    operand_order.insert(operand_order.begin(), 0);
  }
  for (Value*& operand : std::span(operands).subspan(looks_up ? 1 : 0)) {
    operand = builder.transpose(operand, operand_order);
  }
  const ir::Op op = with_axes_moved(*value, order, place).value_or(value->node->op);
  return builder.transpose(builder.add(op, std::move(operands)), place);
}

}  // namespace

ir::Graph choose_layout(const ir::Graph& graph) { return rewrite(graph, follow_memory_order); }

}  // namespace tiercel::passes
