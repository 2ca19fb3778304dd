// Products of 8-bit codes, and of weights that stay narrow, on every tile that a GPU has for them.
#include "backends/suite.h"
#include "support/quantized.h"

namespace tiercel::test {
namespace {

constexpr Encoding kSignedCodes{};
constexpr Encoding kUnsignedCodes{.code = DType::uint8, .zero_point = 100};

Value* times_weights(Sample& g, Value* x, Value* weights) { return g.add(ir::MatMul{}, {x, weights}); }

TEST_P(Backends, CodesInDeepAndThinProducts) {
  for (const Encoding& by : {kSignedCodes, kUnsignedCodes, Encoding{DType::float8_e4m3fn}}) {
    const DType code = is_integer(by.code) ? DType::int8 : by.code;
    for (const Dims& dims : {Dims{131, 72, 528}, Dims{5, 40, 1024}}) {
      Sample g;
      Value* x = coded_input(g, {dims[0], dims[2]}, by);
      check(g, {with_coarse_bias(g, times_weights(g, x, coded_weights(g, {dims[1], dims[2]}, code)))});
    }
  }
}

TEST_P(Backends, CodesInConvolutionsOfEveryKind) {
  for (const Encoding& by : {kSignedCodes, kUnsignedCodes}) {
    Sample g;
    check(g, {dequantized(g, coded_residual_network(g, {2, 21, 19, 3}, 64, by), by)});
  }
  Sample g;
  Value* x = coded_input(g, {1, 12, 14, 32}, kUnsignedCodes);
  check(g, {coded_conv(g, x, 32, {.size = 5, .pad = 2}, 32), coded_conv(g, x, 48, {.size = 3, .stride = 2, .pad = 1})});
}

TEST_P(Backends, CodesFromOneProductIntoTheNext) {
  for (const Encoding& by : {kSignedCodes, kUnsignedCodes}) {
    Sample g;
    Value* sums = times_weights(g, coded_input(g, {150, 64}, by), coded_weights(g, {192, 64}));
    Value* codes = quantized(g, g.relu(g.plus(sums, coded_input(g, {150, 192}, by))), by);
    check(g, {times_weights(g, dequantized(g, codes, by), coded_weights(g, {64, 192})), codes});
  }
}

TEST_P(Backends, CodesFromAStemIntoAPool) {
  for (const Encoding& by : {kSignedCodes, Encoding{.code = DType::uint8}}) {
    Sample g;
    Value* stem = g.relu(coded_conv(g, coded_input(g, {2, 45, 38, 3}, by), 64, {.size = 7, .stride = 2, .pad = 3}));
    check_exactly(g, {g.pool(ir::ScalarOp::max, quantized(g, stem, by), {1, 2}, {3, 2, 1})});
  }
}

TEST_P(Backends, CodesAreRoundedOnBothSidesOfARelu) {
  for (const Encoding& by : {kSignedCodes, kUnsignedCodes}) {
    Sample g;
    Value* sums = times_weights(g, coded_input(g, {37, 32}, by), coded_weights(g, {48, 32}));
    check_exactly(g, {quantized(g, g.relu(requantized(g, sums, by)), by)});
  }
}

TEST_P(Backends, MaxPoolsOfPackedCodes) {
  for (const auto& [dtype, least] : {std::pair{DType::int8, -128}, {DType::uint8, 0}}) {
    Sample g;
    Value* x = g.input({2, 13, 17, 48}, dtype, Values::integers(least, least + 255));
    check_exactly(g, {g.pool(ir::ScalarOp::max, x, {1, 2}, {3, 2, 1}), g.pool(ir::ScalarOp::max, x, {1, 2}, {2, 2})});
  }
}

TEST_P(Backends, NarrowWeightsWithFewAndManyRows) {
  for (const int64_t rows : {3, 100}) {
    Sample g;
    Value* x = g.input({rows, 256});
    Value* hidden = g.relu(times_weights(g, x, blocked_weights(g, {96, 256}, 4, 32, true)));
    check(g, {times_weights(g, hidden, blocked_weights(g, {40, 96}, 8, 96, false))});
  }
}

}  // namespace
}  // namespace tiercel::test
