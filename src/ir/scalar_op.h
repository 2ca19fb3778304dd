#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.h"

namespace tiercel::ir {

/// Operands share one type, which is the result's, except where a comment says otherwise. Integers wrap around.
/// A back end may compute a 16-bit float in float32 and round it only at a `cast` or a store.
enum class ScalarOp : std::uint8_t {
  cast,  ///< To any type but an 8-bit float. Float to integer truncates and saturates, NaN giving 0. To bool is `!= 0`.
  bitcast,  ///< To a type of the same size.
  /// From float32 to an 8-bit integer or float: to the nearest, with ties to even, and saturating.
  /// NaN gives the integer 0.
  round_cast,
  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  ///< Ties to even.
  sqrt,
  exp,
  log,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  softplus,  ///< log(1 + exp(x)), without overflow.
  gelu,      ///< The exact form, with erf.
  bit_not,   ///< Logical on bool, as are `bit_and`, `bit_or` and `bit_xor`.
  is_nan,    ///< Gives bool.

  add,
  sub,
  mul,
  div,  ///< Integers truncate, and a divisor of zero gives zero.
  rem,  ///< Has the dividend's sign, as in C. An integer divisor of zero gives zero.
  pow,  ///< Floats only.
  min,  ///< `min` and `max` propagate NaN.
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< A shift by the type's width or more shifts everything out.
  shift_right,
  equal,  ///< The three comparisons give bool.
  less,
  less_equal,
  /// These give their first operand. Where their second, a bool, is false, the run fails and names the node.
  check_index,
  check_divisor,
  check_size,  ///< Its origin is the whole complaint.
  check_room,

  select,  ///< A bool, the value where it is true, and the value where it is false.
  /// Composites, which the passes replace: no back end sees them. Their last operands are a scale and a zero point.
  quantize,    ///< `x / scale`, rounded, plus the zero point, and saturated to an 8-bit type.
  dequantize,  ///< `(code - zero point) * scale`, in the type of those two: float32 or int32.
};

constexpr int arity(ScalarOp op) {
  if (op >= ScalarOp::select) return 3;
  return op >= ScalarOp::add ? 2 : 1;
}
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::equal && op <= ScalarOp::less_equal; }
constexpr bool is_check(ScalarOp op) { return op >= ScalarOp::check_index && op <= ScalarOp::check_room; }
constexpr bool is_quantization(ScalarOp op) { return op >= ScalarOp::quantize; }
std::string_view to_string(ScalarOp op);

/// The reference for one element. `operand_type` is the type of the last operand.
Scalar apply(ScalarOp op, DType operand_type, DType result_type, std::span<const Scalar> operands);

}  // namespace tiercel::ir
