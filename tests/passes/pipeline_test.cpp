#include "passes/pipeline.h"

#include <gtest/gtest.h>

#include <map>
#include <numbers>

#include "ir/reference/reference.h"
#include "passes/patterns.h"
#include "support/compare.h"
#include "support/quantized.h"

namespace tiercel::test {
namespace {

using ir::ScalarOp;
using ir::Value;
using Census = std::map<std::string, int>;

/// Optimises the sample, checks that its values are kept, and counts the nodes that compute something.
Census optimized(Sample& g, std::vector<Value*> outputs, const passes::Capabilities& capabilities = {}) {
  g.graph().outputs = std::move(outputs);
  const ir::Graph result = passes::optimize(g.graph(), capabilities);
  const std::vector<Array> inputs = g.draw_inputs({}, 0);
  const std::vector<Array> wanted = ir::evaluate(g.graph(), inputs);
  const std::vector<Array> got = ir::evaluate(result, inputs);
  for (std::size_t i = 0; i < wanted.size(); ++i) EXPECT_EQ(find_difference(got[i], wanted[i], 1e-5), std::nullopt);
  Census census;
  for (const auto& node : result.nodes()) {
    const auto* elementwise = std::get_if<ir::Elementwise>(&node->op);
    ++census[std::string(elementwise != nullptr ? ir::to_string(elementwise->op) : ir::name_of(node->op))];
  }
  for (const char* free : {"Input", "Constant", "View"}) census.erase(free);
  return census;
}

Value* one_plus_erf(Sample& g, Value* x, double divisor) {
  return g.apply(ScalarOp::add, g.apply(ScalarOp::erf, g.apply(ScalarOp::div, x, divisor)), 1.0);
}

Value* mean(Sample& g, Value* x, int axis, double count) {
  return g.apply(ScalarOp::div, g.reduce(ScalarOp::add, x, {axis}), count);
}

Value* written_out_norm(Sample& g, Value* x, double count) {
  Value* centred = g.apply(ScalarOp::sub, x, mean(g, x, 1, count));
  Value* variance = mean(g, g.apply(ScalarOp::pow, centred, 2.0), 1, count);
  return g.apply(ScalarOp::div, centred, g.apply(ScalarOp::sqrt, g.apply(ScalarOp::add, variance, 1e-5)));
}

Value* written_out_attention(Sample& g, int softmax_axis) {
  Value* q = g.apply(ScalarOp::mul, g.input({2, 3, 7, 8}), 0.3);
  Value* k = g.apply(ScalarOp::mul, g.permute(g.input({2, 7, 3, 8}), {0, 2, 3, 1}), 0.7);
  Value* scores = g.plus(g.apply(ScalarOp::div, g.matmul(q, k), 3.0), g.input({3, 7, 7}));
  return g.matmul(g.add(ir::Softmax{softmax_axis}, {scores}), g.input({7, 5}));
}

TEST(Passes, RecogniseGeluWhereverItsHalfStands) {
  Sample g;
  Value* x = g.input({5, 9});
  Value* y = g.input({5, 9});
  Value* last = g.apply(ScalarOp::mul, g.times(x, one_plus_erf(g, x, std::numbers::sqrt2)), 0.5);
  Value* first = g.times(g.apply(ScalarOp::mul, y, 0.5), one_plus_erf(g, y, std::numbers::sqrt2));
  EXPECT_EQ(optimized(g, {last, first}), (Census{{"gelu", 2}}));
}

TEST(Passes, KeepChannelsLastThroughAGroupNorm) {
  Sample g;
  Value* image = g.permute(g.relu(g.input({2, 20, 21, 12})), {0, 3, 1, 2});
  Value* normed = g.add(ir::Norm{{2}, 1e-5}, {g.reshape(image, {2, 3, 4 * 20 * 21})});
  optimized(g, {g.relu(g.reshape(g.times(normed, g.random({3, 1})), image->shape))});
  const ir::Graph result = passes::optimize(g.graph());
  for (const auto& node : result.nodes()) {
    if (!std::holds_alternative<ir::Norm>(node->op) && !std::holds_alternative<ir::Elementwise>(node->op)) continue;
    const Shape& shape = node->results[0].shape;
    EXPECT_TRUE(shape == (Shape{2, 20, 21, 3, 4}) || shape == (Shape{2, 20, 21, 12})) << to_string(shape);
  }
}

TEST(Passes, LeaveWhatOnlyLooksLikeAPattern) {
  Sample g;
  Value* x = g.input({2, 6, 3});
  const Census census =
      optimized(g, {g.times(x, one_plus_erf(g, x, 1.5)), written_out_norm(g, x, 5), written_out_attention(g, 2)});
  for (const char* composite : {"gelu", "Norm", "Attention"}) EXPECT_FALSE(census.contains(composite)) << composite;
}

TEST(Passes, RecogniseNormsAndAttention) {
  Sample g;
  Census census = optimized(g, {written_out_norm(g, g.input({2, 6, 3}), 6), written_out_attention(g, 3)});
  EXPECT_EQ(census, (Census{{"Attention", 1}, {"Norm", 1}}));
}

TEST(Passes, DecomposeTheAttentionThatABackEndDeclines) {
  Sample g;
  Census census = optimized(g, {written_out_attention(g, 3)},
                            {.takes_attention = [](const ir::Attention&, const ir::Node&) { return false; }});
  EXPECT_EQ(census, (Census{{"MatMul", 2}, {"Softmax", 1}, {"add", 1}, {"mul", 1}}));
}

TEST(Passes, FoldBatchNormAndPaddingIntoAConvolutionBetweenTransposes) {
  Sample g;
  Value* padded = g.pad(g.pad(g.input({2, 4, 6, 7}), 2, 1, 2), 3, 0, 1);
  Value* x = g.permute(g.with_bias(g.conv(g.permute(padded, {0, 2, 3, 1}), 5, {3})), {0, 3, 1, 2});
  x = g.plus(g.times(x, g.random({5, 1, 1})), g.random({5, 1, 1}));
  EXPECT_EQ(optimized(g, {g.relu(x)}), (Census{{"Conv", 1}, {"add", 1}, {"max", 1}}));
}

TEST(Passes, FoldLinearLayersOnlyWhereThatSavesWork) {
  Sample g;
  EXPECT_EQ(optimized(g, {g.linear(g.linear(g.input({3, 8}), 32), 4)})["MatMul"], 1);
  Sample bottleneck;
  EXPECT_EQ(optimized(bottleneck, {bottleneck.linear(bottleneck.linear(bottleneck.input({3, 32}), 2), 32)})["MatMul"],
            2);
  Sample joined;
  Value* both = joined.concat({joined.input({3, 5}), joined.linear(joined.input({3, 8}), 8)}, 1);
  EXPECT_EQ(optimized(joined, {joined.linear(both, 16)})["MatMul"], 1);
}

TEST(Passes, MergeLayersThatShareTheirRowsInAnyOrder) {
  Sample g;
  Value* x = g.input({2, 5, 12});
  EXPECT_EQ(optimized(g, {g.linear(x, 8), g.linear(g.slice(x, 0, 1, 2, -1), 16), g.matmul(x, g.weights({12, 8}))}),
            (Census{{"MatMul", 1}, {"add", 1}}));
}

TEST(Passes, MergeNarrowLayersApartFromAlignedOnes) {
  Sample g;
  Value* x = g.input({7, 12});
  EXPECT_EQ(
      optimized(g, {g.linear(x, 1), g.linear(x, 16), g.linear(x, 4), g.linear(x, 10), g.linear(x, 8), g.linear(x, 21)}),
      (Census{{"MatMul", 3}, {"add", 3}}));
}

TEST(Passes, FoldConstantsWithoutSpreadingThem) {
  Sample g;
  const Shape huge{1 << 20, 1 << 20};
  g.graph().outputs = {g.apply(ScalarOp::exp, g.broadcast(g.random({1 << 20}), huge))};
  const ir::Graph result = passes::optimize(g.graph());
  ASSERT_NE(result.outputs[0]->made_by<ir::View>(), nullptr);
  ASSERT_NE(result.outputs[0]->operand(0)->made_by<ir::Constant>(), nullptr);
  EXPECT_EQ(product(result.outputs[0]->operand(0)->shape), Expr(1 << 20));
}

TEST(Passes, PoolBeforeTheActivationUnlessAWindowIsAllPadding) {
  for (const std::int64_t pad : {0, 2}) {
    Sample g;
    Value* x = g.relu(g.with_bias(g.conv(g.input({1, 8, 8, 3}), 4, {3})));
    optimized(g, {g.pool(ScalarOp::max, x, {1, 2}, {2, 2, pad})}, {.pools_convolutions = true});
    const ir::Graph result = passes::optimize(g.graph(), {.pools_convolutions = true});
    EXPECT_EQ(result.outputs[0]->made_by<ir::WindowReduce>() != nullptr, pad == 2);
  }
}

const passes::Capabilities kTakesCodes{.int8_products = true, .fp8_products = true, .packed_products = true};

int products_of_codes(Sample& g, const passes::Capabilities& capabilities = kTakesCodes) {
  const ir::Graph result = passes::optimize(g.graph(), capabilities);
  return static_cast<int>(std::ranges::count_if(
      result.nodes(), [](const auto& node) { return ir::is_product_of_codes(node->results.data()); }));
}

TEST(Passes, JoinShallowProductsThatAreSummed) {
  for (const auto& [width, products] : {std::pair{64, 1}, {32, 2}}) {
    Sample g;
    Value* sum = g.plus(g.linear(g.relu(g.input({3, 5, 16})), width), g.linear(g.relu(g.input({3, 5, 24})), width));
    EXPECT_EQ(optimized(g, {sum}, {.joins_summed_products = true})["MatMul"], products);
  }
}

TEST(Passes, LeaveSummedProductsApartWhereAnInputWouldHaveToBeCopied) {
  Sample g;
  Value* sum = g.plus(g.linear(g.input({3, 5, 16}), 64), g.linear(g.relu(g.input({3, 5, 24})), 64));
  EXPECT_EQ(optimized(g, {sum}, {.joins_summed_products = true})["MatMul"], 2);
}

/// The shape of the one node of the optimised graph that `is_wanted`.
Shape optimized_shape(Sample& g, const passes::Capabilities& capabilities, bool (*is_wanted)(const Value*)) {
  const ir::Graph result = passes::optimize(g.graph(), capabilities);
  for (const auto& node : result.nodes()) {
    if (is_wanted(node->results.data())) return node->results[0].shape;
  }
  return {};
}

TEST(Passes, ComputeOnlyWhatIsGathered) {
  for (const auto& [picks, computed] : {std::pair{3, 3 * 8}, {30, 40 * 8}}) {
    Sample g;
    Value* table = g.permute(g.apply(ScalarOp::div, g.input({40, 8}), g.input({40, 1}, Values::between(1, 2))), {1, 0});
    const Shape shape{8, picks};
    Value* rows = g.broadcast(g.input({picks}, DType::int64, Values::integers(0, 39)), shape);
    optimized(g, {g.add(ir::Gather{{Expr::index(0, 8), std::nullopt}}, {table, rows})});
    EXPECT_EQ(product(optimized_shape(g, {}, [](const Value* x) { return passes::is_op(x, ScalarOp::div); })),
              computed);
  }
}

TEST(Passes, PadAnOddNumberOfClassesBeforeASoftmax) {
  Sample g;
  optimized(g, {g.add(ir::Softmax{1}, {g.linear(g.input({6, 16}), 21)})}, {.aligns_channels = true});
  const auto is_product = [](const Value* x) { return x->made_by<ir::MatMul>() != nullptr; };
  EXPECT_EQ(optimized_shape(g, {.aligns_channels = true}, is_product), (Shape{6, 24}));
}

TEST(Passes, LeaveOneMultiplyAddAndOneRoundingAfterAProductOfCodes) {
  for (const Encoding& by : {Encoding{DType::uint8}, Encoding{DType::int8, -128}}) {
    Sample g;
    EXPECT_EQ(
        optimized(g, {coded_residual_network(g, {2, 9, 8, 3}, 8, by)}, kTakesCodes),
        (Census{
            {"Conv", 2}, {"MatMul", 1}, {"WindowReduce", 1}, {"cast", 4}, {"mul", 3}, {"add", 4}, {"round_cast", 3}}));
    EXPECT_EQ(products_of_codes(g), 3);
    EXPECT_EQ(products_of_codes(g, {}), 0);
  }
}

TEST(Passes, RoundOnceAroundARelu) {
  Sample g;
  Value* sums = g.add(ir::MatMul{}, {coded_input(g, {5, 16}, {}), coded_weights(g, {8, 16})});
  EXPECT_EQ(optimized(g, {quantized(g, g.relu(requantized(g, sums, {})), {})}, kTakesCodes),
            (Census{{"MatMul", 1}, {"cast", 1}, {"mul", 1}, {"max", 1}, {"round_cast", 1}}));
}

TEST(Passes, KeepShallowSiblingsApartWhereOneIsQuantised) {
  for (const auto& [depth, products] : {std::pair{64, 2}, {256, 1}}) {
    Sample g;
    Value* x = coded_input(g, {5, depth}, {});
    const auto sibling = [&, k = depth] { return g.add(ir::MatMul{}, {x, coded_weights(g, {16, k})}); };
    optimized(g, {quantized(g, sibling(), {}), g.relu(sibling())}, kTakesCodes);
    EXPECT_EQ(products_of_codes(g), products);
  }
}

TEST(Passes, CorrectForZeroPointsAtEveryBorder) {
  for (const WindowShape window :
       {WindowShape{3, 1, 1}, WindowShape{7, 2, 3}, WindowShape{3, 1, 4, 2}, WindowShape{2, 3, 0}}) {
    for (const std::int64_t groups : {1, 2}) {
      Sample g;
      Value* x = coded_input(g, {2, 5, 6, 4}, {DType::uint8, 37});
      Value* weights = coded_weights(g, {6, window.size, window.size, 4 / groups}, DType::uint8, {120, 128, 131});
      optimized(g, {g.conv(x, weights, window, groups)}, kTakesCodes);
      EXPECT_EQ(products_of_codes(g), 2);
    }
  }
}

TEST(Passes, MultiplyCodesOfTwoActivationsAndOfFloat8) {
  Sample g;
  Value* scores =
      g.matmul(coded_input(g, {2, 5, 8}, {DType::uint8, 100}), coded_input(g, {2, 8, 7}, {DType::uint8, 3}));
  const Encoding float8{DType::float8_e4m3fn};
  Value* rows = requantized(g, g.input({5, 16}), float8);
  Value* layer = g.relu(with_coarse_bias(g, g.add(ir::MatMul{}, {rows, coded_weights(g, {9, 16}, float8.code)})));
  optimized(g, {scores, requantized(g, layer, float8)}, kTakesCodes);
  EXPECT_EQ(products_of_codes(g), 2);
  EXPECT_EQ(products_of_codes(g, {.int8_products = true}), 1);
  EXPECT_EQ(
      products_of_codes(g, {.int8_products = true, .takes_product_of_codes = [](const ir::Node&) { return false; }}),
      0);
}

TEST(Passes, PadCodesToSixteenChannels) {
  Sample g;
  passes::Capabilities aligning = kTakesCodes;
  aligning.aligns_channels = true;
  optimized(g, {coded_residual_network(g, {1, 6, 6, 3}, 24, {DType::uint8, 10})}, aligning);
  const ir::Graph result = passes::optimize(g.graph(), aligning);
  std::vector<Expr> depths;
  for (const auto& node : result.nodes()) {
    if (ir::is_product_of_codes(node->results.data())) depths.push_back(node->operands[0]->shape.back());
  }
  EXPECT_EQ(depths, (std::vector<Expr>{3, 32, 32}));
}

TEST(Passes, KeepWeightsNarrowWhereOnlyTheyAreQuantised) {
  for (const int bits : {4, 8}) {
    Sample g;
    Value* blocked = g.add(ir::MatMul{}, {g.input({3, 128}), blocked_weights(g, {10, 128}, bits, 32, bits == 4)});
    Value* by_column = g.add(ir::MatMul{}, {g.input({3, 96}), coded_weights(g, {5, 96})});
    EXPECT_EQ(optimized(g, {blocked, by_column}, kTakesCodes), (Census{{"PackedMatMul", 2}}));
  }
}

}  // namespace
}  // namespace tiercel::test
