#include <array>

#include "onnx/file/element_type.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/quantized/quantization.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

using Kind = NarrowType::Kind;

constexpr int kFloatMantissaBits = 23;
constexpr int kFloatBias = 127;

Traced shifted_left(const Traced& x, int bits) { return apply(ScalarOp::shift_left, x, bits); }
Traced shifted_right(const Traced& x, int bits) { return apply(ScalarOp::shift_right, x, bits); }

/// Gives int32 or float32. A byte has so few values that a table is the plainest way.
Traced decode(const Traced& x, const NarrowType& type) {
  if (is_8_bit_float(x.dtype())) return {x.context(), x.builder().cast(typed_codes(x), DType::float32)};
  const Traced codes = cast(bitcast(x, DType::uint8), DType::int32);
  if (type.is_integer()) {
    const int unused = 32 - static_cast<int>(type.bits);
    return type.kind == Kind::signed_integer ? shifted_right(shifted_left(codes, unused), unused)
                                             : codes & static_cast<int>(type.greatest_code());
  }
  Array table(DType::float32, {256});
  for (unsigned code = 0; code < table.size(); ++code) table.set(code, type.decode(code));
  return gather(constant(x.context(), table), x.shape(), {codes});
}

/// Integers wrap. ONNX leaves a float that is out of range undefined; it gives 0, as in ml_dtypes.
Traced encode_integer(const Traced& x, const NarrowType& type) {
  const Traced whole = cast(x, DType::int32);
  const Traced codes = whole & ((1 << type.bits) - 1);
  return is_float(x.dtype()) ? select(equal(decode(cast(codes, DType::uint8), type), whole), codes, 0) : codes;
}

Traced encode_power_of_two(const Traced& x, const NarrowType& type, bool saturate, std::string_view round_mode) {
  constexpr int kOne = 1 << kFloatMantissaBits;
  const int greatest = static_cast<int>(type.greatest_code());
  const Traced bits = bitcast(abs(x), DType::int32);
  // Code 0 is 2^-127, which float32 holds as a subnormal, where the bits are linear and not an exponent.
  const int carry = round_mode == "up" ? kOne - 1 : (round_mode == "nearest" ? kOne / 2 : 0);
  const int first_of_code_1 = round_mode == "up" ? (kOne / 2) + 1 : (round_mode == "nearest" ? kOne / 4 * 3 : kOne);
  const Traced code = select(less(bits, first_of_code_1), 0,
                             shifted_right(minimum(bits, (greatest + 1) * kOne) + carry, kFloatMantissaBits));
  return select(apply(ScalarOp::is_nan, x), greatest + 1, minimum(code, saturate ? greatest : greatest + 1));
}

Traced encode_float(const Traced& x, const NarrowType& type, bool saturate) {
  const int mantissa_bits = static_cast<int>(type.mantissa_bits);
  const int sign_bit = 1 << (type.bits - 1);
  const int greatest = static_cast<int>(type.greatest_code());
  const int least_exponent = 1 - type.bias;

  // Counting in units of the last place makes rounding carry into the exponent, and needs no case for subnormals.
  const Traced magnitude = minimum(abs(x), 2 * type.decode(greatest));
  const Traced exponent =
      maximum(shifted_right(bitcast(magnitude, DType::int32), kFloatMantissaBits) - kFloatBias, least_exponent);
  const Traced per_unit =
      bitcast(shifted_left((kFloatBias + mantissa_bits) - exponent, kFloatMantissaBits), DType::float32);
  const Traced units = cast(apply(ScalarOp::round, magnitude * per_unit), DType::int32);
  // The code after the greatest is infinity where the type has one, and NaN otherwise.
  const bool saturates = saturate || type.kind == Kind::finite_float;
  const Traced code =
      minimum(shifted_left(exponent - least_exponent, mantissa_bits) + units, saturates ? greatest : greatest + 1);

  const Traced is_nan = apply(ScalarOp::is_nan, x);
  const Traced sign = shifted_right(bitcast(x, DType::int32), 31) & sign_bit;
  switch (type.kind) {
    case Kind::unsigned_zero_float: return select(is_nan, sign_bit, select(equal(code, 0), 0, code | sign));
    case Kind::finite_float: return select(is_nan, sign_bit - sign, code | sign);
    default: return select(is_nan, sign_bit - 1, code) | sign;
  }
}

Traced cast_with_attributes(Node& node, DType dtype) {
  return convert(node[0], dtype, node.flag("saturate", true), node.choice("round_mode", {"up", "down", "nearest"}));
}

Results import_cast(Node& node) { return cast_with_attributes(node, node.dtype("to")); }
Results import_cast_like(Node& node) { return cast_with_attributes(node, node[1].dtype()); }

Results import_bit_cast(Node& node) {
  const DType dtype = node.dtype("to");
  check(bit_width(dtype) == bit_width(node[0].dtype()), "the two types differ in width");
  return bitcast(node[0], dtype);
}

}  // namespace

ir::Value* typed_codes(const Traced& x) {
  return is_8_bit_float(x.dtype()) ? x.builder().convert(ScalarOp::bitcast, x.dtype(), {x.value()}) : x.value();
}

Traced held_codes(ImportContext& context, ir::Value* codes) { return bitcast({context, codes}, codes->dtype); }

Traced convert(const Traced& x, DType dtype, bool saturate, std::string_view round_mode) {
  if (x.dtype() == dtype) return x;
  const NarrowType* from = as_narrow(x.dtype());
  const Traced plain = from != nullptr ? decode(x, *from) : x;
  const NarrowType* to = as_narrow(dtype);
  if (to == nullptr) return cast(plain, dtype);

  if (is_8_bit_float(dtype) && saturate) {
    return held_codes(x.context(),
                      x.builder().convert(ScalarOp::round_cast, dtype, {cast(plain, DType::float32).value()}));
  }
  Traced codes;
  if (to->is_integer()) {
    codes = encode_integer(plain, *to);
  } else if (to->kind == Kind::power_of_two) {
    codes = encode_power_of_two(cast(plain, DType::float32), *to, saturate, round_mode);
  } else {
    codes = encode_float(cast(plain, DType::float32), *to, saturate);
  }
  return bitcast(cast(codes, DType::uint8), dtype);
}

std::span<const Operator> cast_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"BitCast", import_bit_cast},
      {"Cast", import_cast},
      {"CastLike", import_cast_like},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
