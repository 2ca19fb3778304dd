#include "core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/fail.h"

namespace tiercel {
namespace {

struct Facts {
  std::string_view name;
  std::size_t bytes;
};

Facts facts_of(DType dtype) {
  switch (dtype) {
    case DType::float32: return {"float32", 4};
    case DType::uint8: return {"uint8", 1};
    case DType::int8: return {"int8", 1};
    case DType::uint16: return {"uint16", 2};
    case DType::int16: return {"int16", 2};
    case DType::int32: return {"int32", 4};
    case DType::int64: return {"int64", 8};
    case DType::boolean: return {"bool", 1};
    case DType::float16: return {"float16", 2};
    case DType::float64: return {"float64", 8};
    case DType::uint32: return {"uint32", 4};
    case DType::uint64: return {"uint64", 8};
    case DType::bfloat16: return {"bfloat16", 2};
    case DType::float8_e4m3fn: return {"float8_e4m3fn", 1};
    case DType::float8_e4m3fnuz: return {"float8_e4m3fnuz", 1};
    case DType::float8_e5m2: return {"float8_e5m2", 1};
    case DType::float8_e5m2fnuz: return {"float8_e5m2fnuz", 1};
    case DType::uint4: return {"uint4", 1};
    case DType::int4: return {"int4", 1};
    case DType::float4_e2m1fn: return {"float4_e2m1fn", 1};
    case DType::float8_e8m0fnu: return {"float8_e8m0fnu", 1};
    case DType::uint2: return {"uint2", 1};
    case DType::int2: return {"int2", 1};
    case DType::float6_e2m3fn: return {"float6_e2m3fn", 1};
    case DType::float6_e3m2fn: return {"float6_e3m2fn", 1};
  }
  fail(ErrorCode::invalid_argument, "{} is not the number of an element type", static_cast<int>(dtype));
}

constexpr std::uint32_t kSignBit = 0x80000000U;
constexpr std::uint32_t kInfinityBits = 0x7F800000U;
constexpr std::uint32_t kExponentBiasGap = (127U - 15U) << 23U;

struct Float8 {
  explicit Float8(DType dtype)
      : mantissa_bits(dtype == DType::float8_e5m2 ? 2 : 3),
        least_exponent(dtype == DType::float8_e5m2 ? -14 : -6),
        greatest_code(dtype == DType::float8_e5m2 ? 0x7B : 0x7E) {}

  int mantissa_bits;
  int least_exponent;
  int greatest_code;
};

float power_of_two(int exponent) { return std::bit_cast<float>((127 + exponent) << 23); }

}  // namespace

std::size_t item_size(DType dtype) { return facts_of(dtype).bytes; }
std::string_view to_string(DType dtype) { return facts_of(dtype).name; }

std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::fp32: return "fp32";
    case Precision::tf32: return "tf32";
    case Precision::fp16: return "fp16";
    case Precision::bf16: return "bf16";
    case Precision::int8: return "int8";
    case Precision::fp8: return "fp8";
  }
  fail(ErrorCode::invalid_argument, "{} is not the number of a precision", static_cast<int>(precision));
}

std::uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits & kSignBit) >> 16U;
  const std::uint32_t magnitude = bits & ~kSignBit;
  if (magnitude > kInfinityBits) return sign | 0x7E00U;
  if (magnitude >= std::bit_cast<std::uint32_t>(65520.0F)) return sign | 0x7C00U;
  if (magnitude < std::bit_cast<std::uint32_t>(0x1p-14F)) {
    // Floats in [0.5, 1) have the spacing of float16's subnormals, so the addition does the rounding.
    return sign | (std::bit_cast<std::uint32_t>(std::fabs(value) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F));
  }
  return sign | ((magnitude - kExponentBiasGap + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U);
}

std::uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if ((bits & ~kSignBit) > kInfinityBits) return (bits >> 16U) | 0x40U;
  return (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

float from_float16(std::uint16_t bits) {
  const std::uint32_t sign = (bits & 0x8000U) << 16U;
  const std::uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return std::bit_cast<float>(sign | kInfinityBits | (magnitude << 13U));
  if (magnitude >= 0x400U) return std::bit_cast<float>(sign | ((magnitude << 13U) + kExponentBiasGap));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
}

float from_bfloat16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

std::uint8_t to_float8(float value, DType dtype) {
  const Float8 format(dtype);
  const int sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return sign | 0x7F;
  // Counting in units of the last place makes rounding carry into the exponent, and needs no case for subnormals.
  const float magnitude = std::min(std::abs(value), 0x1p16F);
  const int exponent = std::max((std::bit_cast<int>(magnitude) >> 23) - 127, format.least_exponent);
  const float units = (magnitude * power_of_two(format.mantissa_bits - exponent)) + 0x1p23F;
  const int code = ((exponent - format.least_exponent) << format.mantissa_bits) + (std::bit_cast<int>(units) & 0xFF);
  return sign | std::min(code, format.greatest_code);
}

float from_float8(std::uint8_t bits, DType dtype) {
  const Float8 format(dtype);
  const int code = bits & 0x7F;
  const float sign = bits == code ? 1 : -1;
  if (code > format.greatest_code) {
    using Limits = std::numeric_limits<float>;
    return std::copysign(code == 0x7C ? Limits::infinity() : Limits::quiet_NaN(), sign);
  }
  const int steps = std::max(code >> format.mantissa_bits, 1) - 1;
  const auto units = static_cast<float>(code - (steps << format.mantissa_bits));
  return sign * units * power_of_two(format.least_exponent + steps - format.mantissa_bits);
}

bool Scalar::is_zero() const { return std::bit_cast<std::uint64_t>(real()) == 0; }

bool Scalar::operator==(const Scalar& other) const {
  if (!is_real_ && !other.is_real_) return integer_ == other.integer_;
  return std::bit_cast<std::uint64_t>(real()) == std::bit_cast<std::uint64_t>(other.real());
}

Scalar lowest(DType dtype) {
  if (is_8_bit_float(dtype)) return -highest(dtype).real();
  if (is_float(dtype)) return -std::numeric_limits<double>::infinity();
  return is_signed_integer(dtype) ? -highest(dtype).integer() - 1 : 0;
}

Scalar highest(DType dtype) {
  if (is_8_bit_float(dtype)) return from_float8(Float8(dtype).greatest_code, dtype);
  if (is_float(dtype)) return std::numeric_limits<double>::infinity();
  if (dtype == DType::boolean) return 1;
  const std::size_t unused_bits = 64 - (8 * item_size(dtype)) + (is_signed_integer(dtype) ? 1 : 0);
  return static_cast<std::int64_t>(~std::uint64_t{0} >> unused_bits);
}

Scalar convert(Scalar value, DType from, DType to) {
  const double real =
      from == DType::uint64 ? static_cast<double>(static_cast<std::uint64_t>(value.integer())) : value.real();
  switch (to) {
    case DType::boolean: return real != 0 ? 1 : 0;
    case DType::float64: return real;
    case DType::float32: return static_cast<double>(static_cast<float>(real));
    case DType::float16: return static_cast<double>(from_float16(to_float16(static_cast<float>(real))));
    case DType::bfloat16: return static_cast<double>(from_bfloat16(to_bfloat16(static_cast<float>(real))));
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return static_cast<double>(from_float8(to_float8(static_cast<float>(real), to), to));
    default: break;
  }
  const std::size_t bits = 8 * item_size(to);
  if (!is_float(from) && !is_8_bit_float(from)) {
    const std::uint64_t raised = static_cast<std::uint64_t>(value.integer()) << (64 - bits);
    return is_signed_integer(to) ? static_cast<std::int64_t>(raised) >> (64 - bits)
                                 : static_cast<std::int64_t>(raised >> (64 - bits));
  }
  if (std::isnan(real)) return 0;
  if (real <= lowest(to).real()) return lowest(to);
  if (real >= std::ldexp(1.0, static_cast<int>(bits) - (is_signed_integer(to) ? 1 : 0))) return highest(to);
  return to == DType::uint64 ? static_cast<std::int64_t>(static_cast<std::uint64_t>(real))
                             : static_cast<std::int64_t>(real);
}

}  // namespace tiercel
