#include "backends/suite.h"

namespace tiercel::test {
namespace {

struct Problem {
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

TEST_P(Backends, LinearLayersOfOddSizes) {
  for (const auto [rows, depth, columns] : {Problem{1, 1, 1},
                                            {1, 300, 1000},
                                            {7, 3, 5},
                                            {8, 33, 17},
                                            {9, 64, 1},
                                            {13, 1100, 41},
                                            {300, 19, 130},
                                            {4, 0, 9},
                                            {0, 8, 8},
                                            {5, 8, 0}}) {
    Sample g;
    check(g, {g.linear(g.input({rows, depth}), columns)});
  }
}

TEST_P(Backends, LinearLayersWithAlignedDepths) {
  for (const auto [rows, depth, columns] : {Problem{197, 192, 200},
                                            {8, 256, 256},
                                            {130, 64, 72},
                                            {515, 96, 288},
                                            {64, 2048, 64},
                                            {257, 8, 136},
                                            {33, 128, 250}}) {
    Sample g;
    check(g, {g.linear(g.input({1, rows, depth}), columns)});
  }
}

TEST_P(Backends, ProductThatKeepsEveryMultiprocessorBusy) {
  Sample g;
  check(g, {g.linear(g.input({8500, 328}), 256)});
}

// The last cluster's second block has no row.
TEST_P(Backends, ProductWhoseBlocksShareTheirLoads) {
  Sample g;
  check(g, {g.linear(g.input({2900, 328}), 768)});
}

TEST_P(Backends, ProductsOfSmallIntegersAndOfInfinities) {
  Sample g;
  const auto product = [&](const Values& left) {
    return g.add(ir::MatMul{}, {g.input({70, 64}, left), g.random({40, 64}, DType::float32, Values::integers(1, 2))});
  };
  std::vector<Scalar> special(131, 1.0);
  special[3] = kInfinity;
  special[100] = -kInfinity;
  check_exactly(g, {product(Values::integers(-2, 2)), product(Values::of(special))});
}

TEST_P(Backends, LinearLayerEpilogues) {
  for (const auto [rows, depth, columns] : {Problem{70, 64, 128}, {11, 600, 29}}) {
    Sample g;
    const auto layer = [&, rows = rows, depth = depth, columns = columns] {
      return g.linear(g.input({rows, depth}), columns);
    };
    Value* residual = g.input({rows, columns});
    Value* twice_used = layer();
    Value* gate = layer();
    check(g, {g.relu(layer()), g.relu(g.plus(layer(), residual)), g.plus(g.relu(layer()), residual),
              g.apply(ScalarOp::gelu, layer()), g.apply(ScalarOp::max, g.apply(ScalarOp::min, layer(), 0.5), -0.25),
              g.apply(ScalarOp::max, g.apply(ScalarOp::min, layer(), 0.0), 1.0),
              g.times(gate, g.apply(ScalarOp::sigmoid, gate)), g.plus(layer(), g.input({rows, 1})),
              g.permute(layer(), {1, 0}), twice_used, g.relu(twice_used), g.cast(layer(), DType::float16),
              g.concat({layer(), residual, layer()}, 1)});
  }
}

TEST_P(Backends, ReluAfterAProductKeepsNan) {
  Sample g;
  std::vector<Scalar> values(16 * 5, 0.5);
  values[3] = kNan;
  check(g, {g.relu(g.linear(g.input({15, 16}, Values::of(values)), 35))});
}

TEST_P(Backends, ProductsOfTwoInputs) {
  for (const auto [rows, depth, columns] : {Problem{37, 24, 50}, {4, 32, 3000}, {130, 64, 136}, {3, 700, 2}}) {
    Sample g;
    Value* left = g.input({2, 3, rows, depth});
    Value* transposed = g.permute(g.input({2, 3, depth, rows}), {0, 1, 3, 2});
    check(g, {g.add(ir::MatMul{}, {left, g.input({2, 3, columns, depth})}),
              g.matmul(left, g.input({2, 3, depth, columns})), g.matmul(transposed, g.input({3, depth, columns})),
              g.matmul(left, g.input({2, 1, depth, columns}))});
  }
}

TEST_P(Backends, ConstantsOnEitherSideAndInBatches) {
  Sample g;
  check(g, {g.matmul(g.weights({20, 48}), g.input({3, 48, 77})),
            g.matmul(g.input({2, 3, 10, 16}), g.random({3, 16, 21}))});
}

TEST_P(Backends, ProductsOfViews) {
  Sample g;
  Value* x = g.input({6, 20, 96});
  check(g, {g.linear(g.slice(x, 2, 32, 32), 40), g.linear(g.slice(x, 1, 1, 10, 2), 24), g.linear(g.pad(x, 1, 2, 3), 16),
            g.linear(g.pad(x, 2, 1, 7), 16), g.linear(g.permute(x, {1, 0, 2}), 8), g.linear(g.slice(x, 2, 0, 48, 2), 9),
            g.linear(g.concat({x, g.relu(x)}, 2), 32)});
}

TEST_P(Backends, ProductsOfOtherTypes) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float64, DType::int32, DType::int64}) {
    Sample g;
    Value* x = g.input({2, 35, 40}, dtype, Values::between(-9, 9));
    check(g, {g.linear(x, 72), g.add(ir::MatMul{}, {x, x})});
  }
}

TEST_P(Backends, IntegerProductsWrapAround) {
  Sample g;
  Value* x = g.input({5, 9}, DType::int32, Values::integers(-2e9, 2e9));
  check_exactly(g, {g.apply(ScalarOp::div, g.add(ir::MatMul{}, {x, x}), 7)});
}

TEST_P(Backends, WindowPartitionAroundALinearLayer) {
  constexpr int64_t kSide = 16;
  constexpr int64_t kChannels = 64;
  for (const int64_t window : {7, 4}) {
    const int64_t across = (kSide + window - 1) / window;
    const int64_t padded = across * window;
    Sample g;
    Value* x = g.input({2, kSide, kSide, kChannels});
    Value* grown = g.pad(g.pad(g.layer_norm(x), 1, 0, padded - kSide), 2, 0, padded - kSide);
    Value* windows = g.permute(g.reshape(grown, {2, across, window, across, window, kChannels}), {0, 1, 3, 2, 4, 5});
    Value* hidden = g.relu(g.linear(g.reshape(windows, {2 * across * across, window * window, kChannels}), 96));
    Value* mixed = g.reshape(g.linear(hidden, kChannels), {2, across, across, window, window, kChannels});
    Value* whole = g.reshape(g.permute(mixed, {0, 1, 3, 2, 4, 5}), {2, padded, padded, kChannels});
    check(g, {g.plus(x, g.slice(g.slice(whole, 1, 0, kSide), 2, 0, kSide)), hidden});
  }
}

TEST_P(Backends, LinearLayerIntoAPixelShuffle) {
  Sample g;
  Value* blocks = g.reshape(g.linear(g.input({1, 9, 11, 64}), 128), {1, 9, 11, 2, 2, 32});
  Value* image = g.reshape(g.permute(blocks, {0, 1, 3, 2, 4, 5}), {1, 18, 22, 32});
  check(g, {g.apply(ScalarOp::gelu, g.plus(image, g.permute(g.input({1, 32, 18, 22}), {0, 2, 3, 1})))});
}

TEST_P(Backends, TwoLinearLayersAroundAnActivation) {
  for (const auto& [width, hidden] : {std::pair<int64_t, int64_t>{96, 384}, {64, 64}, {192, 320}}) {
    Sample g;
    Value* x = g.input({3, 67, width});
    check(g, {g.plus(x, g.linear(g.apply(ScalarOp::gelu, g.linear(x, hidden)), width))});
  }
}

// The last has more tiles than blocks, and more hidden channels than shared memory holds weights for.
TEST_P(Backends, TwoLinearLayersAroundAResidualSumThatIsKept) {
  for (const Dims& dims :
       {Dims{203, 64, 256, 128}, Dims{70, 32, 64, 32}, Dims{34'100, 32, 128, 32}, Dims{8500, 128, 512, 32}}) {
    Sample g;
    Value* kept = g.relu(g.plus(g.linear(g.input({dims[0], dims[1]}), dims[2]), g.input({dims[0], dims[2]})));
    check(g, {g.relu(g.linear(kept, dims[3])), g.reduce(ScalarOp::max, kept, {1})});
  }
}

TEST_P(Backends, LinearLayerIntoANorm) {
  Sample g;
  Value* windows = g.reshape(g.linear(g.input({9, 16, 40}), 96), {3, 3, 4, 4, 96});
  Value* image = g.reshape(g.permute(windows, {0, 2, 1, 3, 4}), {12, 12, 96});
  Value* residual = g.plus(g.input({10, 11, 96}), g.slice(g.slice(image, 0, 0, 10), 1, 0, 11));
  check(g, {g.layer_norm(residual), g.relu(residual)});

  Sample after;
  check(after, {after.layer_norm(after.plus(after.linear(after.input({131, 72}), 256), after.input({131, 256})))});
}

TEST_P(Backends, LinearLayerIntoAWideNorm) {
  for (const int64_t width : {384, 768}) {
    Sample g;
    Value* residual = g.plus(g.linear(g.input({131, 72}), width), g.input({131, width}));
    check(g, {g.layer_norm(residual), g.relu(residual)});
  }
}

TEST_P(Backends, NormIntoALinearLayer) {
  Sample g;
  const Expr rows = g.size(0, 300);
  Value* x = g.reshape(g.reduce(ScalarOp::max, g.input({rows, 3, 200}), {1}), {rows, 200});
  check(g, {g.apply(ScalarOp::gelu, g.linear(g.layer_norm(x), 136))}, {{131}, {1}, {300}});

  Sample uncentred;
  Value* normal = uncentred.add(ir::Norm{{2}, 1e-6, false},
                                {uncentred.pool(ScalarOp::max, uncentred.input({2, 140, 384}), {1}, {2, 2})});
  check(uncentred, {uncentred.linear(normal, 64), uncentred.linear(normal, 96)});
}

TEST_P(Backends, ProductWithMoreTilesThanBlocks) {
  Sample g;
  Value* x = g.linear(g.input({100003, 24}), 40);
  check(g, {g.relu(g.apply(add, x, g.input(x->shape)))});
}

TEST_P(Backends, RotaryEmbeddingAfterMergedProjections) {
  Sample g;
  Value* x = g.input({2, 37, 64});
  Value* cosines = g.input({2, 1, 37, 16});
  Value* sines = g.input({2, 1, 37, 16});
  const auto heads = [&] { return g.permute(g.reshape(g.linear(x, 48), {2, 37, 3, 16}), {0, 2, 1, 3}); };
  const auto rotated = [&](Value* y) {
    const auto half = [&](int first) { return g.slice(y, 3, first, 8, 2); };
    const Shape column{2, 3, 37, 8, 1};
    Value* turned = g.concat({g.reshape(g.apply(ScalarOp::neg, half(1)), column), g.reshape(half(0), column)}, 4);
    return g.plus(g.times(y, cosines), g.times(g.reshape(turned, y->shape), sines));
  };
  check(g, {rotated(heads()), rotated(heads()), heads(), rotated(g.input({2, 3, 37, 16}))});
}

TEST_P(Backends, ProductsAtRunTimeSizes) {
  Sample g;
  const Expr batch = g.size(1, 3);
  const Expr left = g.size(0, 300);
  const Expr right = g.size(0, 300);
  Value* a = g.relu(g.linear(g.input({batch, left, 64}), 72));
  // With no negative terms, a product of one element cannot cancel to less than its rounding.
  Value* b = g.input({batch, right, 72}, Values::between(0, 1));
  Value* similarity = g.add(ir::MatMul{}, {a, b});
  check(g, {similarity, g.matmul(similarity, b)}, {{2, 33, 50}, {1, 0, 7}, {3, 7, 0}, {1, 1, 1}, {1, 300, 256}});
}

}  // namespace
}  // namespace tiercel::test
