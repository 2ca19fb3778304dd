#include <gtest/gtest.h>

#include <source_location>

#include "cpu/backend.h"
#include "support/compare.h"
#include "support/quantized.h"

namespace tiercel::test {
namespace {

using ir::ScalarOp;
using ir::Value;

/// On every instruction set and with every tactic. Integers must be equal.
void check_codes(Sample& g, std::vector<Value*> outputs, const std::vector<Sizes>& runs = {{}},
                 std::source_location where = std::source_location::current()) {
  g.graph().outputs = std::move(outputs);
  std::vector<cpu::Settings> settings = {{.threads = 1, .banding = cpu::Banding::always}};
  for (const std::string_view name : cpu::instruction_sets()) settings.push_back({3, name});
  for (const cpu::Settings& each : settings) {
    const Target target{.make_backend = [&] { return cpu::make_backend(each); }};
    EXPECT_EQ(find_fault(target, g, runs, Match::close), std::nullopt)
        << "line " << where.line() << " on " << each.instruction_set;
  }
}

/// Weights of which none, a few and most would saturate a sum of two products in int16.
std::vector<Values> kinds_of_weights() {
  std::vector<Scalar> few(211, 3);
  few[0] = few[1] = few[2] = -128;
  std::vector<Scalar> small(211, -3);
  std::fill_n(small.begin(), 6, 64);
  return {Values::integers(-32, 32), Values::of(small), Values::integers(-64, 64), Values::of(few),
          all_codes(DType::int8),    Values::of({127}), Values::of({-128})};
}

/// The same for the other operand, with sums of eight at the edge of what is safe.
std::vector<Values> kinds_of_codes(DType code) {
  std::vector<Scalar> few(97, 2);
  few[0] = few[1] = few[40] = highest(code);
  return {all_codes(code), Values::integers(0, 127), Values::of({highest(code), highest(code), lowest(code)}),
          Values::of(few), Values::of({32}),         Values::of({32, 32, 33})};
}

TEST(CpuCodes, ProductsAreExactWhateverTheirWeights) {
  for (const DType code : {DType::uint8, DType::int8}) {
    Sample g;
    std::vector<Value*> outputs;
    const Expr rows = g.size(1, 200);
    for (const Values& left : kinds_of_codes(code)) {
      Value* x = g.input({rows, 70}, code, left);
      for (const Values& right : kinds_of_weights())
        outputs.push_back(g.add(ir::MatMul{}, {x, g.random({45, 70}, DType::int8, right)}));
    }
    check_codes(g, outputs, {{1}, {7}, {61}});
  }
}

TEST(CpuCodes, BatchesOfActivationsInAnyLayout) {
  Sample g;
  const Expr depth = g.size(0, 40);
  Value* a = g.input({3, 9, depth}, DType::uint8, all_codes(DType::uint8));
  Value* b = g.input({3, depth, 150}, DType::int8, all_codes(DType::int8));
  Value* sums = g.add(ir::MatMul{}, {g.pad(a, 1, 1, 1), g.permute(b, {0, 2, 1})});
  Value* scores =
      g.matmul(coded_input(g, {2, 5, 8}, {DType::uint8, 100}), coded_input(g, {2, 8, 7}, {DType::uint8, 3}));
  check_codes(g, {g.permute(sums, {2, 0, 1}), g.apply(ScalarOp::max, sums, 7), scores}, {{0}, {5}, {32}});
}

TEST(CpuCodes, ConvolutionsAreExact) {
  struct Layer {
    std::int64_t inputs, outputs, groups;
    WindowShape window;
  };
  for (const DType code : {DType::uint8, DType::int8}) {
    for (const auto& [inputs, outputs, groups, window] :
         {Layer{3, 10, 1, {7, 2, 3}}, Layer{32, 72, 1, {3, 1, 1}}, Layer{16, 5, 1, {3, 1, 0}},
          Layer{10, 36, 2, {3, 2, 2, 2}}, Layer{91, 91, 91, {3, 1, 1}}, Layer{8, 8, 8, {5, 2, 2}}}) {
      Sample g;
      Value* x = g.input({2, g.size(5, 20), 9, inputs}, code, all_codes(code));
      Value* weights =
          g.random({outputs, window.size, window.size, inputs / groups}, DType::int8, all_codes(DType::int8));
      check_codes(g, {g.conv(x, weights, window, groups)}, {{5}, {8}});
    }
  }
}

TEST(CpuCodes, ResidualNetworksWithZeroPointsAtAnySize) {
  for (const Encoding& by :
       {Encoding{DType::uint8}, Encoding{DType::int8}, Encoding{DType::int8, -100}, Encoding{DType::uint8, 37}}) {
    Sample fixed;
    check_codes(fixed, {coded_residual_network(fixed, {2, 13, 10, 3}, 16, by)});
    Sample g;
    check_codes(g, {coded_residual_network(g, {1, g.size(1, 20), g.size(1, 20), 3}, 19, by)}, {{1, 2}, {9, 6}});
  }
}

TEST(CpuCodes, EpiloguesThatRoundTwiceOrEndInFloats) {
  const Encoding by{DType::int8, 4, 0x1p-3};
  Sample g;
  Value* x = coded_input(g, {1, 6, 5, 20}, {DType::uint8, 120});
  const auto layer = [&] { return coded_conv(g, x, 20, {.size = 3, .pad = 1}); };
  Value* twice = quantized(g, g.relu(g.plus(requantized(g, layer(), by), x)), by);
  Value* clamped = g.apply(ScalarOp::min, g.relu(g.plus(layer(), g.input(x->shape))), 6.0);
  Value* shared = quantized(g, layer(), by);
  check_codes(g, {twice, clamped, shared, g.apply(ScalarOp::sigmoid, dequantized(g, shared, by)),
                  g.concat({quantized(g, layer(), by), shared}, 3)});
}

TEST(CpuCodes, NarrowWeights) {
  for (const int bits : {4, 8}) {
    Sample g;
    Value* x = g.input({g.size(1, 50), 1056});
    check_codes(g,
                {g.relu(g.with_bias(g.add(ir::MatMul{}, {x, blocked_weights(g, {37, 1056}, bits, 32, false)}))),
                 g.add(ir::MatMul{}, {g.apply(ScalarOp::neg, x), blocked_weights(g, {16, 1056}, bits, 16, true)}),
                 g.add(ir::MatMul{}, {g.apply(ScalarOp::abs, x), coded_weights(g, {5, 1056})})},
                {{1}, {2}, {13}});
  }
}

}  // namespace
}  // namespace tiercel::test
