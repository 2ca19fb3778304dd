#include "backends/suite.h"

namespace tiercel::test {
namespace {

TEST_P(Backends, Transposes) {
  const std::vector<std::pair<Shape, std::vector<int>>> cases = {{{131, 77}, {1, 0}},
                                                                 {{2, 3, 45, 50}, {0, 2, 3, 1}},
                                                                 {{2, 45, 50, 3}, {0, 3, 1, 2}},
                                                                 {{2, 64, 9, 9}, {0, 2, 3, 1}},
                                                                 {{5, 6, 7, 20}, {2, 1, 0, 3}},
                                                                 {{2, 3, 2, 3, 2, 3, 2, 5}, {7, 5, 3, 1, 6, 4, 2, 0}}};
  for (const DType dtype : {DType::float32, DType::uint8, DType::int64, DType::float16}) {
    Sample g;
    std::vector<Value*> outputs;
    outputs.reserve(cases.size());
    for (const auto& [shape, order] : cases)
      outputs.push_back(g.permute(g.input(shape, dtype, Values::between(0, 200)), order));
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, TransposesOfManyTiles) {
  for (const Shape& shape : {Shape{2, 72, 10, 12}, Shape{1, 19, 31, 29}, Shape{2, 3, 50, 66}}) {
    for (const DType dtype : {DType::float32, DType::float16, DType::int64}) {
      Sample g;
      Value* x = g.input(shape, dtype, Values::integers(-99, 99));
      Value* y = g.input({shape[0], shape[2], shape[3], shape[1]}, dtype, Values::integers(-99, 99));
      check_exactly(g, {g.permute(x, {0, 2, 3, 1}), g.permute(g.apply(ScalarOp::neg, y), {0, 3, 1, 2})});
    }
  }
  Sample g;
  check(g, {g.permute(g.relu(g.input({2, g.size(0, 300), g.size(0) * 2})), {0, 2, 1})},
        {{130, 50}, {1, 1}, {0, 3}, {65, 33}});
}

TEST_P(Backends, ReshapesOfTransposes) {
  Sample g;
  Value* x = g.permute(g.input({6, 35, 4}), {2, 0, 1});
  Value* shuffled = g.permute(g.reshape(g.input({2, 5, 7, 48}), {2, 5, 7, 3, 4, 4}), {0, 3, 1, 4, 2, 5});
  Value* large = g.permute(g.input({301, 299}), {1, 0});
  check_exactly(g, {g.permute(g.reshape(x, {14, 60}), {1, 0}), g.reshape(shuffled, {2, 3, 20, 28}), g.reshape(x, {840}),
                    g.permute(g.reshape(large, {301, 299}), {1, 0})});
}

TEST_P(Backends, Slices) {
  Sample g;
  Value* x = g.input({9, 20, 70});
  check_exactly(g, {g.slice(x, 2, 3, 40), g.slice(x, 2, 1, 23, 3), g.slice(x, 2, 69, 70, -1), g.slice(x, 0, 8, 4, -2),
                    g.slice(g.slice(x, 1, 19, 1), 2, 5, 1), g.slice(x, 1, 4, 0)});
}

TEST_P(Backends, Pads) {
  for (const DType dtype : {DType::float32, DType::int32}) {
    Sample g;
    Value* x = g.input({3, 10, 21}, dtype, Values::between(-50, 50));
    Value* computed = g.apply(ScalarOp::abs, x);
    check_exactly(g, {g.pad(g.pad(x, 1, 2, 1), 2, 3, 4), g.pad(g.pad(computed, 2, -2, 5, 7), 0, 1, 0, -1),
                      g.reshape(g.pad(x, 2, 1, 1), {23, 30}), g.pad(g.input({2, 0}, dtype), 1, 1, 2, 4)});
  }
}

TEST_P(Backends, PadsOfVeryLongRows) {
  Sample g;
  Value* x = g.input({270'001}, DType::int32, Values::integers(-99, 99));
  const Expr at = Expr::index(0, 270'011) - 5;
  check_exactly(g, {g.pad(x, 0, 3, 4), g.view(x, {270'011}, {{tiercel::min(tiercel::max(at, -at), 270'000)}, {}})});
}

TEST_P(Backends, ViewsWithClampsAndMixedGuards) {
  Sample g;
  Value* x = g.input({19, 23});
  const Shape shape = {25, 30};
  const std::vector<Expr> at = indices_of(shape);
  const Expr mirrored = tiercel::min(tiercel::max(at[1] - 3, 3 - at[1]), 47 - at[1]);
  const std::vector<Expr> same = indices_of(x->shape);
  check_exactly(g, {g.view(x, shape, {{tiercel::min(tiercel::max(at[0] - 2, 0), 18), mirrored}, {}}),
                    g.view(x, shape, {{at[0] * 19 / 25, (at[0] + at[1]) % 23}, {}}),
                    g.view(x, x->shape, {same, {same[0] - same[1] + 2}}, -kInfinity)});
}

TEST_P(Backends, Concats) {
  for (const int axis : {0, 1, 2}) {
    Sample g;
    std::vector<Value*> pieces;
    for (const int extent : {3, 1, 0, 17, 8, 2}) {
      Shape shape = {4, 5, 6};
      shape[axis] = extent;
      pieces.push_back(extent % 2 == 0 ? g.input(shape) : g.relu(g.input(shape)));
    }
    check_exactly(g, {g.concat(pieces, axis), g.apply(ScalarOp::neg, g.concat({pieces[0], pieces[3]}, axis))});
  }
}

TEST_P(Backends, RotaryEmbedding) {
  Sample g;
  Value* x = g.input({2, 4, 37, 64});
  Value* angles = g.input({2, 1, 37, 64});
  const auto every_other = [&](int first) { return g.reshape(g.slice(x, 3, first, 32, 2), {2, 4, 37, 32, 1}); };
  Value* pairs = g.reshape(g.concat({g.apply(ScalarOp::neg, every_other(1)), every_other(0)}, 4), x->shape);
  Value* halves = g.concat({g.apply(ScalarOp::neg, g.slice(x, 3, 32, 32)), g.slice(x, 3, 0, 32)}, 3);
  const auto rotate = [&](Value* turned) {
    return g.plus(g.times(x, g.apply(ScalarOp::cos, angles)), g.times(turned, g.apply(ScalarOp::sin, angles)));
  };
  check(g, {rotate(pairs), rotate(halves)});
}

TEST_P(Backends, GathersClampTheirIndices) {
  for (const DType dtype : {DType::float32, DType::int16, DType::float64}) {
    Sample g;
    Value* x = g.input({11, 13, 40}, dtype, Values::between(-99, 99));
    Value* indices = g.input({29}, DType::int64, Values::integers(-3, 45));
    Value* scattered = g.input({5, 7}, DType::int32, Values::integers(0, 12));
    Value* others = g.input({5, 7}, DType::int32, Values::integers(0, 39));
    Value* points = g.add(ir::Gather{{Expr::index(0, 5) * 2, std::nullopt, std::nullopt}}, {x, scattered, others});
    check_exactly(g, {g.take(x, 0, indices), g.take(x, 1, indices), g.take(x, 2, indices), points,
                      g.take(g.permute(x, {2, 1, 0}), 0, g.take(indices, 0, indices))});
  }
}

TEST_P(Backends, GathersAtConstantIndices) {
  Sample g;
  Value* x = g.input({2, 9, 21, 4});
  const auto indices = [&](int64_t count) { return g.random({count}, DType::int32, Values::integers(-1, 22)); };
  std::vector<Scalar> doubled(42);
  for (int i = 0; i < 42; ++i) doubled[i] = i / 2;
  Value* planes = g.input({3, 9, 21});
  check_exactly(g,
                {g.take(g.take(x, 1, indices(17)), 2, indices(30)), g.take(x, 3, indices(1)),
                 g.take(planes, 2, g.random({42}, DType::int64, Values::of(doubled))), g.take(planes, 2, indices(50))});
}

TEST_P(Backends, GatherAtComputedCoordinates) {
  Sample g;
  Value* x = g.input({2, 9, 24});
  Value* position = g.input({31}, Values::between(0, 8));
  Value* below = g.apply(ScalarOp::floor, position);
  Value* share = g.reshape(g.apply(ScalarOp::sub, position, below), {31, 1});
  Value* index = g.cast(below, DType::int64);
  Value* low = g.take(x, 1, index);
  Value* high = g.take(x, 1, g.apply(ScalarOp::add, index, 1));
  check(g, {g.plus(low, g.times(share, g.apply(ScalarOp::sub, high, low)))});
}

TEST_P(Backends, Scatters) {
  for (const DType dtype : {DType::float32, DType::int32, DType::int64}) {
    Sample g;
    const Values small = Values::integers(-3, 3);
    Value* data = g.input({7, 20}, dtype, small);
    Value* updates = g.input({12, 20}, dtype, small);
    Value* anywhere = g.input({12, 20}, DType::int64, Values::integers(0, 6));
    Value* rows = g.broadcast(g.input({12, 1}, DType::int32, Values::integers(0, 6)), updates->shape);
    const ir::Addressing by_row = {std::nullopt, Expr::index(1, 20)};
    std::vector<Value*> outputs;
    for (const ScalarOp combine : {ScalarOp::add, ScalarOp::mul, ScalarOp::min, ScalarOp::max}) {
      outputs.push_back(g.add(ir::Scatter{by_row, combine}, {data, updates, anywhere}));
      outputs.push_back(g.add(ir::Scatter{by_row, combine}, {data, updates, rows}));
    }
    Value* distinct = g.broadcast(g.input({3, 1}, DType::int64, Values::of({5, 0, 2})), {3, 20});
    outputs.push_back(g.apply(ScalarOp::neg, g.add(ir::Scatter{by_row}, {data, g.slice(updates, 0, 1, 3), distinct})));
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, MovementAtRunTimeSizes) {
  Sample g;
  const Expr a = g.size(0, 40);
  const Expr b = g.size(1, 70);
  Value* x = g.input({a, b, 6});
  Value* joined = g.concat({x, g.input({a, 3, 6}), x}, 1);
  check_exactly(g,
                {g.reshape(g.permute(joined, {1, 2, 0}), {2 * b + 3, 6 * a}),
                 g.pad(g.slice(x, 1, b - 1, ceil_div(b, 2), -2), 0, b, 1),
                 g.take(x, 1, g.input({a}, DType::int64, Values::integers(0, 70)))},
                {{5, 9}, {40, 70}, {0, 1}, {1, 1}, {32, 64}});
}

}  // namespace
}  // namespace tiercel::test
