#pragma once

#include <cstdint>
#include <limits>

#include "tiercel/types.h"

namespace tiercel {

constexpr double kLargestFloat16 = 65504;

constexpr bool is_16_bit_float(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || is_16_bit_float(dtype);
}
constexpr bool is_signed_integer(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 || dtype == DType::int64;
}
constexpr bool is_unsigned_integer(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32 || dtype == DType::uint64;
}
constexpr bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
constexpr bool is_8_bit_integer(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }
/// These are stored, moved, converted and multiplied as matrices. They have no other arithmetic, and are not
/// `is_float`.
constexpr bool is_8_bit_float(DType dtype) { return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2; }
/// The type of a quantised tensor.
constexpr bool is_code(DType dtype) { return is_8_bit_integer(dtype) || is_8_bit_float(dtype); }

/// Conversions between float and the bits of a 16-bit float. They round to nearest, ties to even.
std::uint16_t to_float16(float value);
std::uint16_t to_bfloat16(float value);
float from_float16(std::uint16_t bits);
float from_bfloat16(std::uint16_t bits);
/// The same for an 8-bit float. What is too large, infinity included, gives the greatest finite value.
std::uint8_t to_float8(float value, DType dtype);
float from_float8(std::uint8_t bits, DType dtype);

/// One element of any type. Floats are held as double; integers and bool as int64 (uint64 by its bits).
class Scalar {
 public:
  constexpr Scalar() = default;
  constexpr Scalar(double value) : real_(value), is_real_(true) {}
  constexpr Scalar(std::int64_t value) : integer_(value) {}
  constexpr Scalar(int value) : integer_(value) {}

  [[nodiscard]] constexpr double real() const { return is_real_ ? real_ : static_cast<double>(integer_); }
  /// A float is truncated and saturates, NaN giving 0.
  [[nodiscard]] constexpr std::int64_t integer() const {
    if (!is_real_) return integer_;
    if (real_ >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
    if (real_ <= -0x1p63) return std::numeric_limits<std::int64_t>::min();
    return real_ > -0x1p63 ? static_cast<std::int64_t>(real_) : 0;
  }
  /// True for 0 and +0.0, whose bits are all clear.
  [[nodiscard]] bool is_zero() const;
  /// Compares bits, so that NaN equals itself and -0.0 differs from 0.0.
  bool operator==(const Scalar& other) const;

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  bool is_real_ = false;
};

/// The least and greatest values of a type: the infinities for floats of 16 bits or more.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

/// Floats round to nearest and integers wrap. Float to integer truncates and saturates, NaN giving 0.
Scalar convert(Scalar value, DType from, DType to);

}  // namespace tiercel
