#pragma once

#include "support/sample.h"

/// Quantised tensors whose scales are powers of two, so that every order of arithmetic gives the same values.
namespace tiercel::test {

struct Encoding {
  DType code = DType::int8;
  double zero_point = 0;
  double scale = 0x1p-6;
};

inline ir::Value* quantized(Sample& g, ir::Value* x, const Encoding& by) {
  return g.convert(ir::ScalarOp::quantize, by.code,
                   {x, g.scalar(x->dtype, by.scale), g.scalar(x->dtype, by.zero_point)});
}

inline ir::Value* dequantized(Sample& g, ir::Value* codes, const Encoding& by, DType dtype = DType::float32) {
  return g.convert(ir::ScalarOp::dequantize, dtype, {codes, g.scalar(dtype, by.scale), g.scalar(dtype, by.zero_point)});
}

inline ir::Value* requantized(Sample& g, ir::Value* x, const Encoding& by) {
  return dequantized(g, quantized(g, x, by), by);
}

inline Values all_codes(DType code) {
  return is_integer(code) ? Values::integers(lowest(code).real(), highest(code).real()) : Values::integers(-16, 16);
}

inline ir::Value* coded_input(Sample& g, const Shape& shape, const Encoding& by) {
  return dequantized(g, g.input(shape, by.code, all_codes(by.code)), by);
}

/// With a scale for each position of the first axis, and a zero point too if `zero_points` has several.
inline ir::Value* coded_weights(Sample& g, const Dims& dims, DType code = DType::int8,
                                const std::vector<Scalar>& zero_points = {0}) {
  Dims column(dims.size(), 1);
  column[0] = dims[0];
  return g.convert(
      ir::ScalarOp::dequantize, DType::float32,
      {g.random(dims, code, all_codes(code)), g.random(column, DType::float32, Values::of({0x1p-9, 0x1p-10, 0x1p-8})),
       g.random(column, DType::float32, Values::of(zero_points))});
}

inline ir::Value* with_coarse_bias(Sample& g, ir::Value* x) {
  return g.plus(x, g.random({x->shape.back().constant()}, DType::float32, Values::of({0.25, -0.5, 0.125, 0.0, 1.0})));
}

inline ir::Value* coded_conv(Sample& g, ir::Value* x, std::int64_t outputs, WindowShape window,
                             std::int64_t groups = 1) {
  Dims dims(x->rank(), window.size);
  dims.front() = outputs;
  dims.back() = x->shape.back().constant() / groups;
  return with_coarse_bias(g, g.conv(x, coded_weights(g, dims), window, groups));
}

/// A stem with a pool, and a residual block. Gives codes.
inline ir::Value* coded_residual_network(Sample& g, const Shape& image, std::int64_t width, const Encoding& by) {
  ir::Value* stem = g.relu(coded_conv(g, coded_input(g, image, by), width, {.size = 3, .pad = 1}));
  ir::Value* x = requantized(g, g.pool(ir::ScalarOp::max, stem, {1, 2}, {.size = 3, .stride = 2, .pad = 1}), by);
  ir::Value* inner = requantized(g, g.relu(coded_conv(g, x, width, {.size = 3, .pad = 1})), by);
  return quantized(g, g.relu(g.plus(coded_conv(g, inner, width, {}), x)), by);
}

/// Weights [columns, depth] of `bits` bits, with a scale for each block.
inline ir::Value* blocked_weights(Sample& g, const Dims& dims, int bits, std::int64_t block, bool has_zero_points) {
  const Shape shape = to_shape(dims);
  const auto by_block = [&](const Values& values) {
    return g.view(g.random({dims[0], dims[1] / block}, DType::float32, values), shape,
                  {{Expr::index(0, dims[0]), Expr::index(1, dims[1]) / block}, {}});
  };
  const double half = 1 << (bits - 1);
  return g.convert(ir::ScalarOp::dequantize, DType::float32,
                   {g.random(dims, DType::int8, Values::integers(-half, half - 1)),
                    by_block(Values::between(0.1 / half, 0.2 / half)),
                    has_zero_points ? by_block(Values::integers(-3, 3)) : g.scalar(DType::float32, 0)});
}

}  // namespace tiercel::test
