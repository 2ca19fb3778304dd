#include "onnx/file/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/fail.h"

namespace tiercel::onnx {
namespace {

using enum NarrowType::Kind;

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {DType::float8_e4m3fn, float_with_nan, 8, 3, 7},
    {DType::float8_e4m3fnuz, unsigned_zero_float, 8, 3, 8},
    {DType::float8_e5m2, ieee_float, 8, 2, 15},
    {DType::float8_e5m2fnuz, unsigned_zero_float, 8, 2, 16},
    {DType::uint4, unsigned_integer, 4},
    {DType::int4, signed_integer, 4},
    {DType::float4_e2m1fn, finite_float, 4, 1, 1},
    {DType::float8_e8m0fnu, power_of_two, 8, 0, 127},
    {DType::uint2, unsigned_integer, 2},
    {DType::int2, signed_integer, 2},
    {DType::float6_e2m3fn, finite_float, 6, 3, 1},
    {DType::float6_e3m2fn, finite_float, 6, 2, 3},
});

bool is_native(DType dtype) { return is_float(dtype) || is_integer(dtype) || dtype == DType::boolean; }

}  // namespace

unsigned NarrowType::greatest_code() const {
  const unsigned magnitude_mask = (1U << (bits - 1)) - 1;
  switch (kind) {
    case unsigned_integer: return (1U << bits) - 1;
    case power_of_two: return (1U << bits) - 2;
    case float_with_nan: return magnitude_mask - 1;
    case ieee_float: return magnitude_mask - (1U << mantissa_bits);
    default: return magnitude_mask;
  }
}

double NarrowType::decode(unsigned code) const {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const unsigned sign_bit = 1U << (bits - 1);
  const unsigned magnitude = code & (sign_bit - 1);
  const double sign = (code & sign_bit) != 0 ? -1 : 1;
  if (kind == unsigned_integer) return code & greatest_code();
  if (kind == signed_integer) return static_cast<double>(magnitude) - (code & sign_bit);
  if (kind == power_of_two) return code > greatest_code() ? kNan : std::ldexp(1.0, static_cast<int>(code) - bias);
  if (kind == unsigned_zero_float && code == sign_bit) return kNan;
  if (kind == ieee_float && magnitude == greatest_code() + 1) return sign * std::numeric_limits<double>::infinity();
  if (magnitude > greatest_code()) return std::copysign(kNan, sign);
  const unsigned exponent = std::max(magnitude >> mantissa_bits, 1U);
  const unsigned significand = magnitude - ((exponent - 1) << mantissa_bits);
  return sign * std::ldexp(significand, static_cast<int>(exponent) - bias - static_cast<int>(mantissa_bits));
}

const NarrowType* as_narrow(DType dtype) {
  const auto* found = std::ranges::find(kNarrowTypes, dtype, &NarrowType::dtype);
  return found == kNarrowTypes.end() ? nullptr : found;
}

DType to_dtype(std::int64_t number) {
  if (number < 0 || number > std::numeric_limits<std::uint8_t>::max()) {
    fail(ErrorCode::invalid_model, "{} is not an element type", number);
  }
  return static_cast<DType>(number);
}

bool is_supported(DType dtype) { return is_native(dtype) || as_narrow(dtype) != nullptr; }

DType supported(DType dtype) {
  if (!is_supported(dtype)) fail(ErrorCode::unsupported, "the element type {} is not supported", type_name(dtype));
  return dtype;
}

DType storage_type(DType dtype) { return is_native(supported(dtype)) ? dtype : DType::uint8; }

unsigned bit_width(DType dtype) {
  const NarrowType* narrow = as_narrow(dtype);
  return narrow != nullptr ? narrow->bits : 8 * static_cast<unsigned>(item_size(dtype));
}

std::string type_name(DType dtype) {
  if (is_supported(dtype)) return std::string(to_string(dtype));
  switch (const int number = static_cast<int>(dtype)) {
    case 0: return "undefined";
    case 8: return "string";
    case 14: return "complex64";
    case 15: return "complex128";
    default: return fmt::format("number {}", number);
  }
}

}  // namespace tiercel::onnx
