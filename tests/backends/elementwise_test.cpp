#include "backends/suite.h"

namespace tiercel::test {
namespace {

using enum ir::ScalarOp;

const std::vector kFloatTypes = {DType::float32, DType::float16, DType::bfloat16, DType::float64};
const std::vector kIntegerTypes = {DType::int8,  DType::uint8,  DType::int16, DType::uint16,
                                   DType::int32, DType::uint32, DType::int64, DType::uint64};

/// Two operands that meet in every pairing of these values.
std::pair<Value*, Value*> all_pairs(Sample& g, DType dtype, const std::vector<Scalar>& values) {
  return {g.input({std::ssize(values), 1}, dtype, Values::of(values)),
          g.input({std::ssize(values)}, dtype, Values::of(values))};
}

std::vector<Scalar> edges_of(DType dtype) {
  std::vector<Scalar> edges = {lowest(dtype), highest(dtype)};
  for (const int value : {0, 1, -1, 2, -3, 7, 8, 31, 64, 100, -100})
    edges.push_back(convert(value, DType::int64, dtype));
  return edges;
}

TEST_P(Backends, FloatFunctions) {
  for (const DType dtype : kFloatTypes) {
    Sample g;
    Value* any = g.input({3, 211}, dtype, Values::between(-7, 7));
    Value* positive = g.input({3, 211}, dtype, Values::between(1.01, 40));
    Value* unit = g.input({3, 211}, dtype, Values::between(-0.98, 0.98));
    std::vector<Value*> outputs = {g.apply(pow, positive, unit), g.apply(div, any, positive)};
    for (const ScalarOp op : {exp, sin, cos, atan, sinh, cosh, tanh, asinh, erf, sigmoid, softplus, gelu})
      outputs.push_back(g.apply(op, any));
    for (const ScalarOp op : {sqrt, log, acosh}) outputs.push_back(g.apply(op, positive));
    for (const ScalarOp op : {tan, asin, acos, atanh, erf, tanh}) outputs.push_back(g.apply(op, unit));
    check(g, outputs);
  }
}

TEST_P(Backends, FloatFunctionsAtTheirLimits) {
  Sample g;
  Value* x = g.input({13}, Values::of({0.0, -0.0, kInfinity, -kInfinity, kNan, 1e-30, -1e-30, 87.0, -87.0, 200.0,
                                       -200.0, 1e30, -1e30}));
  std::vector<Value*> outputs;
  for (const ScalarOp op : {sqrt, exp, log, tanh, erf, sigmoid, softplus, is_nan}) outputs.push_back(g.apply(op, x));
  outputs.push_back(g.apply(gelu, g.input({7}, Values::of({0.0, kInfinity, kNan, 1e30, -1e30, 9.0, -9.0}))));
  Value* angles = g.input({40}, Values::of({1e5, -12345.678, 3e9, 0.5, kInfinity}));
  outputs.push_back(g.apply(sin, angles));
  outputs.push_back(g.apply(cos, angles));
  check(g, outputs);
}

TEST_P(Backends, RunsOfArithmeticKeepTheirOperandsInOrder) {
  for (const Shape& shape : {Shape{37, 24}, Shape{5, 300}, Shape{1, 131}}) {
    Sample g;
    const auto positive = [&](const Shape& size) { return g.input(size, DType::float32, Values::between(1, 3)); };
    Value* by_row = positive({shape[0], 1});
    Value* by_column = positive({shape[1]});
    std::vector<Value*> outputs;
    for (const ScalarOp op : {add, sub, mul, div, min, max}) {
      const auto run = [&] { return g.apply(add, g.apply(div, positive(shape), by_column), by_row); };
      const auto product = [&] { return g.apply(mul, positive(shape), by_row); };
      Value* used_twice = run();
      outputs.insert(outputs.end(),
                     {g.apply(op, run(), by_row), g.apply(op, by_column, run()), g.apply(op, run(), run()),
                      g.apply(op, run(), product()), g.apply(op, product(), run()), g.apply(op, product(), product()),
                      used_twice, g.apply(op, by_row, used_twice)});
    }
    check(g, outputs);
  }
}

TEST_P(Backends, RunsOfArithmeticPassNanOn) {
  Sample g;
  const Values limits = Values::of({kNan, 1.0, -2.0, kInfinity, 0.5});
  Value* a = g.input({9, 1}, DType::float32, limits);
  Value* b = g.input({9, 37}, DType::float32, limits);
  check(g, {g.apply(max, g.apply(min, b, a), b), g.apply(min, a, g.apply(max, a, b))});
}

TEST_P(Backends, ExactFloatOps) {
  for (const DType dtype : kFloatTypes) {
    Sample g;
    const auto [a, b] = all_pairs(g, dtype, {0.0, 0.5, 1.5, 2.5, -0.5, -2.5, 3.0, -4.0, kInfinity, -kInfinity, kNan});
    std::vector<Value*> outputs;
    for (const ScalarOp op : {neg, abs, sign, floor, ceil, round}) outputs.push_back(g.apply(op, b));
    for (const ScalarOp op : {add, sub, mul, rem, min, max, equal, less, less_equal})
      outputs.push_back(g.apply(op, a, b));
    outputs.push_back(g.select(g.apply(less, a, b), a, b));
    outputs.push_back(g.relu(b));
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, RoundingOfLargeFloats) {
  Sample g;
  Value* x =
      g.input({9}, Values::of({8388607.5, -8388607.5, 8388609.0, 3e9, -3e9, 1e30, 0.49999997, -0.49999997, 1e-40}));
  check_exactly(g, {g.apply(floor, x), g.apply(ceil, x), g.apply(round, x)});
}

TEST_P(Backends, IntegerOpsWrapAround) {
  for (const DType dtype : kIntegerTypes) {
    Sample g;
    const auto [a, b] = all_pairs(g, dtype, edges_of(dtype));
    std::vector<Value*> outputs;
    for (const ScalarOp op : {neg, abs, sign, bit_not}) outputs.push_back(g.apply(op, b));
    for (const ScalarOp op : {add, sub, mul, div, rem, min, max, bit_and, bit_or, bit_xor, shift_left, shift_right,
                              equal, less, less_equal}) {
      outputs.push_back(g.apply(op, a, b));
    }
    // The wrapped sum, and not a wider one, is what the next op sees.
    outputs.push_back(g.select(g.apply(less, g.plus(a, b), a), a, b));
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, BoolOps) {
  Sample g;
  Value* a = g.input({5, 37}, DType::boolean);
  Value* b = g.input({37}, DType::boolean);
  std::vector outputs = {g.apply(bit_not, a), g.select(a, b, g.apply(bit_not, b))};
  for (const ScalarOp op : {bit_and, bit_or, bit_xor, equal, less, min, max}) outputs.push_back(g.apply(op, a, b));
  check_exactly(g, outputs);
}

TEST_P(Backends, CastsBetweenAllTypes) {
  std::vector<DType> types = kFloatTypes;
  types.insert(types.end(), kIntegerTypes.begin(), kIntegerTypes.end());
  types.push_back(DType::boolean);
  for (const DType from : types) {
    std::vector<Scalar> values = edges_of(from);
    if (is_float(from))
      values.insert(values.end(), {kNan, 0.75, -0.75, 2.5, 255.5, -129.25, 1.00390625, 3e9, -3e9, 1e19});
    Sample g;
    Value* x = g.input({std::ssize(values)}, from, Values::of(values));
    std::vector<Value*> outputs;
    outputs.reserve(types.size());
    for (const DType to : types) outputs.push_back(g.cast(x, to));
    check_exactly(g, outputs);
  }
}

TEST_P(Backends, CastTo16BitsRoundsInsideAKernel) {
  Sample g;
  Value* x = g.input({100});
  check_exactly(
      g, {g.cast(g.cast(x, DType::float16), DType::float32), g.cast(g.cast(x, DType::bfloat16), DType::float32)});
}

TEST_P(Backends, Bitcasts) {
  Sample g;
  std::vector<Value*> outputs;
  for (const auto& [real, whole] : {std::pair{DType::float32, DType::int32},
                                    {DType::float32, DType::uint32},
                                    {DType::float64, DType::int64},
                                    {DType::float16, DType::uint16}}) {
    Value* bits = g.add(ir::Elementwise{bitcast, whole}, {g.input({33}, real, Values::between(-100, 100))});
    outputs.push_back(bits);
    outputs.push_back(g.add(ir::Elementwise{bitcast, real}, {g.apply(bit_xor, bits, 1)}));
  }
  check_exactly(g, outputs);
}

TEST_P(Backends, Broadcasts) {
  for (const Shape& shape : {Shape{2, 3, 5, 7}, Shape{3, 70, 1, 67}, Shape{1, 300, 40, 3}}) {
    Sample g;
    Value* sum = g.input(shape);
    for (const unsigned kept : {0U, 1U, 2U, 5U, 8U, 12U}) {
      Shape part = shape;
      for (std::size_t axis = 0; axis < part.size(); ++axis) part[axis] = (kept >> axis & 1U) != 0 ? part[axis] : 1;
      sum = g.plus(g.times(sum, g.input(part)), g.apply(exp, g.input(part)));
    }
    check(g, {sum});
  }
}

TEST_P(Backends, ScalarsAndEmptyTensors) {
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{0}, Shape{3, 0, 2}, Shape{1, 1, 1}, Shape{100'003}}) {
    Sample g;
    check(g, {g.apply(sigmoid, g.times(g.input(shape), g.input({})))});
  }
}

TEST_P(Backends, OutputsThatAreInputsConstantsOrRepeated) {
  Sample g;
  Value* x = g.input({4, 5});
  Value* y = g.apply(neg, x);
  check_exactly(g, {x, y, y, g.random({7}), g.full(DType::int32, {3, 50}, 9),
                    g.iota({5, 6}, Expr::index(0, 5) * Expr::index(1, 6) / 4)});
}

TEST_P(Backends, ElementwiseAtRunTimeSizes) {
  Sample g;
  const Expr rows = g.size(0, 300);
  const Expr columns = g.size(1);
  Value* x = g.input({rows, columns});
  Value* position = g.cast(g.iota(x->shape, (Expr::index(0, rows) + columns) % 5), DType::float32);
  check(g, {g.plus(g.times(x, g.input({columns})), position)}, {{17, 33}, {0, 4}, {300, 1}, {1, 5000}, {17, 33}});
}

}  // namespace
}  // namespace tiercel::test
