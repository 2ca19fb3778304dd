#include "backends/suite.h"

namespace tiercel::test {
namespace {

/// One sampled axis. `varies` is the shape of its tables after the taps, with 1 where they repeat.
struct TapTables {
  int axis;
  Expr taps;
  Shape varies;
};

Value* resample(Sample& g, Value* x, const Shape& shape, const std::vector<TapTables>& axes, bool skips,
                bool is_fixed) {
  ir::Resample op{{}, skips};
  for (int axis = 0; axis < x->rank(); ++axis) op.addressing.emplace_back(Expr::index(axis, shape[axis]));
  std::vector operands{x};
  for (const TapTables& tables : axes) {
    op.addressing[tables.axis].reset();
    Shape own = tables.varies;
    own.insert(own.begin(), tables.taps);
    Shape whole = shape;
    whole.insert(whole.begin(), tables.taps);
    const auto table = [&](DType dtype, const Values& values) {
      return g.broadcast(is_fixed ? g.random(evaluate(own, {}), dtype, values) : g.input(own, dtype, values), whole);
    };
    operands.push_back(
        table(DType::int32, Values::integers(-2, static_cast<double>(x->shape[tables.axis].upper()) + 1)));
    operands.push_back(table(x->dtype == DType::float64 ? DType::float64 : DType::float32, {}));
  }
  return g.add(op, operands);
}

Value* resized(Sample& g, Value* x, const Expr& height, const Expr& width, int taps, bool is_fixed) {
  return resample(g, x, {x->shape[0], x->shape[1], height, width},
                  {{2, taps, {1, 1, height, 1}}, {3, taps, {1, 1, 1, width}}}, false, is_fixed);
}

Value* sampled(Sample& g, Value* x, const Expr& height, const Expr& width, const Expr& taps) {
  const Shape points{x->shape[0], 1, height, width};
  return resample(g, x, {x->shape[0], x->shape[1], height, width}, {{2, taps, points}, {3, 2, points}}, true, false);
}

Value* planar_or_not(Sample& g, const Shape& shape, bool is_planar) {
  return is_planar ? g.input(shape) : g.permute(g.input({shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

TEST_P(Backends, Resizes) {
  for (const bool is_planar : {true, false}) {
    for (const int channels : {3, 19}) {
      Sample g;
      Value* x = planar_or_not(g, {2, channels, 9, 21}, is_planar);
      check(g, {resized(g, x, 20, 44, 2, true), resized(g, x, 5, 7, 2, true), resized(g, x, 13, 17, 4, false),
                g.relu(resized(g, x, 4, 140, 11, true))});
    }
  }
}

TEST_P(Backends, SamplesAtAnyPoints) {
  for (const bool is_planar : {true, false}) {
    for (const int channels : {1, 5, 40}) {
      Sample g;
      Value* x = planar_or_not(g, {2, channels, 12, 15}, is_planar);
      check(g, {sampled(g, x, 17, 23, 2), g.permute(sampled(g, x, 3, 5, 10), {0, 2, 3, 1}), sampled(g, x, 1, 1, 1)});
    }
  }
}

TEST_P(Backends, SamplesViewsAndOtherTypes) {
  for (const DType dtype : {DType::float32, DType::uint8, DType::float16, DType::float64}) {
    Sample g;
    Value* x = g.input({2, 11, 8, 20}, dtype, Values::integers(0, 9));
    Value* mirrored = g.slice(g.slice(x, 3, 19, 20, -1), 1, 10, 5, -2);
    check(g, {sampled(g, mirrored, 6, 7, 3), resized(g, g.pad(x, 2, 1, 2), 5, 30, 4, true), sampled(g, x, 9, 9, 2)});
  }
}

TEST_P(Backends, SkippedTapsHideWhatIsNotFinite) {
  Sample g;
  check(g, {sampled(g, g.input({1, 9, 2, 2}, Values::of({kNan, 1.0, 2.0, kInfinity})), 9, 9, 2)});
}

TEST_P(Backends, SamplesAtRunTimeSizes) {
  Sample g;
  const Shape shape{g.size(0, 3), 16, g.size(0, 20), g.size(1, 20)};
  const Expr width = g.size(0, 50);
  const Expr taps = g.size(0, 5);
  Value* x = g.input(shape);
  Value* nearest = g.take(x, 3, g.iota({width}, Expr::index(0, width) * shape[3] / tiercel::max(width, 1)));
  check(g, {sampled(g, x, 4, width, taps), resized(g, x, 7, width, 2, false), nearest},
        {{2, 9, 11, 37, 3}, {0, 1, 1, 5, 1}, {1, 0, 3, 4, 2}, {1, 20, 20, 1, 0}, {3, 1, 1, 50, 5}});
}

Value* folded(Sample& g, int64_t taps, const Expr& windows, int64_t stride, int64_t dilation) {
  const Shape space{3, taps, 2, windows, 4};
  const Shape at = indices_of(space);
  Value* zeros = g.full(DType::float32, {3, (windows - 1) * stride + ((taps - 1) * dilation) + 2, 5}, 0.0);
  return g.add(ir::Scatter{{at[0], std::nullopt, std::nullopt}, ScalarOp::add},
               {zeros, g.input(space), g.iota(space, at[3] * stride + at[1] * dilation), g.iota(space, at[4] + at[2])});
}

TEST_P(Backends, AddsUpOverlappingWindows) {
  Sample g;
  check(g,
        {folded(g, 7, 20, 3, 1), folded(g, 2, 9, 3, 1), folded(g, 3, 6, 2, 2), folded(g, 30, 2, 1, 1),
         folded(g, 12, 13, 1, 3), folded(g, 1, 5, 2, 1), folded(g, 4, g.size(1, 50), 2, 1)},
        {{6}, {1}, {50}});
}

}  // namespace
}  // namespace tiercel::test
