// After each pixel is repeated twice along an axis, a window of 3 sees only 2 pixels of the original. Even and odd
// outputs weigh those differently, so they become separate channels, which a view then interleaves.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// The image of half the size along each spatial axis, if `image` only repeats its pixels.
Value* before_doubling(ir::Builder& builder, Value* image) {
  const auto* view = image->made_by<ir::View>();
  if (view == nullptr) return nullptr;
  Shape shape = image->shape;
  std::vector<Expr> even = indices_of(shape);
  std::vector<Expr> halved = even;
  for (int axis = 1; axis + 1 < image->rank(); ++axis) {
    if (!shape[axis].is_multiple_of(2)) return nullptr;
    shape[axis] = shape[axis] / 2;
    even[axis] = Expr::index(axis, shape[axis]) * 2;
    halved[axis] = halved[axis] / 2;
  }
  const ir::IndexMap read = view->read.after({even, {}});
  return read.after({halved, {}}) == view->read ? builder.view(image->operand(0), shape, read, view->fill) : nullptr;
}

Value* convolve_first(ir::Builder& builder, Value* value, ir::Conv conv) {
  const int axes = static_cast<int>(conv.windows.size());
  const Shape& enlarged = value->operand(0)->shape;
  for (int i = 0; i < axes; ++i) {
    if (conv.windows[i] != ir::Window{.size = 3, .pad = 1, .output = enlarged[i + 1]}) return nullptr;
  }
  Value* image = before_doubling(builder, value->operand(0));
  if (image == nullptr) return nullptr;

  Value* weights = value->operand(1);
  for (int axis = axes; axis > 0; --axis) {
    const auto tap = [&](int k) { return builder.slice(weights, axis, k, 1); };
    Value* odd = builder.concat({builder.apply(ScalarOp::add, tap(0), tap(1)), tap(2)}, axis);
    Value* even = builder.concat({tap(0), builder.apply(ScalarOp::add, tap(1), tap(2))}, axis);
    weights = builder.concat({odd, even}, 0);
    conv.windows[axis - 1] = {.size = 2, .pad = 1, .output = image->shape[axis] + 1};
  }
  Shape split{value->shape[0]};
  Shape joined = value->shape;
  std::vector<int> order{0};
  for (int axis = 1; axis <= axes; ++axis) {
    split.push_back(image->shape[axis] + 1);
    joined[axis] = split.back() * 2;
    order.insert(order.end(), {axis, axes + axis});
  }
  split.insert(split.end(), axes, 2);
  split.push_back(value->shape.back());
  order.push_back((2 * axes) + 1);
  Value* phases = builder.reshape(builder.add(std::move(conv), {image, weights}), split);
  Value* result = builder.reshape(builder.transpose(phases, order), joined);
  for (int axis = 1; axis <= axes; ++axis) result = builder.slice(result, axis, 1, value->shape[axis]);
  return result;
}

}  // namespace

ir::Graph convolve_before_upsampling(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    const auto* conv = value->made_by<ir::Conv>();
    const bool suits = conv != nullptr && conv->groups == 1 && value->dtype == DType::float32 &&
                       has_constant_weights(value) && value->shape.back().is_multiple_of(8);
    return suits ? convolve_first(rewriter.builder(), value, *conv) : nullptr;
  });
}

}  // namespace tiercel::passes
