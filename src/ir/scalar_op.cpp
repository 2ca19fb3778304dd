#include "ir/scalar_op.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/fail.h"

namespace tiercel::ir {
namespace {

constexpr std::array<std::string_view, static_cast<std::size_t>(ScalarOp::dequantize) + 1> kNames{
    "cast",       "bitcast",    "round_cast",  "neg",      "abs",       "sign",       "floor",       "ceil",
    "round",      "sqrt",       "exp",         "log",      "sin",       "cos",        "tan",         "asin",
    "acos",       "atan",       "sinh",        "cosh",     "tanh",      "asinh",      "acosh",       "atanh",
    "erf",        "sigmoid",    "softplus",    "gelu",     "bit_not",   "is_nan",     "add",         "sub",
    "mul",        "div",        "rem",         "pow",      "min",       "max",        "bit_and",     "bit_or",
    "bit_xor",    "shift_left", "shift_right", "equal",    "less",      "less_equal", "check_index", "check_divisor",
    "check_size", "check_room", "select",      "quantize", "dequantize"};

[[noreturn]] void not_defined(ScalarOp op, DType dtype) {
  fail(ErrorCode::internal, "internal error, please report it: {} is not defined for {}", to_string(op),
       to_string(dtype));
}

int bit_width(DType dtype) { return 8 * static_cast<int>(item_size(dtype)); }

Scalar rounded(double value, DType dtype) {
  switch (dtype) {
    case DType::float64: return value;
    case DType::float16: return from_float16(to_float16(static_cast<float>(value)));
    case DType::bfloat16: return from_bfloat16(to_bfloat16(static_cast<float>(value)));
    default: return static_cast<float>(value);
  }
}

Scalar wrapped(std::uint64_t bits, DType dtype) {
  if (dtype == DType::boolean) return bits != 0 ? 1 : 0;
  const int unused = 64 - bit_width(dtype);
  if (is_signed_integer(dtype)) return static_cast<std::int64_t>(bits << unused) >> unused;
  return static_cast<std::int64_t>(bits << unused >> unused);
}

Scalar saturated(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  const double limit = std::ldexp(1.0, bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  if (value >= limit) return highest(dtype);
  if (value <= lowest(dtype).real()) return lowest(dtype);
  if (value < 0) return static_cast<std::int64_t>(value);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(value));
}

Scalar cast(Scalar x, DType from, DType to) {
  if (is_float(from) || is_8_bit_float(from)) {
    if (to == DType::boolean) return x.real() != 0 ? 1 : 0;
    return is_float(to) ? rounded(x.real(), to) : saturated(x.real(), to);
  }
  const auto bits = static_cast<std::uint64_t>(x.integer());
  if (!is_float(to)) return wrapped(bits, to);
  // Going through double would round a 64-bit integer twice.
  if (to == DType::float32) return from == DType::uint64 ? static_cast<float>(bits) : static_cast<float>(x.integer());
  return rounded(from == DType::uint64 ? static_cast<double>(bits) : x.real(), to);
}

Scalar round_cast(double x, DType to) {
  return is_8_bit_float(to) ? convert(x, DType::float32, to) : saturated(std::nearbyint(x), to);
}

Scalar quantize(std::span<const Scalar> operands, DType from, DType to) {
  const double steps = rounded(operands[0].real() / operands[1].real(), from).real();
  return round_cast((is_integer(to) ? std::nearbyint(steps) : steps) + operands[2].real(), to);
}

Scalar dequantize(std::span<const Scalar> operands, DType to) {
  if (is_float(to))
    return rounded(rounded(operands[0].real() - operands[2].real(), to).real() * operands[1].real(), to);
  return wrapped((operands[0].integer() - operands[2].integer()) * operands[1].integer(), to);
}

std::uint64_t bits_of(Scalar x, DType dtype) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<std::uint64_t>(x.real());
    case DType::float32: return std::bit_cast<std::uint32_t>(static_cast<float>(x.real()));
    case DType::float16: return to_float16(static_cast<float>(x.real()));
    case DType::bfloat16: return to_bfloat16(static_cast<float>(x.real()));
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return to_float8(static_cast<float>(x.real()), dtype);
    default: return static_cast<std::uint64_t>(x.integer());
  }
}

Scalar from_bits(std::uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::float64: return std::bit_cast<double>(bits);
    case DType::float32: return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::float16: return from_float16(static_cast<std::uint16_t>(bits));
    case DType::bfloat16: return from_bfloat16(static_cast<std::uint16_t>(bits));
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return from_float8(static_cast<std::uint8_t>(bits), dtype);
    default: return wrapped(bits, dtype);
  }
}

template <typename T>
bool compare(ScalarOp op, T a, T b) {
  if (op == ScalarOp::equal) return a == b;
  return op == ScalarOp::less ? a < b : a <= b;
}

double apply_real(ScalarOp op, DType dtype, double a, double b) {
  switch (op) {
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::sign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::ceil: return std::ceil(a);
    case ScalarOp::round: return std::nearbyint(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::exp: return std::exp(a);
    case ScalarOp::log: return std::log(a);
    case ScalarOp::sin: return std::sin(a);
    case ScalarOp::cos: return std::cos(a);
    case ScalarOp::tan: return std::tan(a);
    case ScalarOp::asin: return std::asin(a);
    case ScalarOp::acos: return std::acos(a);
    case ScalarOp::atan: return std::atan(a);
    case ScalarOp::sinh: return std::sinh(a);
    case ScalarOp::cosh: return std::cosh(a);
    case ScalarOp::tanh: return std::tanh(a);
    case ScalarOp::asinh: return std::asinh(a);
    case ScalarOp::acosh: return std::acosh(a);
    case ScalarOp::atanh: return std::atanh(a);
    case ScalarOp::erf: return std::erf(a);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-a));
    case ScalarOp::softplus: return std::fmax(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case ScalarOp::gelu: return 0.5 * a * std::erfc(-a / std::numbers::sqrt2);
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return a / b;
    case ScalarOp::rem: return std::fmod(a, b);
    case ScalarOp::pow: return std::pow(a, b);
    case ScalarOp::min: return a < b || std::isnan(a) ? a : b;
    case ScalarOp::max: return a > b || std::isnan(a) ? a : b;
    default: not_defined(op, dtype);
  }
}

/// Works on two's complement bits, since unsigned arithmetic wraps where signed arithmetic is undefined.
std::uint64_t apply_integer(ScalarOp op, DType dtype, std::int64_t x, std::int64_t y) {
  const auto a = static_cast<std::uint64_t>(x);
  const auto b = static_cast<std::uint64_t>(y);
  const bool is_signed = is_signed_integer(dtype);
  const bool is_negative = is_signed && x < 0;
  const bool shifts_out = b >= static_cast<std::uint64_t>(bit_width(dtype));
  switch (op) {
    case ScalarOp::neg: return 0 - a;
    case ScalarOp::abs: return is_negative ? 0 - a : a;
    case ScalarOp::sign: return is_negative ? ~std::uint64_t{0} : static_cast<std::uint64_t>(a != 0);
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::round: return a;
    case ScalarOp::bit_not: return dtype == DType::boolean ? a ^ 1U : ~a;
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div:
      if (b == 0) return 0;
      if (!is_signed) return a / b;
      return y == -1 ? 0 - a : static_cast<std::uint64_t>(x / y);
    case ScalarOp::rem:
      if (b == 0) return 0;
      if (!is_signed) return a % b;
      return y == -1 ? 0 : static_cast<std::uint64_t>(x % y);
    case ScalarOp::min: return (is_signed ? x < y : a < b) ? a : b;
    case ScalarOp::max: return (is_signed ? x < y : a < b) ? b : a;
    case ScalarOp::bit_and: return a & b;
    case ScalarOp::bit_or: return a | b;
    case ScalarOp::bit_xor: return a ^ b;
    case ScalarOp::shift_left: return shifts_out ? 0 : a << b;
    case ScalarOp::shift_right:
      if (is_signed) return static_cast<std::uint64_t>(x >> (shifts_out ? 63 : y));
      return shifts_out ? 0 : a >> b;
    default: not_defined(op, dtype);
  }
}

}  // namespace

std::string_view to_string(ScalarOp op) { return kNames.at(static_cast<std::size_t>(op)); }

Scalar apply(ScalarOp op, DType operand_type, DType result_type, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (op == ScalarOp::select) return a.integer() != 0 ? operands[1] : b;
  if (is_check(op)) return a;
  if (op == ScalarOp::cast) return cast(a, operand_type, result_type);
  if (op == ScalarOp::round_cast) return round_cast(a.real(), result_type);
  if (op == ScalarOp::quantize) return quantize(operands, operand_type, result_type);
  if (op == ScalarOp::dequantize) return dequantize(operands, result_type);
  if (op == ScalarOp::bitcast) return from_bits(bits_of(a, operand_type), result_type);
  if (op == ScalarOp::is_nan) return std::isnan(a.real()) ? 1 : 0;
  if (is_comparison(op)) {
    if (is_float(operand_type)) return compare(op, a.real(), b.real()) ? 1 : 0;
    if (operand_type != DType::uint64) return compare(op, a.integer(), b.integer()) ? 1 : 0;
    return compare(op, bits_of(a, operand_type), bits_of(b, operand_type)) ? 1 : 0;
  }
  if (is_float(operand_type)) return rounded(apply_real(op, operand_type, a.real(), b.real()), result_type);
  return wrapped(apply_integer(op, operand_type, a.integer(), b.integer()), result_type);
}

}  // namespace tiercel::ir
