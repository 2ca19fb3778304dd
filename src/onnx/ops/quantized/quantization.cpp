#include "onnx/ops/quantized/quantization.h"

#include <array>
#include <bit>

#include "onnx/file/element_type.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

bool is_single(const Traced& parameter) { return known(parameter.size(), "the number of scales") == 1; }

Traced spread_by_attributes(Node& node, const Traced& parameter, const Traced& x) {
  return spread(parameter, x, node.integer("axis", 1), node.integer("block_size", 0));
}

/// The operands of the IR's `quantize` or `dequantize`, with parameters of `dtype`.
std::vector<ir::Value*> with_parameters(const Traced& x, const Quantization& by, DType dtype) {
  const Traced scale = convert(by.scale, dtype);
  const Traced zero_point = by.zero_point ? convert(by.zero_point, dtype) : scale.number(0);
  const Shape shape =
      broadcast_shapes(x.context(), x.shape(), broadcast_shapes(x.context(), scale.shape(), zero_point.shape()));
  return {typed_codes(broadcast(x, shape)), broadcast(scale, shape).value(), broadcast(zero_point, shape).value()};
}

Traced dequantized_as(const Traced& codes, const Quantization& by, DType dtype) {
  const NarrowType* narrow = as_narrow(codes.dtype());
  const Traced bytes = narrow != nullptr && narrow->is_integer() ? convert(codes, DType::int8) : codes;
  if (is_code(bytes.dtype())) {
    return {codes.context(), codes.builder().convert(ScalarOp::dequantize, dtype, with_parameters(bytes, by, dtype))};
  }
  const Traced x = convert(codes, dtype);
  return (by.zero_point ? x - convert(by.zero_point, dtype) : x) * convert(by.scale, dtype);
}

/// `x` is already divided by the scale. The zero point may be left out.
Traced quantized(const Traced& x, const Traced& zero_point, DType dtype, bool saturate = true) {
  const NarrowType* narrow = as_narrow(dtype);
  const bool is_integral = narrow == nullptr || narrow->is_integer();
  Traced y = is_integral ? apply(ScalarOp::round, widened(x)) : widened(x);
  if (zero_point) y = y + convert(zero_point, y.dtype());
  if (narrow != nullptr && is_integral) {
    const double greatest = narrow->greatest_code();
    y = clamp(y, narrow->kind == NarrowType::Kind::signed_integer ? -greatest - 1 : 0, greatest);
  }
  // A cast from a float to one of the IR's integers saturates.
  return convert(y, dtype, saturate);
}

Results import_quantize_linear(Node& node) { return quantize_linear(node, DType::uint8); }
Results import_dequantize_linear(Node& node) { return dequantize_linear(node, node[0]); }

Results import_dynamic_quantize_linear(Node& node) {
  const Quantization by = dynamic_quantization(node[0]);
  return {quantize(node[0], by, DType::uint8), by.scale, by.zero_point};
}

/// A parameter that is one value or lies along `axis` of `x`. One with more axes is laid out already.
Traced against(const Traced& parameter, const Traced& x, int axis) {
  if (parameter.rank() <= 1 && is_single(parameter)) return as_scalar(parameter);
  return parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter;
}

/// Integers become int32, so that sums of their products are exact.
Traced centred(const Traced& x, const Traced& zero_point, int axis) {
  const DType dtype = is_integer(x.dtype()) ? DType::int32 : DType::float32;
  const Traced laid_out = zero_point ? against(convert(zero_point, dtype), x, axis) : Traced();
  return dequantized_as(x, {full(x.context(), dtype, {}, 1), laid_out}, dtype);
}

Traced as_float(const Traced& x) { return cast(x, DType::float32); }

Results import_matmul_integer(Node& node) {
  return integer_product(node[0], node.optional(2), node[1], node.optional(3));
}

Results import_qlinear_matmul(Node& node) {
  const Traced total = integer_product(node[0], node[2], node[3], node[5]);
  const Traced factor = as_float(against(node[1], total, -2)) * as_float(against(node[4], total, -1));
  return quantize(as_float(total) * factor, {against(node[6], total, -2), against(node[7], total, -2)},
                  node[7].dtype());
}

Results import_conv_integer(Node& node) {
  return convolve(node, centred(node[0], node.optional(2), 1), centred(node[1], node.optional(3), 0), {});
}

Results import_qlinear_conv(Node& node) { return quantized_convolution(node, node[0]); }

/// Groups of digits, each group a number of `width` bits.
struct Packing {
  std::int64_t radix;
  std::int64_t width;
  Shape weights;  ///< Of the digits of a group.
};

Packing packing_of(Node& node) {
  constexpr std::int64_t kMostDigits = 63;
  if (node.has("bits")) {
    const std::int64_t bits = node.positive("bits");
    check(bits <= 8, "'bits' must be at most 8");
    return {std::int64_t{1} << bits, bits, {1}};
  }
  Packing packing{node.positive("radix"), 0, {}};
  const std::int64_t digits = node.positive("group_size");
  check(packing.radix >= 2 && packing.radix <= 256 && digits <= kMostDigits, "'radix' or 'group_size' is out of range");
  Expr weight = 1;
  for (; std::ssize(packing.weights) < digits; weight = weight * packing.radix) packing.weights.push_back(weight);
  packing.width = std::bit_width(static_cast<std::uint64_t>(weight.constant() - 1));
  return packing;
}

/// Splits each number of the last axis into digits of the given weights, and joins digits into numbers.
Traced to_digits(const Traced& x, const Shape& weights, std::int64_t radix) {
  const Traced digits =
      apply(ScalarOp::rem, unsqueeze(cast(x, DType::int64), x.rank()) / from_sizes(x.context(), weights), radix);
  return merge_axes(digits, x.rank() - 1, 2);
}

Traced from_digits(const Traced& x, const Shape& weights, const Expr& count) {
  const int last = x.rank() - 1;
  const Traced padded = pad(cast(x, DType::int64), last, 0, (count * std::ssize(weights)) - x.dim(last));
  return squeeze(
      sum(split_axis(padded, last, {count, std::ssize(weights)}) * from_sizes(x.context(), weights), {last + 1}),
      {last + 1});
}

Shape bit_weights(std::int64_t bits) {
  Shape weights;
  for (std::int64_t bit = 0; bit < bits; ++bit) weights.emplace_back(std::int64_t{1} << bit);
  return weights;
}

Results import_pack(Node& node) {
  const Packing packing = packing_of(node);
  const DType dtype = node.dtype("output_type", DType::uint8);
  check(dtype == DType::uint8 || dtype == DType::uint32, "words must be uint8 or uint32");
  const int axis = node.axis(node[0].rank(), -1);
  const Traced x = move_axis(node[0], axis, node[0].rank() - 1);
  const Traced groups = from_digits(x, packing.weights, ceil_div(x.dim(-1), std::ssize(packing.weights)));
  const Traced bits = to_digits(groups, bit_weights(packing.width), 2);
  const std::int64_t word = bit_width(dtype);
  return move_axis(cast(from_digits(bits, bit_weights(word), ceil_div(bits.dim(-1), word)), dtype), x.rank() - 1, axis);
}

Results import_unpack(Node& node) {
  const Packing packing = packing_of(node);
  check(node[0].dtype() == DType::uint8 || node[0].dtype() == DType::uint32, "words must be uint8 or uint32");
  const int axis = node.axis(node[0].rank(), -1);
  const int last = node[0].rank() - 1;
  const Expr count = to_size(node[1]);
  const Expr groups = ceil_div(count, std::ssize(packing.weights));
  const std::int64_t word = bit_width(node[0].dtype());
  require_equal(node.context(), node[0].dim(axis), ceil_div(groups * packing.width, word),
                "the count does not match the number of words");
  const Traced bits = to_digits(move_axis(node[0], axis, last), bit_weights(word), 2);
  const Traced digits =
      to_digits(from_digits(bits, bit_weights(packing.width), groups), packing.weights, packing.radix);
  return move_axis(cast(slice(digits, last, 0, count), DType::uint8), last, axis);
}

}  // namespace

Traced quantize(const Traced& x, const Quantization& by, DType dtype, bool saturate) {
  const bool is_composite = (is_8_bit_integer(dtype) || (is_8_bit_float(dtype) && saturate)) && is_float(x.dtype()) &&
                            x.dtype() != DType::float64;
  if (is_composite) {
    return held_codes(x.context(), x.builder().convert(ScalarOp::quantize, dtype, with_parameters(x, by, x.dtype())));
  }
  return quantized(x / convert(by.scale, x.dtype()), by.zero_point, dtype, saturate);
}

Traced dequantize(const Traced& codes, const Quantization& by) { return dequantized_as(codes, by, DType::float32); }

Quantization dynamic_quantization(const Traced& x) {
  const Axes axes = axis_range(0, x.rank());
  const Traced least = minimum(as_scalar(reduce(ScalarOp::min, x, axes)), 0);
  const Traced range = maximum(as_scalar(reduce(ScalarOp::max, x, axes)), 0) - least;
  const Traced scale = select(equal(range, 0), 1, range / 255);
  return {scale, quantized(-least / scale, {}, DType::uint8)};
}

Traced integer_product(const Traced& a, const Traced& a_zero_point, const Traced& b, const Traced& b_zero_point) {
  return matrix_product(centred(a, a_zero_point, -2), centred(b, b_zero_point, -1));
}

Traced dequantized_product(const Traced& a, const Quantization& of_a, const Traced& b, const Quantization& of_b,
                           const Traced& bias) {
  const Traced total = integer_product(a, of_a.zero_point, b, of_b.zero_point);
  const Traced scale = as_float(against(of_a.scale, total, -2)) * as_float(against(of_b.scale, total, -1));
  return dequantize(bias ? total + bias : total, {scale});
}

Traced product_with_quantized(const Traced& a, const Traced& b, const Quantization& of_b) {
  const Quantization of_a = dynamic_quantization(a);
  return dequantized_product(quantize(a, of_a, DType::uint8), of_a, b, of_b);
}

Traced spread(const Traced& parameter, const Traced& x, std::int64_t axis, std::int64_t block) {
  if (parameter.size() == 1 || (block <= 0 && is_single(parameter))) return as_scalar(parameter);
  const int along_axis = to_axis(axis, x.rank());
  if (block <= 0) return along(parameter, along_axis, x.rank());
  const Expr excess = (parameter.dim(along_axis) * block) - x.dim(along_axis);
  require(
      x.context(), excess,
      {"{} blocks of {} do not cover an axis of size {}", parameter.dim(along_axis), Expr(block), x.dim(along_axis)});
  return pad(repeat_each(parameter, along_axis, block), along_axis, 0, -excess);
}

Traced quantize_linear(Node& node, DType unless_stated) {
  const DType scale_type = node[1].dtype();
  const DType precision = node.dtype("precision", is_float(scale_type) ? scale_type : DType::float32);
  const Traced x = cast(node[0], precision);
  const Traced zero_point = node.optional(2) ? spread_by_attributes(node, node[2], x) : Traced();
  const DType dtype = node.dtype("output_dtype", zero_point ? zero_point.dtype() : unless_stated);
  return quantize(x, {spread_by_attributes(node, convert(node[1], precision), x), zero_point}, dtype,
                  node.flag("saturate", true));
}

Traced dequantize_linear(Node& node, const Traced& codes) {
  const auto parameter = [&](int position) {
    return spread_by_attributes(node, convert(node[position], DType::float32), codes);
  };
  return cast(dequantize(codes, {parameter(1), node.optional(2) ? parameter(2) : Traced()}),
              node.dtype("output_dtype", node[1].dtype()));
}

Traced quantized_convolution(Node& node, const Traced& x) {
  const Traced total = convolve(node, centred(x, node[2], 1), centred(node[3], node[5], 0), node.optional(8));
  const Traced factor = as_scalar(node[1]) * against(node[4], total, 1);
  return quantize(as_float(total) * factor, {as_scalar(node[6]), as_scalar(node[7])}, node[7].dtype());
}

std::span<const Operator> quantization_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"ConvInteger", import_conv_integer},
      {"DequantizeLinear", import_dequantize_linear},
      {"DynamicQuantizeLinear", import_dynamic_quantize_linear},
      {"MatMulInteger", import_matmul_integer},
      {"Pack", import_pack},
      {"QLinearConv", import_qlinear_conv},
      {"QLinearMatMul", import_qlinear_matmul},
      {"QuantizeLinear", import_quantize_linear},
      {"Unpack", import_unpack},
      {"com.microsoft.DequantizeLinear", import_dequantize_linear},
      {"com.microsoft.QuantizeLinear", import_quantize_linear},
      {"trt.DequantizeLinear", import_dequantize_linear},
      {"trt.QuantizeLinear", import_quantize_linear},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
