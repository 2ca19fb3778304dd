#include "backends/suite.h"

namespace tiercel::test {
namespace {

using enum ir::ScalarOp;

TEST_P(Backends, ReducesOverAnyAxes) {
  for (const Shape& shape : {Shape{3, 17, 5, 70}, Shape{2, 1, 300, 3}}) {
    Sample g;
    Value* x = g.input(shape, Values::between(-0.5, 1));
    std::vector<Value*> outputs;
    for (const std::vector<int>& axes : {std::vector{3}, {0}, {1, 2}, {0, 2}, {1, 3}, {0, 1, 2, 3}}) {
      for (const ScalarOp combine : {add, max, min}) outputs.push_back(g.reduce(combine, x, axes));
    }
    outputs.push_back(g.reduce(mul, x, {0}));
    check(g, outputs);
  }
}

TEST_P(Backends, ReducesOtherTypes) {
  for (const DType dtype :
       {DType::int8, DType::int32, DType::uint64, DType::float64, DType::float16, DType::bfloat16}) {
    Sample g;
    Value* x = g.input({9, 6, 21}, dtype, Values::integers(-100, 100));
    Value* flags = g.input({4, 3}, DType::boolean);
    std::vector outputs = {g.reduce(max, flags, {0}), g.reduce(min, flags, {1})};
    for (const int axis : {0, 2}) {
      for (const ScalarOp combine : {add, max, min}) outputs.push_back(g.reduce(combine, x, {axis}));
    }
    if (!is_float(dtype)) outputs.push_back(g.apply(div, g.reduce(mul, x, {1}), 3));
    check(g, outputs);
  }
}

TEST_P(Backends, ReducingNothingGivesTheIdentity) {
  for (const DType dtype : {DType::float32, DType::int32}) {
    Sample g;
    Value* x = g.input({20, 0, 3}, dtype);
    check_exactly(g, {g.reduce(add, x, {1}), g.reduce(mul, x, {1, 2}), g.reduce(max, x, {1}), g.reduce(min, x, {1}),
                      g.reduce(add, x, {0})});
  }
}

TEST_P(Backends, LongSumsKeepTheirPrecision) {
  Sample g;
  Value* x = g.input({2, 300'001}, Values::between(0, 0.1));
  Value* y = g.input({40'000, 9}, Values::between(0, 0.1));
  check(g, {g.reduce(add, g.times(x, x), {1}), g.reduce(add, y, {0})});
}

TEST_P(Backends, NanWinsReductions) {
  Sample g;
  std::vector<Scalar> values(47, 1.0);
  values[11] = kNan;
  values[30] = -2.0;
  Value* x = g.input({20, 35}, Values::of(values));
  std::vector outputs = {g.pool(max, x, {0, 1}, {2, 1, 0})};
  for (const int axis : {0, 1}) {
    outputs.insert(outputs.end(),
                   {g.reduce(max, x, {axis}), g.reduce(min, x, {axis}), g.add(ir::ArgReduce{axis, true, false}, {x}),
                    g.add(ir::ArgReduce{axis, false, true}, {x})});
  }
  for (const bool largest : {true, false}) outputs.push_back(g.add_multiple(ir::TopK{3, largest}, {x})[1]);
  check_exactly(g, outputs);
}

TEST_P(Backends, ArgReducesBreakTies) {
  for (const DType dtype : {DType::float32, DType::int32, DType::uint8, DType::float64}) {
    Sample g;
    Value* x = g.input({5, 130, 19}, dtype, Values::integers(-4, 4));
    std::vector<Value*> outputs;
    for (const int axis : {1, 2}) {
      for (const bool largest : {false, true}) {
        for (const bool last : {false, true}) outputs.push_back(g.add(ir::ArgReduce{axis, largest, last}, {x}));
      }
    }
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, Scans) {
  for (const DType dtype : {DType::float32, DType::int32, DType::int64, DType::float64}) {
    Sample g;
    Value* x = g.input({4, 1500, 3}, dtype, Values::between(-1, 2));
    check(g, {g.add(ir::Scan{add, 1}, {x}), g.add(ir::Scan{mul, 0}, {x}), g.add(ir::Scan{add, 2}, {x})});
  }
}

TEST_P(Backends, Softmaxes) {
  for (const Shape& shape : {Shape{3, 65, 7}, Shape{2, 3, 5000}, Shape{300, 1, 2}}) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      Sample g;
      Value* x = g.input(shape, dtype, Values::between(96, 104));
      check(g, {g.add(ir::Softmax{2}, {x}), g.add(ir::Softmax{1}, {x}), g.add(ir::Softmax{2, true}, {x}),
                g.add(ir::Softmax{0, true}, {x})});
    }
  }
}

TEST_P(Backends, ShortRowsOfAComputedOperand) {
  Sample g;
  const auto enlarged = [&] {
    Value* x = g.take(g.input({3, 90, 4}), 1, g.random({701}, DType::int64, Values::integers(0, 89)));
    return g.times(x, g.input({3, 701, 1}));
  };
  check(g,
        {g.add(ir::Softmax{2}, {enlarged()}), g.add(ir::Norm{{2}, 0.1}, {enlarged()}), g.reduce(max, enlarged(), {2})});
}

TEST_P(Backends, SoftmaxWithMaskedElements) {
  Sample g;
  Value* x = g.plus(g.input({6, 45}), g.input({45}, Values::of({-kInfinity, 0.0, -3e38, 0.0})));
  check(g, {g.add(ir::Softmax{1}, {x})});
}

TEST_P(Backends, Norms) {
  for (const Shape& shape : {Shape{2, 9, 768}, Shape{3, 50, 4}, Shape{5, 7, 97}, Shape{1, 2, 9000}}) {
    for (const DType dtype : {DType::float32, DType::float64}) {
      Sample g;
      Value* x = g.input(shape, dtype, Values::between(1, 5));
      check(g, {g.layer_norm(x), g.add(ir::Norm{{2}, 1e-6, false}, {x}), g.add(ir::Norm{{1}, 0.1}, {x}),
                g.add(ir::Norm{{0, 2}, 1e-5}, {x})});
    }
  }
}

TEST_P(Backends, NormWithAResidualThatIsUsedAgain) {
  Sample g;
  Value* sum = g.plus(g.input({2, 33, 256}), g.input({2, 33, 256}));
  check(g, {sum, g.permute(g.apply(gelu, g.layer_norm(sum)), {0, 2, 1})});
}

std::vector<Value*> every_row_operation(Sample& g, Value* x, int axis) {
  return {g.reduce(add, x, {axis}),
          g.reduce(min, x, {axis}),
          g.add(ir::ArgReduce{axis, true, false}, {x}),
          g.add(ir::ArgReduce{axis, false, true}, {x}),
          g.add(ir::Softmax{axis}, {x}),
          g.add(ir::Softmax{axis, true}, {x}),
          g.add(ir::Norm{{axis}, 1e-5}, {x}),
          g.add(ir::Norm{{axis}, 1e-5, false}, {x}),
          g.add(ir::Scan{add, axis}, {x})};
}

TEST_P(Backends, RowsThatAreSplitBetweenBlocks) {
  for (const Shape& shape : {Shape{3, 20'008}, Shape{1, 9001}, Shape{2, 2500, 24}, Shape{1, 8200, 3}}) {
    Sample g;
    check(g, every_row_operation(g, g.input(shape, Values::integers(-2, 7)), 1));
  }
  // More slabs than a GPU holds blocks.
  Sample g;
  Value* x = g.input({1'300'001}, DType::int32, Values::integers(-1e6, 1e6));
  check_exactly(g, {g.reduce(add, x, {0}), g.add(ir::ArgReduce{0, true, false}, {x})});
}

TEST_P(Backends, InterleavedRowsInVectors) {
  for (const Shape& shape : {Shape{3, 49, 136}, Shape{2, 3, 3000}, Shape{5, 130, 34}}) {
    Sample g;
    check(g, every_row_operation(g, g.input(shape, Values::integers(-2, 7)), 1));
  }
}

TEST_P(Backends, SplitRowsOfOtherTypes) {
  for (const DType dtype : {DType::float16, DType::float64}) {
    Sample g;
    check(g, every_row_operation(g, g.input({2100, 16}, dtype, Values::integers(-2, 7)), 0));
  }
  for (const DType dtype : {DType::int8, DType::uint64}) {
    Sample g;
    Value* x = g.input({2, 8400}, dtype, Values::integers(-100, 100));
    Value* flags = g.apply(equal, g.input({2100, 8}, dtype, Values::integers(-2000, 2000)), 1);
    check_exactly(
        g, {g.reduce(add, x, {1}), g.reduce(max, x, {0, 1}), g.add(ir::ArgReduce{1, true, true}, {x}),
            g.add(ir::Scan{add, 1}, {x}), g.add(ir::Scan{mul, 1}, {g.apply(bit_or, x, 1)}), g.reduce(max, flags, {0})});
  }
}

TEST_P(Backends, SplitRowsWithInfinitiesAndNan) {
  // Each of these eight columns has its own mixture.
  std::vector<Scalar> values(8 * 37, 0.5);
  for (int row = 0; row < 37; ++row) {
    values[8 * row] = -kInfinity;
    values[(8 * row) + 1] = row == 20 ? 3.0 : -kInfinity;
  }
  values[(8 * 30) + 2] = kNan;
  values[(8 * 31) + 3] = kInfinity;
  values[(8 * 32) + 4] = -kInfinity;
  Sample g;
  check(g, every_row_operation(g, g.input({2200, 8}, Values::of(values)), 0));
}

TEST_P(Backends, SplitRowsAtRunTimeSizes) {
  for (const int axis : {0, 1}) {
    Sample g;
    const Expr rows = g.size(0, 40);
    const Expr length = g.size(1);
    Value* x = g.input(axis == 0 ? Shape{length, rows * 4} : Shape{rows, length}, Values::integers(-2, 7));
    check(g, every_row_operation(g, x, axis), {{2, 8200}, {0, 5}, {3, 1}, {40, 33}, {1, 20'001}});
  }
}

/// As PyTorch exports it, on an image that lies channels last.
Value* group_norm(Sample& g, Value* channels_last, int64_t groups) {
  Value* x = g.permute(channels_last, {0, 3, 1, 2});
  const int64_t channels = x->shape[1].constant();
  Value* merged = g.reshape(x, {x->shape[0], groups, x->shape[2] * x->shape[3] * (channels / groups)});
  Value* normed = g.times(g.add(ir::Norm{{2}, 1e-5}, {merged}), g.random({groups, 1}));
  Value* y = g.plus(g.times(g.reshape(normed, x->shape), g.random({channels, 1, 1})), g.random({channels, 1, 1}));
  return g.permute(g.times(y, g.apply(sigmoid, y)), {0, 2, 3, 1});
}

TEST_P(Backends, GroupNorms) {
  for (const auto& [channels, groups] : {std::pair{16, 8}, {32, 4}, {40, 4}, {48, 2}, {9, 3}, {16, 1}}) {
    Sample g;
    Value* halves = g.input({2, 29, 31, channels}, DType::float16, Values::between(1, 5));
    check(g, {group_norm(g, g.cast(halves, DType::float32), groups),
              group_norm(g, g.input({1, 29, 31, channels}, Values::between(1, 5)), groups)});
  }
  Sample g;
  const Shape shape{g.size(1, 4), g.size(1, 64), g.size(1, 64), 32};
  check(g, {group_norm(g, g.input(shape), 8)}, {{1, 30, 33}, {4, 1, 2}, {2, 64, 17}});
}

TEST_P(Backends, TopK) {
  for (const DType dtype : {DType::float32, DType::int64, DType::float16, DType::uint8, DType::float64}) {
    Sample g;
    Value* x = g.input({3, 2, 301}, dtype, Values::integers(-60, 60));
    std::vector<Value*> outputs;
    for (const ir::TopK& top : {ir::TopK{1, true}, {7, false}, {100, true}, {301, false}, {0, true}}) {
      for (Value* result : g.add_multiple(top, {x})) outputs.push_back(result);
    }
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, TopKOfALongRowWithManyTies) {
  Sample g;
  Value* sparse = g.relu(g.input({2, 100'000}, Values::integers(-20'000, 120)));
  const std::vector<Value*> top = g.add_multiple(ir::TopK{1024, true}, {sparse});
  const std::vector<Value*> more =
      g.add_multiple(ir::TopK{5000, true}, {g.input({1, 30'000}, Values::integers(0, 200))});
  check_exactly(g, {top[0], g.apply(rem, top[1], 320), g.apply(div, top[1], 320), more[0], more[1]});
}

TEST_P(Backends, TopKOfValuesThatDifferInEveryByte) {
  for (const DType dtype : {DType::float32, DType::float64, DType::int32}) {
    Sample g;
    Value* x = is_float(dtype) ? g.input({2, 21'003}, dtype)
                               : g.input({2, 21'003}, dtype, Values::integers(-9'000'000, 9'000'000));
    check_exactly(g, {g.add_multiple(ir::TopK{300, true}, {x})[0], g.add_multiple(ir::TopK{7, false}, {x})[0]});
  }
}

TEST_P(Backends, Sorts) {
  for (const DType dtype : {DType::float32, DType::int64, DType::uint8}) {
    Sample g;
    Value* x = g.input({2, 19'001}, dtype, Values::integers(0, 250));
    std::vector<Value*> outputs;
    for (const ir::TopK& top : {ir::TopK{19'001, false}, {9000, true}, {3, true}}) {
      for (Value* result : g.add_multiple(top, {x})) outputs.push_back(result);
    }
    check_exactly(g, outputs);
  }
  Sample g;
  const Expr length = g.size(0);
  Value* x = g.input({2, length}, Values::of({2.0, kNan, -0.0, -kInfinity, 0.0, 7.0, kInfinity}));
  check_exactly(g,
                {g.add_multiple(ir::TopK{length, true}, {x})[1], g.add_multiple(ir::TopK{length / 2, false}, {x})[1]},
                {{300}, {0}, {1}, {2048}, {2049}, {17'000}});
}

TEST_P(Backends, Pools) {
  for (const Shape& shape : {Shape{2, 13, 17, 64}, Shape{1, 9, 11, 5}, Shape{2, 40, 53, 1}}) {
    Sample g;
    Value* x = g.input(shape);
    std::vector<Value*> outputs;
    for (const WindowShape window : {WindowShape{2, 2}, {3, 2, 1}, {9, 1, 4}, {3, 1, 2, 2}}) {
      outputs.push_back(g.pool(max, x, {1, 2}, window));
      outputs.push_back(g.apply(mul, g.pool(add, x, {1, 2}, window), 0.25));
    }
    check(g, outputs);
  }
}

TEST_P(Backends, PoolsInOtherLayoutsAndTypes) {
  for (const DType dtype : {DType::float32, DType::int8, DType::float64, DType::float16}) {
    Sample g;
    Value* x = g.input({2, 3, 12, 37}, dtype, Values::integers(-9, 9));
    // The last window hangs over the end, as with ONNX's ceil_mode.
    const ir::WindowReduce ragged = {max, {{.output = 2}, {.output = 3}, {3, 2, 1, 0, 6}, {2, 2, 1, 0, 19}}};
    check_exactly(
        g, {g.pool(max, x, {2, 3}, {3, 2, 1}), g.pool(add, x, {1}, {3, 1, 1}), g.add(ragged, {x}),
            g.pool(max, g.apply(neg, g.permute(x, {0, 2, 3, 1})), {1, 2}, {2, 2}), g.pool(add, x, {1, 2, 3}, {2, 1})});
  }
}

TEST_P(Backends, NonMaximumSuppressionByPooling) {
  Sample g;
  Value* scores = g.input({2, 1, 48, 70}, Values::integers(0, 250));
  const auto nearby_best = [&](Value* x) { return g.pool(max, x, {2, 3}, {9, 1, 4}); };
  Value* zero = g.scalar(DType::float32, 0.0);
  Value* peaks = g.apply(equal, scores, nearby_best(scores));
  Value* covered = g.apply(less, 0.0, nearby_best(g.cast(peaks, DType::float32)));
  Value* rest = g.select(covered, zero, scores);
  Value* more = g.apply(bit_and, g.apply(equal, rest, nearby_best(rest)), g.apply(bit_not, covered));
  check_exactly(g, {g.select(g.apply(bit_or, peaks, more), scores, zero)});
}

TEST_P(Backends, ReductionsAtRunTimeSizes) {
  Sample g;
  const Expr rows = g.size(0, 64);
  const Expr length = g.size(1, 3000);
  Value* x = g.input({rows, length});
  check(g,
        {g.reduce(max, x, {0}), g.reduce(add, g.apply(abs, x), {1}), g.add(ir::Softmax{1}, {x}),
         g.add(ir::Softmax{0, true}, {x}), g.add(ir::Norm{{1}, 1e-3}, {x}), g.add(ir::ArgReduce{1, true, false}, {x}),
         g.add(ir::Scan{add, 0}, {x}), g.add_multiple(ir::TopK{tiercel::min(length, 20), true}, {x})[1],
         g.pool(max, x, {1}, {3, 2, 1})},
        {{9, 100}, {0, 5}, {64, 1}, {2, 3000}});
}

}  // namespace
}  // namespace tiercel::test
