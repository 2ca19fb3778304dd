#pragma once

#include "onnx/import/node.h"

/// The arithmetic of quantised models. Every quantised operator is written in these terms.
namespace tiercel::onnx {

/// A code stands for `(code - zero_point) * scale`. Both broadcast against the tensor. The zero point may be left out.
struct Quantization {
  Traced scale;
  Traced zero_point;
};

/// Importers hold 8-bit floats as bytes. These give them the IR's type for them, and take it off. Integers stay.
ir::Value* typed_codes(const Traced& x);
Traced held_codes(ImportContext& context, ir::Value* codes);

/// Divides in the type of `x`, and rounds ties to even.
Traced quantize(const Traced& x, const Quantization& by, DType dtype, bool saturate = true);
/// Gives float32.
Traced dequantize(const Traced& codes, const Quantization& by);
/// To uint8, over the range of `x`.
Quantization dynamic_quantization(const Traced& x);

/// The exact int32 product of two matrices of codes. A zero point that is a vector is by row of `a`, or by column of
/// `b`.
Traced integer_product(const Traced& a, const Traced& a_zero_point, const Traced& b, const Traced& b_zero_point);
/// The same in float32, with the scales applied. The bias is in units of their product, and may be left out.
Traced dequantized_product(const Traced& a, const Quantization& of_a, const Traced& b, const Quantization& of_b,
                           const Traced& bias = {});
/// Quantises the floats `a` first.
Traced product_with_quantized(const Traced& a, const Traced& b, const Quantization& of_b);

/// Lays a scale or a zero point out against `x`: one for the whole, for each slice of an axis, or for each block of it.
Traced spread(const Traced& parameter, const Traced& x, std::int64_t axis, std::int64_t block);

/// The standard operators, for those of other domains that differ only in a type or a layout.
Traced quantize_linear(Node& node, DType unless_stated);
Traced dequantize_linear(Node& node, const Traced& codes);
Traced quantized_convolution(Node& node, const Traced& x);

}  // namespace tiercel::onnx
