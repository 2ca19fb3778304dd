#pragma once

#include <cstdint>
#include <string>

#include "core/dtype.h"

namespace tiercel::onnx {

/// A type of 8 bits or fewer that the IR lacks. Its elements are held as uint8, one to a byte, in the low bits.
struct NarrowType {
  enum class Kind : std::uint8_t {
    unsigned_integer,
    signed_integer,
    finite_float,         ///< Every code is a number.
    float_with_nan,       ///< All ones, with either sign, is NaN.
    unsigned_zero_float,  ///< The code of -0 is NaN.
    ieee_float,           ///< The top exponent holds infinity and NaN.
    power_of_two,         ///< An exponent alone. All ones is NaN.
  };

  DType dtype;
  Kind kind;
  unsigned bits;
  unsigned mantissa_bits = 0;
  int bias = 0;

  [[nodiscard]] bool is_integer() const { return kind <= Kind::signed_integer; }
  [[nodiscard]] double decode(unsigned code) const;
  /// The code of the greatest finite value.
  [[nodiscard]] unsigned greatest_code() const;
};

/// Null for the IR's own types.
const NarrowType* as_narrow(DType dtype);

/// The type with ONNX's `number`, which may be one that is not supported.
DType to_dtype(std::int64_t number);
bool is_supported(DType dtype);
/// Fails as `unsupported`, naming the type.
DType supported(DType dtype);
/// How the IR holds a supported type.
DType storage_type(DType dtype);
unsigned bit_width(DType dtype);
std::string type_name(DType dtype);

}  // namespace tiercel::onnx
