#include "passes/attention/half_plane.h"

#include <algorithm>

#include "passes/patterns.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr int kDeepestMask = 16;

std::optional<Expr> as_index_expr(const Value* value, int depth) {
  if (depth == 0 || value->dtype != DType::int64) return std::nullopt;
  if (const auto uniform = ir::uniform_value(value)) {
    constexpr std::int64_t kLargest = std::int64_t{1} << 31U;
    const std::int64_t number = uniform->integer();
    return number > -kLargest && number < kLargest ? std::optional<Expr>(number) : std::nullopt;
  }
  if (const auto* iota = value->made_by<ir::Iota>()) return iota->value;
  if (const auto* view = value->made_by<ir::View>(); view != nullptr && view->read.guards.empty()) {
    const auto inner = as_index_expr(value->operand(0), depth - 1);
    return inner ? std::optional(inner->with_indices(view->read.coordinates)) : std::nullopt;
  }
  if (!is_op(value, ScalarOp::add) && !is_op(value, ScalarOp::sub)) return std::nullopt;
  const auto a = as_index_expr(value->operand(0), depth - 1);
  const auto b = a ? as_index_expr(value->operand(1), depth - 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  return is_op(value, ScalarOp::add) ? *a + *b : *a - *b;
}

/// One matrix whose rows each have one more of their first element than the row before.
std::optional<HalfPlane> as_triangle(const Array& data, const Shape& shape) {
  if (shape.size() < 2 || data.size() == 0 || product(std::span(shape).last(2)) != data.size()) return std::nullopt;
  const std::int64_t columns = data.dims().back();
  const Scalar inside = data.get(0);
  const Scalar outside = data.get(columns - 1);
  if (inside == outside) return std::nullopt;
  std::int64_t offset = 0;
  while (offset + 1 < columns && data.get(offset + 1) == inside) ++offset;
  for (std::int64_t i = 0; i < data.size(); ++i) {
    if (data.get(i) != (i % columns <= (i / columns) + offset ? inside : outside)) return std::nullopt;
  }
  const std::vector<Expr> at = indices_of(shape);
  return HalfPlane{at[at.size() - 2] + offset - at.back(), inside, outside};
}

/// The same tensor, with a boundary that falls along the last axis.
HalfPlane facing_left(HalfPlane plane, int rank) {
  const std::optional<Affine> affine = as_affine(plane.boundary, rank);
  if (!affine || rank == 0 || affine->strides.back().lower() <= 0) return plane;
  return {-plane.boundary - 1, plane.outside, plane.inside};
}

std::optional<HalfPlane> match(const Value* value, int depth);

std::optional<HalfPlane> match_elementwise(const Value* value, ScalarOp op, int depth) {
  if (op == ScalarOp::less || op == ScalarOp::less_equal) {
    const auto a = as_index_expr(value->operand(0), depth);
    const auto b = as_index_expr(value->operand(1), depth);
    if (a && b) return facing_left({*b - *a - (op == ScalarOp::less ? 1 : 0), 1, 0}, value->rank());
  }
  if (ir::is_check(op)) return std::nullopt;
  Expr boundary = 0;
  std::vector<Scalar> inside;
  std::vector<Scalar> outside;
  for (const Value* operand : value->node->operands) {
    const std::optional<HalfPlane> plane = match(operand, depth - 1);
    if (!plane || (plane->boundary != 0 && boundary != 0 && plane->boundary != boundary)) return std::nullopt;
    if (plane->boundary != 0) boundary = plane->boundary;
    inside.push_back(plane->inside);
    outside.push_back(plane->outside);
  }
  const DType dtype = value->node->operands.back()->dtype;
  return HalfPlane{boundary, ir::apply(op, dtype, value->dtype, inside), ir::apply(op, dtype, value->dtype, outside)};
}

std::optional<HalfPlane> match(const Value* value, int depth) {
  if (const auto uniform = ir::uniform_value(value)) return HalfPlane{0, *uniform, *uniform};
  if (depth == 0) return std::nullopt;
  if (const auto* constant = value->made_by<ir::Constant>()) return as_triangle(constant->data, value->shape);
  if (const auto* elementwise = value->made_by<ir::Elementwise>())
    return match_elementwise(value, elementwise->op, depth);
  const auto* view = value->made_by<ir::View>();
  std::optional<HalfPlane> plane = view != nullptr ? match(value->operand(0), depth - 1) : std::nullopt;
  if (!plane) return std::nullopt;
  if (view->read.guards.empty()) {
    plane->boundary = plane->boundary.with_indices(view->read.coordinates);
  } else if (view->read.guards.size() == 1 && plane->inside == plane->outside) {
    plane = {view->read.guards[0], plane->inside, view->fill};
  } else {
    return std::nullopt;
  }
  return facing_left(*plane, value->rank());
}

}  // namespace

std::optional<HalfPlane> as_half_plane(const Value* value) { return match(value, kDeepestMask); }

}  // namespace tiercel::passes
