#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

bool is_power_of_two(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5 && std::abs(exponent) < 14;
}

/// Only powers of two are merged or inverted, so that no result changes.
Value* simplify_scale(ir::Builder& builder, Value* value) {
  const WithNumber scaled = peel_scale(value);
  for (const Value* step = value; step != scaled.value;) {
    const int side = number_in(step->operand(1)) ? 1 : 0;
    if (!is_power_of_two(number_in(step->operand(side)).value_or(0))) return nullptr;
    step = step->operand(1 - side);
  }
  if (scaled.value == value || !is_power_of_two(scaled.number)) return nullptr;
  return scaled.number == 1 ? scaled.value : builder.apply(ScalarOp::mul, scaled.value, scaled.number);
}

Value* simplify_power(ir::Builder& builder, Value* value) {
  Value* base = value->operand(0);
  const double exponent = number_in(value->operand(1)).value_or(0);
  if (exponent == 1) return base;
  if (exponent == 2) return builder.apply(ScalarOp::mul, base, base);
  if (exponent == 3) return builder.apply(ScalarOp::mul, builder.apply(ScalarOp::mul, base, base), base);
  return exponent == 0.5 ? builder.apply(ScalarOp::sqrt, base) : nullptr;
}

/// Importers hold 8-bit floats as bytes.
Value* undo_bitcast(ir::Builder& builder, Value* value) {
  Value* operand = value->operand(0);
  Value* inner = source_of(operand);
  if (!is_8_bit_float(value->dtype) || !is_op(inner, ScalarOp::bitcast) || inner->operand(0)->dtype != value->dtype) {
    return nullptr;
  }
  const auto* view = operand->made_by<ir::View>();
  if (view == nullptr) return inner->operand(0);
  return view->fill.is_zero() ? builder.add(*view, {inner->operand(0)}) : nullptr;
}

Value* simplify_elementwise(ir::Builder& builder, Value* value, ScalarOp op) {
  switch (op) {
    case ScalarOp::cast: return value->operand(0)->dtype == value->dtype ? value->operand(0) : nullptr;
    case ScalarOp::bitcast: return undo_bitcast(builder, value);
    case ScalarOp::mul:
    case ScalarOp::div: return simplify_scale(builder, value);
    case ScalarOp::pow: return simplify_power(builder, value);
    case ScalarOp::add: {
      const auto offset = match_offset(value);
      return offset && offset->number == 0 ? offset->value : nullptr;
    }
    case ScalarOp::check_index:
    case ScalarOp::check_size:
    case ScalarOp::check_room:
    case ScalarOp::check_divisor: return builder.apply(op, value->operand(0), value->operand(1));
    case ScalarOp::select: {
      const std::optional<Scalar> condition = ir::uniform_value(value->operand(0));
      return condition ? value->operand(condition->integer() != 0 ? 1 : 2) : nullptr;
    }
    default: return nullptr;
  }
}

/// A convolution whose windows tile the image, as those of one pixel and patch embeddings do, is a matrix product.
Value* tiling_conv_as_matmul(ir::Builder& builder, Value* value, const ir::Conv& conv) {
  Value* image = value->operand(0);
  Value* weights = value->operand(1);
  const int spatial = static_cast<int>(conv.windows.size());
  Shape split{image->shape[0]};
  std::vector<int> order(2 * spatial + 2);
  for (int i = 0; i < spatial; ++i) {
    const ir::Window& window = conv.windows[i];
    if (window.stride != window.size || (window.dilation != 1 && window.size > 1) || window.pad != 0 ||
        window.output * window.size != image->shape[i + 1]) {
      return nullptr;
    }
    split.insert(split.end(), {window.output, window.size});
    order[i + 1] = (2 * i) + 1;
    order[spatial + i + 1] = (2 * i) + 2;
  }
  if (conv.groups != 1) return nullptr;
  split.push_back(image->shape.back());
  order.back() = (2 * spatial) + 1;
  Shape patches = value->shape;
  patches.back() = product(std::span(weights->shape).subspan(1));
  return builder.add(ir::MatMul{}, {builder.reshape(builder.transpose(builder.reshape(image, split), order), patches),
                                    builder.reshape(weights, {weights->shape[0], patches.back()})});
}

/// Zeros around a convolution's input become its own padding.
Value* absorb_padding(ir::Builder& builder, Value* value, ir::Conv conv) {
  Value* padded = value->operand(0);
  const auto* view = padded->made_by<ir::View>();
  if (view == nullptr || view->read.guards.empty() || !view->fill.is_zero() || !view->inverse) return nullptr;
  Value* source = padded->operand(0);
  if (!view->inverse->guards.empty() || source->rank() != padded->rank()) return nullptr;
  std::vector<int> order(source->rank(), -1);
  Shape before(source->rank());
  for (int from = 0; from < source->rank(); ++from) {
    for (int axis = 0; axis < padded->rank(); ++axis) {
      const Expr shift = view->inverse->coordinates[axis] - Expr::index(from, source->shape[from]);
      const bool fits = source->shape[from] != 1 || (padded->shape[axis] == 1 && order[axis] < 0);
      if (shift.uses_indices() || !fits || order[axis] >= 0) continue;
      order[axis] = from;
      before[axis] = shift;
      break;
    }
  }
  if (std::ranges::count(order, -1) > 0) return nullptr;
  Value* image = builder.transpose(source, order);
  if (image->shape[0] != padded->shape[0] || image->shape.back() != padded->shape.back()) return nullptr;
  for (std::size_t i = 0; i < conv.windows.size(); ++i) conv.windows[i].pad = conv.windows[i].pad + before[i + 1];
  return builder.add(std::move(conv), {image, value->operand(1)});
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph, const std::function<bool(const ir::Node&)>& keeps_patches) {
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    ir::Builder& builder = rewriter.builder();
    if (const auto* elementwise = value->made_by<ir::Elementwise>()) {
      return simplify_elementwise(builder, value, elementwise->op);
    }
    if (const auto* conv = value->made_by<ir::Conv>()) {
      const bool has_patches = std::ranges::any_of(conv->windows, [](const ir::Window& w) { return w.size > 1; });
      const bool stays = has_patches && keeps_patches && keeps_patches(*value->node);
      Value* product = stays ? nullptr : tiling_conv_as_matmul(builder, value, *conv);
      return product != nullptr ? product : absorb_padding(builder, value, *conv);
    }
    return nullptr;
  });
}

}  // namespace tiercel::passes
