#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/dtype.h"

namespace tiercel::ir {

/// Operands share one type, which is the result's, except where a comment says otherwise. Integers wrap around.
/// A back end may compute a 16-bit float in float32 and round it only at a `cast` or a store.
enum class ScalarOp : std::uint8_t {
  cast,     ///< To any type. Float to integer truncates and saturates, NaN giving 0. To bool is `!= 0`.
  bitcast,  ///< To a type of the same size.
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

  select,  ///< A bool, the value where it is true, and the value where it is false.
};

constexpr int arity(ScalarOp op) {
  if (op == ScalarOp::select) return 3;
  return op >= ScalarOp::add ? 2 : 1;
}
constexpr bool is_comparison(ScalarOp op) { return op >= ScalarOp::equal && op <= ScalarOp::less_equal; }
constexpr bool is_check(ScalarOp op) { return op == ScalarOp::check_index || op == ScalarOp::check_divisor; }
std::string_view to_string(ScalarOp op);

/// The reference for one element. `operand_type` is the type of the last operand.
Scalar apply(ScalarOp op, DType operand_type, DType result_type, std::span<const Scalar> operands);

}  // namespace tiercel::ir
