#include "backends/suite.h"

namespace tiercel::test {
namespace {

struct Layer {
  Shape input;
  int64_t outputs;
  WindowShape window;
  int64_t groups = 1;
};

/// Alone, and with the usual bias, residual and ReLU.
std::vector<Value*> both_forms(Sample& g, const Layer& layer) {
  Value* bare = g.conv(g.input(layer.input), layer.outputs, layer.window, layer.groups);
  Value* biased = g.with_bias(g.conv(g.input(layer.input), layer.outputs, layer.window, layer.groups));
  return {bare, g.relu(g.plus(biased, g.input(biased->shape)))};
}

Value* channels_last(Sample& g, Value* x) { return g.move_axis(x, 1, x->rank() - 1); }

TEST_P(Backends, Convolutions3x3) {
  for (const Layer& layer : {Layer{{1, 14, 14, 64}, 64, {3, 1, 1}},
                             {{2, 7, 9, 64}, 136, {3, 1, 1}},
                             {{1, 33, 29, 16}, 24, {3, 1, 1}},
                             {{3, 6, 5, 9}, 7, {3, 1, 0}},
                             {{1, 1, 1, 8}, 8, {3, 1, 1}},
                             {{1, 4, 3, 24}, 1, {3, 1, 2}},
                             {{1, 3, 3, 520}, 16, {3, 1, 1}}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, StridedAndDilatedConvolutions) {
  for (const Layer& layer : {Layer{{2, 15, 14, 64}, 72, {3, 2, 1}},
                             {{1, 12, 13, 16}, 32, {3, 1, 2, 2}},
                             {{1, 11, 10, 11}, 13, {5, 3, 2}},
                             {{1, 8, 8, 32}, 16, {2, 2}},
                             {{1, 2, 2, 8}, 8, {3, 1, 6, 5}}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, ConvolutionsIntoMaxPools) {
  for (const Layer& layer : {Layer{{2, 37, 21, 64}, 72, {3, 1, 1}},
                             {{1, 18, 20, 128}, 32, {3, 1, 0}},
                             {{1, 9, 11, 16}, 40, {3, 1, 2, 2}},
                             {{1, 8, 8, 5}, 6, {3, 1, 1}}}) {
    Sample g;
    Value* x = g.relu(g.with_bias(g.conv(g.relu(g.input(layer.input)), layer.outputs, layer.window)));
    check(g, {g.pool(ScalarOp::max, x, {1, 2}, {2, 2})});
  }
}

TEST_P(Backends, ConvolutionsWithMoreTilesThanBlocks) {
  for (const Layer& layer : {Layer{{1, 163, 403, 16}, 32, {2, 1, 1}}, {{1, 333, 301, 1}, 32, {3, 1, 1}}}) {
    Sample g;
    check(g, {g.with_bias(g.conv(g.input(layer.input), layer.outputs, layer.window))});
  }
}

TEST_P(Backends, ConvolutionWithSeveralHalosForEachOfManyTiles) {
  Sample g;
  Value* sums = g.with_bias(g.conv(g.input({2, 190, 183, 80}), 32, {2, 1, 1}));
  check(g, {g.apply(ir::ScalarOp::add, sums, g.input(sums->shape))});
}

// In clusters of two, one block would have no pixel.
TEST_P(Backends, WideConvolutionWithAnOddNumberOfTiles) {
  Sample g;
  check(g, {g.conv(g.input({1, 58, 58, 16}), 512, {3, 1, 1})});
}

TEST_P(Backends, ConvolutionsOfOddChannelsFromEverySource) {
  Sample g;
  Value* x = g.input({1, 9, 10, 16});
  Value* layer = g.relu(g.with_bias(g.conv(x, 58, {3, 1, 1})));
  Value* joined = g.concat({g.conv(x, 32, {1}), g.conv(x, 40, {1}), g.input({1, 9, 10, 2})}, 3);
  check(g, {g.conv(layer, 24, {3, 1, 1}), g.conv(joined, 24, {3, 1, 1}), g.conv(g.input({1, 9, 10, 21}), 16, {1})});
}

TEST_P(Backends, ConvolutionsOfRepeatedPixels) {
  for (const Shape& small : {Shape{2, 5, 7, 16}, Shape{1, 40, 16}, Shape{1, 3, 2, 4, 8}}) {
    Sample g;
    Shape large = small;
    for (Expr& size : std::span(large).subspan(1, large.size() - 2)) size = size * 2;
    std::vector<Expr> at = indices_of(large);
    for (Expr& index : std::span(at).subspan(1, at.size() - 2)) index = index / 2;
    check(g, {g.relu(g.with_bias(g.conv(g.view(g.input(small), large, {at, {}}), 32, {3, 1, 1})))});
  }
}

TEST_P(Backends, ConvolutionsWithWideGroupsAndOtherRanks) {
  for (const Layer& layer :
       {Layer{{1, 9, 10, 64}, 64, {3, 1, 1}, 2}, {{2, 70, 32}, 48, {5, 2, 2}}, {{1, 4, 5, 6, 16}, 32, {3, 1, 1}}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, Convolutions1x1) {
  for (const Layer& layer : {Layer{{2, 14, 13, 64}, 256, {}},
                             {{1, 15, 15, 128}, 64, {1, 2}},
                             {{1, 5, 6, 10}, 3, {1, 1, 1}},
                             {{4, 1, 1, 3}, 20, {}}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, StemsReadPlanarInputs) {
  for (const Layer& layer : {Layer{{2, 3, 37, 41}, 64, {7, 2, 3}},
                             {{1, 1, 30, 45}, 64, {3, 1, 1}},
                             {{1, 3, 48, 32}, 72, {16, 16}},
                             {{1, 3, 21, 20}, 10, {3, 2, 1}},
                             {{1, 3, 70, 90}, 96, {7, 4, 3}},
                             {{1, 16, 9, 10}, 16, {3, 1, 1}},
                             {{1, 32, 9, 10}, 24, {}}}) {
    Sample g;
    Value* x = channels_last(g, g.input(layer.input));
    check(g, {g.move_axis(g.relu(g.with_bias(g.conv(x, layer.outputs, layer.window))), 3, 1)});
  }
}

TEST_P(Backends, StemsIntoOverlappingPools) {
  for (const auto& [layer, pad] : {std::pair{Layer{{2, 3, 61, 70}, 64, {7, 2, 3}}, 1},
                                   {{{1, 3, 45, 31}, 24, {3, 2, 1}}, 0},
                                   {{{1, 1, 17, 33}, 72, {3, 1, 1}}, 1},
                                   {{{1, 2, 70, 66}, 16, {5, 4, 0}}, 1},
                                   {{{401, 1, 5, 7}, 8, {2, 2, 0}}, 1}}) {
    Sample g;
    Value* x = g.with_bias(g.conv(channels_last(g, g.input(layer.input)), layer.outputs, layer.window));
    check(g, {g.pool(ScalarOp::max, pad == 1 ? x : g.apply(ScalarOp::abs, x), {1, 2}, {3, 2, pad})});
  }
}

TEST_P(Backends, StemsIntoConvolutions) {
  for (const auto& [stem, next] : {std::pair{Layer{{2, 1, 37, 21}, 64, {3, 1, 1}}, Layer{{}, 72, {3, 1, 1}}},
                                   {{{1, 3, 41, 38}, 32, {3, 2, 1}}, {{}, 32, {3, 1, 0}}},
                                   {{{940, 3, 3, 4}, 32, {3, 1, 1}}, {{}, 32, {2, 1, 1}}}}) {
    for (const bool is_pooled : {false, true}) {
      Sample g;
      Value* x = g.relu(g.with_bias(g.conv(channels_last(g, g.input(stem.input)), stem.outputs, stem.window)));
      x = g.relu(g.with_bias(g.conv(x, next.outputs, next.window)));
      check(g, {is_pooled ? g.pool(ScalarOp::max, x, {1, 2}, {2, 2}) : x});
    }
  }
}

TEST_P(Backends, StemsAndWhatFollowsAtRunTimeSizes) {
  for (const bool is_pooled : {false, true}) {
    Sample g;
    Value* image = channels_last(g, g.input({g.size(1, 3), 3, g.size(3, 80), g.size(3, 80)}));
    Value* x = g.relu(g.with_bias(g.conv(image, 32, {3, 2, 1})));
    check(g, {is_pooled ? g.pool(ScalarOp::max, x, {1, 2}, {3, 2, 1}) : g.conv(x, 32, {3, 1, 1})},
          {{2, 37, 64}, {1, 3, 3}, {3, 80, 29}});
  }
}

TEST_P(Backends, AnInfinitePixelReachesOnlyItsOwnWindows) {
  std::vector<Scalar> values(211, 0.5);
  values[100] = kInfinity;
  Sample g;
  Value* x = channels_last(g, g.input({1, 3, 21, 40}, Values::of(values)));
  check(g, {g.conv(x, 32, {3, 2, 1}), g.pool(ScalarOp::max, g.conv(x, 32, {7, 2, 3}), {1, 2}, {3, 2, 1})});
}

TEST_P(Backends, DepthwiseConvolutions) {
  for (const Layer& layer : {Layer{{2, 14, 23, 32}, 32, {3, 1, 1}, 32},
                             {{1, 15, 15, 21}, 21, {5, 2, 2}, 21},
                             {{1, 5, 17, 149}, 149, {3, 1, 1}, 149},
                             {{1, 6, 11, 64}, 64, {5, 1, 2}, 64},
                             {{1, 7, 7, 96}, 96, {7, 1, 3}, 96},
                             {{1, 9, 40, 3}, 3, {3, 1, 2, 2}, 3},
                             {{1, 8, 8, 6}, 12, {3, 1, 1}, 6}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, DepthwiseConvolutionsAtEveryBorder) {
  for (const Layer& layer : {Layer{{3, 7, 7, 16}, 16, {3, 1, 1}, 16},
                             {{2, 5, 1, 8}, 8, {3, 1, 1}, 8},
                             {{1, 2, 2, 24}, 24, {5, 1, 2}, 24},
                             {{2, 9, 13, 10}, 10, {3, 1, 0}, 10},
                             {{1, 6, 9, 40}, 40, {5, 1, 1}, 40},
                             {{1, 4, 6, 16}, 16, {3, 1, 2}, 16}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, DepthwiseConvolutionsWithLargeWindows) {
  for (const Dims& dims : {Dims{2, 9, 14, 40}, Dims{1, 11, 19, 6}, Dims{2, 37, 16}, Dims{1, 5, 6, 9, 3}}) {
    Sample g;
    const int64_t channels = dims.back();
    Value* x = g.input(to_shape(dims));
    check(g,
          {g.plus(g.with_bias(g.conv(x, channels, {7, 1, 3}, channels)), x), g.conv(x, channels, {5, 2, 1}, channels)});
  }
  Sample g;
  Value* x = g.input({g.size(1, 3), g.size(1, 40), g.size(1, 40), 8});
  check(g, {g.conv(x, 8, {13, 1, 6}, 8), g.conv(x, g.input({8, 7, 7, 1}, Values::between(-0.2, 0.2)), {7, 1, 3}, 8)},
        {{2, 10, 17}, {1, 1, 1}, {3, 5, 40}});
}

TEST_P(Backends, NarrowHeadsOnOneTensor) {
  Sample g;
  Value* x = g.relu(g.input({2, 61, 45, 32}));
  const auto head = [&](int width) { return g.with_bias(g.conv(g.linear(x, width), width, {3, 1, 1}, width)); };
  check(g, {g.apply(ScalarOp::sigmoid, head(1)), head(4), head(10), g.linear(x, 2)});
}

TEST_P(Backends, ImageFiltersWithFewChannels) {
  for (const Layer& layer : {Layer{{2, 19, 150, 1}, 1, {7, 1, 3}},
                             {{1, 9, 70, 1}, 2, {3, 1, 1}},
                             {{1, 12, 67, 3}, 3, {7, 1, 3}, 3},
                             {{2, 6, 9, 3}, 1, {}},
                             {{1, 8, 20, 4}, 6, {3, 1, 0, 2}, 2},
                             {{1, 15, 15, 1}, 1, {3, 2, 1}}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, ResidualsThatAreNotNeededAgain) {
  for (const int64_t channels : {13, 104}) {
    Sample g;
    Value* x = g.conv(g.input({1, 9, 10, 8}), channels, {});
    const auto branch = [&](int64_t outputs) { return g.relu(g.conv(x, outputs, {})); };
    x = g.relu(g.plus(x, g.with_bias(g.conv(branch(104), channels, {3, 1, 1}))));
    x = g.plus(g.conv(branch(channels), channels, {5, 1, 2}, channels), x);
    x = g.plus(g.apply(ScalarOp::tanh, g.linear(branch(800), channels)), x);
    x = g.plus(g.linear(branch(800), channels), x);
    check(g, {g.conv(x, 8, {})});
  }
}

TEST_P(Backends, GroupedConvolutions) {
  for (const Layer& layer :
       {Layer{{1, 9, 10, 64}, 64, {3, 1, 1}, 2}, {{2, 7, 7, 32}, 32, {3, 2, 1}, 8}, {{1, 6, 5, 27}, 15, {}, 3}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, ConvolutionsInOneAndThreeDimensions) {
  for (const Layer& layer : {Layer{{2, 100, 16}, 24, {5, 2, 2}},
                             {{1, 200, 1}, 8, {10, 5}},
                             {{1, 5, 6, 7, 8}, 16, {3, 1, 1}},
                             {{1, 5, 6, 7, 2}, 5, {3, 2, 1}},
                             {{1, 50, 12}, 12, {3, 1, 1}, 12}}) {
    Sample g;
    check(g, both_forms(g, layer));
  }
}

TEST_P(Backends, ConvolutionsWithUnevenWindows) {
  for (const int64_t channels : {3, 16}) {
    Sample g;
    Value* x = g.input({1, 10, 12, channels});
    // Padding at one end only, and a negative one that crops.
    const ir::Conv same = {{{3, 2, 1, 0, 5}, {3, 2, 1, 0, 6}}};
    const ir::Conv cropping = {{{3, 1, 1, -1, 9}, {3, 1, 1, 2, 11}}};
    const ir::Conv flat = {{{1, 1, 1, 0, 10}, {7, 1, 1, 3, 12}}};
    check(g, {g.add(same, {x, g.weights({8, 3, 3, channels})}), g.add(cropping, {x, g.weights({8, 3, 3, channels})}),
              g.add(flat, {x, g.weights({8, 1, 7, channels})})});
  }
}

TEST_P(Backends, ConvolutionsOfViewsAndWithWeightsAsInputs) {
  Sample g;
  Value* x = g.input({1, 11, 12, 32});
  const Values small = Values::between(-0.1, 0.1);
  check(g, {g.conv(g.slice(x, 3, 8, 16), 16, {3, 1, 1}), g.conv(g.pad(x, 1, 1, 2, 0.5), 8, {3}),
            g.conv(g.pad(x, 2, 2, 0), 8, {3}), g.conv(g.slice(x, 2, 11, 12, -1), 8, {3, 1, 1}),
            g.conv(x, channels_last(g, g.input({24, 32, 3, 3}, small)), {3, 1, 1}),
            g.conv(x, g.input({32, 3, 3, 1}), {3, 1, 1}, 32),
            g.conv(g.slice(x, 3, 0, 2), g.input({5, 3, 3, 2}), {3, 1, 1})});
}

TEST_P(Backends, ConvolutionEpilogues) {
  Sample g;
  Value* x = g.input({2, 10, 14, 16});
  const auto layer = [&] { return g.with_bias(g.conv(x, 24, {3, 1, 1})); };
  Value* gate = layer();
  Value* filtered = g.with_bias(g.conv(x, 16, {3, 1, 1}, 16));
  check(g,
        {g.times(gate, g.apply(ScalarOp::sigmoid, gate)), g.concat({g.relu(layer()), x, layer()}, 3),
         g.pad(layer(), 2, 1, 1), g.move_axis(g.apply(ScalarOp::tanh, filtered), 3, 1), g.slice(layer(), 1, 1, 4, 2)});
}

TEST_P(Backends, ConvolutionsIntoPools) {
  for (const Shape& shape : {Shape{2, 16, 24, 16}, Shape{1, 10, 14, 64}, Shape{1, 9, 11, 8}}) {
    Sample g;
    const auto layer = [&] { return g.relu(g.with_bias(g.conv(g.input(shape), 72, {3, 1, 1}))); };
    Value* shared = layer();
    check(g, {g.pool(ScalarOp::max, layer(), {1, 2}, {2, 2}), g.pool(ScalarOp::max, layer(), {1, 2}, {3, 2, 1}),
              g.pool(ScalarOp::add, layer(), {1, 2}, {2, 2}), g.pool(ScalarOp::max, shared, {1, 2}, {2, 2}), shared});
  }
}

TEST_P(Backends, ChainOfConvolutions) {
  Sample g;
  Value* x = channels_last(g, g.input({2, 1, 40, 56}));
  for (const int64_t channels : {16, 16}) x = g.relu(g.with_bias(g.conv(x, channels, {3, 1, 1})));
  x = g.pool(ScalarOp::max, x, {1, 2}, {2, 2});
  Value* wide = g.relu(g.with_bias(g.conv(x, 64, {})));
  Value* filtered = g.relu(g.with_bias(g.conv(wide, 64, {3, 1, 1}, 64)));
  x = g.plus(x, g.with_bias(g.conv(filtered, 16, {})));
  check(g, {g.move_axis(x, 3, 1), g.linear(g.apply(ScalarOp::mul, g.reduce(ScalarOp::add, x, {1, 2}), 1.0 / 560), 10)});
}

TEST_P(Backends, ConvolutionsOfOtherTypes) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float64, DType::int32, DType::int64}) {
    Sample g;
    Value* x = g.input({2, 7, 8, 16}, dtype, Values::between(-9, 9));
    check(g, {g.conv(x, 24, {3, 1, 1}), g.conv(x, 16, {3, 2, 1}, 16), g.conv(g.slice(x, 3, 1, 3), 5, {2, 1, 1}),
              g.conv(x, 6, {}, 2)});
  }
}

TEST_P(Backends, ConvolutionsAtRunTimeSizes) {
  Sample g;
  const Expr batch = g.size(0, 3);
  const Expr height = g.size(1, 64);
  const Expr width = g.size(1);
  Value* x = g.relu(g.with_bias(g.conv(channels_last(g, g.input({batch, 3, height, width})), 16, {3, 2, 1})));
  x = g.plus(x, g.conv(x, 16, {3, 1, 1}));
  check(g, {g.move_axis(g.conv(g.conv(x, 16, {3, 1, 1}, 16), 8, {}), 3, 1)},
        {{1, 20, 30}, {3, 1, 1}, {0, 8, 8}, {2, 64, 7}, {1, 3, 131}});
}

}  // namespace
}  // namespace tiercel::test
