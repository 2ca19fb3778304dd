#include "onnx/lang/symbolic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "tiercel/error.h"

namespace tiercel::onnx {
namespace {

using ir::ScalarOp;
using Element = std::optional<Ratio>;

constexpr std::int64_t kMostSmallElements = 64;
/// Below this, float32 holds every integer, and arithmetic on them is the same as on rationals.
constexpr double kExactFloats = 1 << 24;
constexpr std::int64_t kFinestFraction = 1024;

bool is_wide_float(DType dtype) { return dtype == DType::float32 || dtype == DType::float64; }
bool is_constant_integer(const Ratio& x) { return x.denominator == 1 && x.numerator.is_constant(); }

Ratio reduced(const Expr& numerator, std::int64_t denominator) {
  std::int64_t common = std::gcd(denominator, numerator.offset() % denominator);
  for (const Term& term : numerator.terms()) common = std::gcd(common, term.coefficient % denominator);
  return {numerator / common, denominator / common};
}

Element from_scalar(Scalar value, DType dtype) {
  if (!is_float(dtype)) return dtype == DType::uint64 && value.integer() < 0 ? Element() : Ratio{value.integer()};
  const double scaled = value.real() * kFinestFraction;
  if (!is_wide_float(dtype) || !(std::abs(value.real()) < kExactFloats) || scaled != std::floor(scaled)) return {};
  return reduced(static_cast<std::int64_t>(scaled), kFinestFraction);
}

Expr absolute(const Expr& x) { return max(x, -x); }

Expr is_nonzero(const Expr& x) {
  if (x.lower() > 0 || x.upper() < 0) return 1;
  return min(absolute(x), 1);
}

/// Rounds towards zero, for a divisor that is not negative.
Expr truncated_quotient(const Expr& a, const Expr& b) { return (max(a, 0) / b) - (max(-a, 0) / b); }

Element cast(const Ratio& x, DType to) {
  if (to == DType::boolean) return Ratio{is_nonzero(x.numerator)};
  if (is_wide_float(to)) return x;
  if (to == DType::int64 || to == DType::int32) return Ratio{truncated_quotient(x.numerator, x.denominator)};
  return {};
}

Element divide(ScalarOp op, DType dtype, const Expr& a, const Expr& b) {
  if (is_float(dtype)) {
    const bool is_simple = op == ScalarOp::div && b.is_constant() && b.constant() > 0;
    return is_simple ? reduced(a, b.constant()) : Element();
  }
  if (!b.is_non_negative()) return {};
  if (op == ScalarOp::div) return Ratio{truncated_quotient(a, b)};
  return Ratio{(max(a, 0) % b) - (max(-a, 0) % b)};
}

Element apply_arithmetic(ScalarOp op, DType dtype, const Ratio& left, const Ratio& right) {
  const std::int64_t denominator = std::max(left.denominator, right.denominator);
  const Expr a = left.numerator * (denominator / left.denominator);
  const Expr b = right.numerator * (denominator / right.denominator);
  const bool is_logical = dtype == DType::boolean;
  switch (op) {
    case ScalarOp::neg: return Ratio{-a, denominator};
    case ScalarOp::abs: return Ratio{absolute(a), denominator};
    case ScalarOp::add: return reduced(a + b, denominator);
    case ScalarOp::sub: return reduced(a - b, denominator);
    case ScalarOp::mul: return reduced(a * b, denominator * denominator);
    case ScalarOp::div:
    case ScalarOp::rem: return divide(op, dtype, a, b);
    case ScalarOp::min: return reduced(min(a, b), denominator);
    case ScalarOp::max: return reduced(max(a, b), denominator);
    case ScalarOp::equal: return Ratio{1 - is_nonzero(a - b)};
    case ScalarOp::less: return Ratio{is_negative(a - b)};
    case ScalarOp::less_equal: return Ratio{1 - is_negative(b - a)};
    case ScalarOp::bit_not: return is_logical ? Ratio{1 - a} : Element();
    case ScalarOp::bit_and: return is_logical ? Ratio{min(a, b)} : Element();
    case ScalarOp::bit_or: return is_logical ? Ratio{max(a, b)} : Element();
    case ScalarOp::bit_xor: return is_logical ? Ratio{absolute(a - b)} : Element();
    default: return {};
  }
}

Element select(const Element& condition, const Element& yes, const Element& no) {
  if (!condition) return {};
  if (condition->numerator.is_constant()) return condition->numerator == 0 ? no : yes;
  if (!yes || !no || yes->denominator != no->denominator) return {};
  return Ratio{no->numerator + (condition->numerator * (yes->numerator - no->numerator)), yes->denominator};
}

/// A unary op takes its operand twice.
Element apply(ScalarOp op, DType operand_type, DType result_type, const Element& a, const Element& b) {
  if (!a || !b) return {};
  if (is_constant_integer(*a) && is_constant_integer(*b) && !is_float(operand_type)) {
    const std::array<Scalar, 2> values{a->numerator.constant(), b->numerator.constant()};
    return from_scalar(ir::apply(op, operand_type, result_type, values), result_type);
  }
  if (op == ScalarOp::cast) return cast(*a, result_type);
  if (op == ScalarOp::floor) return Ratio{a->numerator / a->denominator};
  if (op == ScalarOp::ceil) return Ratio{ceil_div(a->numerator, a->denominator)};
  // A float holds a third only roughly: it rounds to the same integer, but further arithmetic may differ.
  const auto is_exact = [](const Ratio& x) {
    return x.denominator <= kFinestFraction && std::has_single_bit(static_cast<std::uint64_t>(x.denominator));
  };
  if (!is_exact(*a) || !is_exact(*b) || is_unsigned_integer(operand_type)) return {};
  return apply_arithmetic(op, operand_type, *a, *b);
}

class Evaluator {
 public:
  Evaluator(const ir::Node& node, std::span<const Elements> operands)
      : node_(&node), operands_(operands), dtype_(node.results[0].dtype), shape_(node.results[0].shape) {}

  [[nodiscard]] Element at(std::int64_t position) const {
    try {
      return std::visit([&](const auto& op) { return element(op, position); }, node_->op);
    } catch (const Error&) {
      // An overflow, which wraps at run time.
      return {};
    }
  }

 private:
  [[nodiscard]] static Element element(const auto& /*op*/, std::int64_t /*position*/) { return {}; }

  [[nodiscard]] Element element(const ir::Iota& op, std::int64_t position) const {
    return Ratio{op.value.with_indices(unflatten(position, shape_))};
  }

  [[nodiscard]] Element element(const ir::Elementwise& op, std::int64_t position) const {
    const Element& first = operands_.front()[position];
    const Element& last = operands_.back()[position];
    if (ir::is_check(op.op)) {
      return last && last->numerator == 1 ? first : Element();
    }
    if (ir::is_quantization(op.op) || is_8_bit_float(dtype_)) return {};
    if (op.op == ScalarOp::select) return select(first, operands_[1][position], last);
    return apply(op.op, node_->operands.back()->dtype, dtype_, first, last);
  }

  [[nodiscard]] Element element(const ir::View& op, std::int64_t position) const {
    const Shape index = unflatten(position, shape_);
    for (const Expr& guard : op.read.guards) {
      const Expr value = guard.with_indices(index);
      if (!value.is_non_negative()) return value.upper() < 0 ? from_scalar(op.fill, dtype_) : Element();
    }
    Shape coordinates;
    for (const Expr& coordinate : op.read.coordinates) coordinates.push_back(coordinate.with_indices(index));
    return load(0, coordinates);
  }

  [[nodiscard]] Element element(const ir::Concat& op, std::int64_t position) const {
    Shape index = unflatten(position, shape_);
    std::size_t piece = 0;
    for (; index[op.axis].constant() >= node_->operands[piece]->shape[op.axis].constant(); ++piece) {
      index[op.axis] = index[op.axis] - node_->operands[piece]->shape[op.axis];
    }
    return load(piece, index);
  }

  [[nodiscard]] Element element(const ir::Gather& op, std::int64_t position) const {
    const std::optional<Shape> coordinates = address(op.addressing, 1, position);
    return coordinates ? load(0, *coordinates) : Element();
  }

  [[nodiscard]] Element element(const ir::Scatter& op, std::int64_t position) const {
    Element result = operands_[0][position];
    for (std::int64_t update = 0; update < std::ssize(operands_[1]); ++update) {
      const std::optional<Shape> coordinates = address(op.addressing, 2, update);
      if (!coordinates || !is_static(*coordinates) || op.combine) return {};
      if (flatten(*coordinates, shape_) == position) result = operands_[1][update];
    }
    return result;
  }

  [[nodiscard]] Element element(const ir::Reduce& op, std::int64_t position) const {
    std::optional<Element> total;
    for (std::int64_t i = 0; i < std::ssize(operands_[0]); ++i) {
      Shape index = unflatten(i, node_->operands[0]->shape);
      for (const int axis : op.axes) index[axis] = 0;
      if (flatten(index, shape_) != position) continue;
      total = total ? apply(op.combine, dtype_, dtype_, *total, operands_[0][i]) : operands_[0][i];
    }
    return total.value_or(Element());
  }

  [[nodiscard]] std::optional<Shape> address(const ir::Addressing& addressing, std::size_t next_operand,
                                             std::int64_t position) const {
    const Shape index = unflatten(position, node_->operands.back()->shape);
    Shape coordinates;
    for (const std::optional<Expr>& direct : addressing) {
      const Element value = direct ? Ratio{direct->with_indices(index)} : operands_[next_operand++][position];
      if (!value) return std::nullopt;
      coordinates.push_back(min(max(value->numerator, 0), node_->operands[0]->shape[coordinates.size()] - 1));
    }
    return coordinates;
  }

  [[nodiscard]] Element load(std::size_t operand, const Shape& coordinates) const {
    const Expr position = flatten(coordinates, node_->operands[operand]->shape);
    const bool is_known =
        position.is_constant() && position.constant() >= 0 && position.constant() < std::ssize(operands_[operand]);
    return is_known ? operands_[operand][position.constant()] : Element();
  }

  const ir::Node* node_;
  std::span<const Elements> operands_;
  DType dtype_;
  std::span<const Expr> shape_;
};

}  // namespace

bool is_small(const Shape& shape) {
  std::int64_t count = 1;
  for (const Expr& dim : shape) {
    if (!dim.is_constant() || dim.constant() > kMostSmallElements) return false;
    count *= dim.constant();
    if (count > kMostSmallElements) return false;
  }
  return true;
}

Elements elements_of(const Array& array) {
  Elements elements;
  for (std::int64_t i = 0; i < array.size(); ++i) elements.push_back(from_scalar(array.get(i), array.dtype()));
  return elements;
}

Elements evaluate_symbolically(const ir::Node& node, std::span<const Elements> operands) {
  const Evaluator evaluator(node, operands);
  Elements elements(product(node.results[0].shape).constant());
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = evaluator.at(i);
  return elements;
}

Expr is_negative(const Expr& x) {
  if (x.is_non_negative()) return 0;
  return x.upper() < 0 ? Expr(1) : min(max(-x, 0), 1);
}

}  // namespace tiercel::onnx
