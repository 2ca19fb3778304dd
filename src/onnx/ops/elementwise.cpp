#include <algorithm>
#include <array>

#include "onnx/file/element_type.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

template <ScalarOp Op>
Results import_unary(Node& node) {
  return apply(Op, node[0]);
}

template <ScalarOp Op>
Results import_binary(Node& node) {
  return apply(Op, node[0], node[1]);
}

template <ScalarOp Op>
Results import_mirrored(Node& node) {
  return apply(Op, node[1], node[0]);
}

template <ScalarOp Op>
Results import_variadic(Node& node) {
  Traced total = node[0];
  for (const Traced& next : node.tensors_from(1)) total = apply(Op, total, next);
  return total;
}

Results import_mean(Node& node) {
  Traced total = widened(node[0]);
  for (const Traced& next : node.tensors_from(1)) total = total + widened(next);
  return cast(total / node.input_count(), node[0].dtype());
}

/// The operand of the node that made `value`, if that is `op`.
ir::Value* argument_of(ScalarOp op, const ir::Value* value) {
  const auto* made = value->made_by<ir::Elementwise>();
  return made != nullptr && made->op == op ? value->operand(0) : nullptr;
}

/// `x - log(sum(exp(x)))` is a LogSoftmax. As it is written, a sum near 1 would lose the digits of small results.
Results import_sub(Node& node) {
  const Traced x = node[0];
  const ir::Value* total = argument_of(ScalarOp::log, node[1].value());
  const auto* reduction = total != nullptr ? total->made_by<ir::Reduce>() : nullptr;
  if (reduction != nullptr && reduction->combine == ScalarOp::add && reduction->axes.size() == 1 &&
      argument_of(ScalarOp::exp, total->operand(0)) == x.value()) {
    return log_softmax(x, reduction->axes[0]);
  }
  return x - node[1];
}

Results import_div(Node& node) { return node[0] / checked_divisor(node[1]); }
Results import_reciprocal(Node& node) { return 1 / node[0]; }
Results import_where(Node& node) { return select(node[0], node[1], node[2]); }
Results import_log1p(Node& node) { return cast(log1p(widened(node[0])), node[0].dtype()); }
Results import_is_nan(Node& node) {
  return apply(ScalarOp::is_nan, as_narrow(node[0].dtype()) != nullptr ? convert(node[0], DType::float32) : node[0]);
}

Results import_is_inf(Node& node) {
  const Traced x = as_narrow(node[0].dtype()) != nullptr ? convert(node[0], DType::float32) : node[0];
  Traced found = full(node.context(), DType::boolean, x.shape(), 0);
  if (node.flag("detect_positive", true)) found = equal(x, kInfinity);
  if (node.flag("detect_negative", true)) found = found | equal(x, -kInfinity);
  return found;
}

Results import_erf(Node& node) {
  const Traced x = node[0];
  return cast(apply(ScalarOp::erf, is_float(x.dtype()) ? x : cast(x, DType::float64)), x.dtype());
}

/// Kahan's form: the rounding error of `exp(x)` cancels in the quotient.
Results import_expm1(Node& node) {
  const Traced x = widened(node[0]);
  const Traced power = exp(x);
  const Traced near_zero = select(equal(power, 1), x, (power - 1) * (x / log(power)));
  return cast(select(less(abs(x), 1), near_zero, power - 1), node[0].dtype());
}

/// By squaring, which is exact where a double is not. A negative exponent truncates to 0, or to ±1.
Traced integer_power(Traced base, const Traced& exponent) {
  const Traced odd = ~equal(exponent & 1, 0);
  const Traced inverse = select(equal(abs(base), 1), select(odd, base, 1), 0);
  // Any base but 0 and ±1 has overflowed 64 bits by then, and those need only the exponent's parity.
  constexpr int kExponentBits = 7;
  const Traced limited = minimum(exponent, 64 + (exponent & 1));
  Traced power = select(odd, base, 1);
  for (int bit = 1; bit < kExponentBits; ++bit) {
    base = base * base;
    power = select(equal(limited & (1 << bit), 0), power, power * base);
  }
  return select(less(exponent, 0), inverse, power);
}

Results import_pow(Node& node) {
  const Traced base = node[0];
  const Traced exponent = node[1];
  if (is_integer(base.dtype()) && is_integer(exponent.dtype()))
    return integer_power(base, cast(exponent, DType::int64));
  const Traced real =
      is_integer(base.dtype()) ? cast(base, DType::float64) : (exponent.dtype() == base.dtype() ? base : widened(base));
  return cast(apply(ScalarOp::pow, real, cast(exponent, real.dtype())), base.dtype());
}

Results import_mod(Node& node) {
  const Traced divisor = checked_divisor(node[1]);
  return node.flag("fmod") ? apply(ScalarOp::rem, node[0], divisor) : floored_remainder(node[0], divisor);
}

Results import_bit_shift(Node& node) {
  check(node.has("direction"), "the attribute 'direction' is missing");
  const bool is_left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return apply(is_left ? ScalarOp::shift_left : ScalarOp::shift_right, node[0], node[1]);
}

/// A bound that is left out is the type's greatest finite value, so an infinity does not pass.
Results import_clip(Node& node) {
  Traced x = node[0];
  const double greatest =
      greatest_finite(node.opset() < 11 && x.dtype() == DType::float64 ? DType::float32 : x.dtype());
  const auto limit = [&](ScalarOp op, std::string_view name, int position, double otherwise) {
    if (const Traced given = node.optional(position)) return apply(op, x, as_scalar(given));
    if (node.has(name)) return apply(op, x, node.real(name));
    return is_float(x.dtype()) ? apply(op, x, otherwise) : x;
  };
  x = limit(ScalarOp::max, "min", 1, -greatest);
  return limit(ScalarOp::min, "max", 2, greatest);
}

}  // namespace

double greatest_finite(DType dtype) {
  if (dtype == DType::float16) return 0x1.FFCp15;
  if (dtype == DType::bfloat16) return 0x1.FEp127;
  return dtype == DType::float32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

/// The rounding error of `1 + x` cancels in the quotient.
Traced log1p(const Traced& x) {
  const Traced shifted = 1 + x;
  const Traced near_zero = select(equal(shifted, 1), x, log(shifted) * (x / (shifted - 1)));
  return select(less(abs(x), 0.5), near_zero, log(shifted));
}

Traced floored_remainder(const Traced& a, const Traced& b) {
  if (a.size() == 1 && b.size() == 1 && is_signed_integer(a.dtype())) {
    // Padding to a multiple, `-size % window`, stays one simple expression.
    const std::optional<Shape> size = try_sizes(a);
    const std::optional<Shape> divisor = try_sizes(b);
    if (size && divisor && divisor->front().lower() > 0) {
      const Traced remainder = cast(from_size(a.context(), size->front() % divisor->front()), a.dtype());
      return reshape(remainder, Shape(std::max(a.rank(), b.rank()), 1));
    }
  }
  const Traced remainder = apply(ScalarOp::rem, a, b);
  if (is_unsigned_integer(a.dtype())) return remainder;
  const Traced moved = select(equal(less(remainder, 0), less(b, 0)), remainder, remainder + b);
  const Traced zero = is_float(a.dtype()) ? select(less(b, 0), a.number(-0.0), 0) : a.number(0);
  return select(equal(remainder, 0), zero, moved);
}

std::span<const Operator> elementwise_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"Abs", import_unary<ScalarOp::abs>},
      {"Acos", import_unary<ScalarOp::acos>},
      {"Acosh", import_unary<ScalarOp::acosh>},
      {"Add", import_binary<ScalarOp::add>},
      {"And", import_binary<ScalarOp::bit_and>},
      {"Asin", import_unary<ScalarOp::asin>},
      {"Asinh", import_unary<ScalarOp::asinh>},
      {"Atan", import_unary<ScalarOp::atan>},
      {"Atanh", import_unary<ScalarOp::atanh>},
      {"BitShift", import_bit_shift},
      {"BitwiseAnd", import_binary<ScalarOp::bit_and>},
      {"BitwiseNot", import_unary<ScalarOp::bit_not>},
      {"BitwiseOr", import_binary<ScalarOp::bit_or>},
      {"BitwiseXor", import_binary<ScalarOp::bit_xor>},
      {"Ceil", import_unary<ScalarOp::ceil>},
      {"Clip", import_clip},
      {"Cos", import_unary<ScalarOp::cos>},
      {"Cosh", import_unary<ScalarOp::cosh>},
      {"Div", import_div},
      {"Equal", import_binary<ScalarOp::equal>},
      {"Erf", import_erf},
      {"Exp", import_unary<ScalarOp::exp>},
      {"Expm1", import_expm1},
      {"Floor", import_unary<ScalarOp::floor>},
      {"Greater", import_mirrored<ScalarOp::less>},
      {"GreaterOrEqual", import_mirrored<ScalarOp::less_equal>},
      {"IsInf", import_is_inf},
      {"IsNaN", import_is_nan},
      {"Less", import_binary<ScalarOp::less>},
      {"LessOrEqual", import_binary<ScalarOp::less_equal>},
      {"Log", import_unary<ScalarOp::log>},
      {"Log1p", import_log1p},
      {"Max", import_variadic<ScalarOp::max>},
      {"Mean", import_mean},
      {"Min", import_variadic<ScalarOp::min>},
      {"Mod", import_mod},
      {"Mul", import_binary<ScalarOp::mul>},
      {"Neg", import_unary<ScalarOp::neg>},
      {"Not", import_unary<ScalarOp::bit_not>},
      {"Or", import_binary<ScalarOp::bit_or>},
      {"Pow", import_pow},
      {"Reciprocal", import_reciprocal},
      {"Round", import_unary<ScalarOp::round>},
      {"Sigmoid", import_unary<ScalarOp::sigmoid>},
      {"Sign", import_unary<ScalarOp::sign>},
      {"Sin", import_unary<ScalarOp::sin>},
      {"Sinh", import_unary<ScalarOp::sinh>},
      {"Softplus", import_unary<ScalarOp::softplus>},
      {"Sqrt", import_unary<ScalarOp::sqrt>},
      {"Sub", import_sub},
      {"Sum", import_variadic<ScalarOp::add>},
      {"Tan", import_unary<ScalarOp::tan>},
      {"Tanh", import_unary<ScalarOp::tanh>},
      {"Where", import_where},
      {"Xor", import_binary<ScalarOp::bit_xor>},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
