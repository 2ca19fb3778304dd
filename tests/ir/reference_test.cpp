#include "ir/reference/reference.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "ir/builder.h"

namespace tiercel::ir {
namespace {

using Numbers = std::vector<double>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Numbers numbers_of(const Array& array) {
  Numbers numbers;
  for (std::int64_t i = 0; i < array.size(); ++i) numbers.push_back(array.get(i).real());
  return numbers;
}

Scalar apply_to(ScalarOp op, DType dtype, std::initializer_list<Scalar> operands) {
  return ir::apply(op, dtype, dtype, operands);
}

class Reference : public testing::Test {
 protected:
  Value* given(const Dims& dims, const Numbers& numbers, DType dtype = DType::float32) {
    const std::vector<Scalar> values(numbers.begin(), numbers.end());
    return b.constant(Array::of(dtype, dims, values));
  }
  Value* counting(const Dims& dims) {
    Numbers numbers(element_count(dims));
    std::iota(numbers.begin(), numbers.end(), 0);
    return given(dims, numbers);
  }
  Array array_of(Value* value) {
    graph.outputs = {value};
    return evaluate(graph, {})[0];
  }
  Numbers run(Value* value) { return numbers_of(array_of(value)); }

  Graph graph;
  Builder b{graph};
};

TEST(ScalarOps, IntegersWrapAndNeverTrap) {
  const std::int64_t least = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(apply_to(ScalarOp::add, DType::int8, {127, 1}).integer(), -128);
  EXPECT_EQ(apply_to(ScalarOp::div, DType::int64, {least, -1}).integer(), least);
  EXPECT_EQ(apply_to(ScalarOp::div, DType::int32, {-7, 2}).integer(), -3);
  EXPECT_EQ(apply_to(ScalarOp::rem, DType::int32, {7, 0}).integer(), 0);
  EXPECT_EQ(apply_to(ScalarOp::shift_right, DType::int16, {-5, 16}).integer(), -1);
  EXPECT_EQ(apply_to(ScalarOp::shift_left, DType::uint8, {1, 8}).integer(), 0);
  EXPECT_EQ(apply_to(ScalarOp::max, DType::uint64, {-1, 1}).integer(), -1);
}

TEST(ScalarOps, FloatsRoundToTheirType) {
  EXPECT_EQ(apply_to(ScalarOp::add, DType::float16, {2048.0, 1.0}).real(), 2048);
  EXPECT_EQ(apply_to(ScalarOp::round, DType::float32, {2.5}).real(), 2);
  EXPECT_EQ(apply_to(ScalarOp::softplus, DType::float32, {1000.0}).real(), 1000);
  EXPECT_TRUE(std::isnan(apply_to(ScalarOp::min, DType::float32, {kNan, 1.0}).real()));
  EXPECT_TRUE(std::isnan(apply_to(ScalarOp::max, DType::float32, {1.0, kNan}).real()));
  EXPECT_EQ(to_string(ScalarOp::select), "select");
}

TEST_F(Reference, DenseReshapeSharesMemory) {
  Value* x = counting({40, 30});
  EXPECT_EQ(array_of(b.reshape(x, {3, 400})).data(), x->made_by<Constant>()->data.data());
}

TEST_F(Reference, TransposesAcrossTiles) {
  const Numbers got = run(b.transpose(counting({3, 37, 70}), std::vector{2, 0, 1}));
  for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], (i % 111 * 70) + (i / 111)) << i;
}

TEST_F(Reference, ViewsThatAreNotAffine) {
  Value* turned = b.move_axis(counting({2, 3}), 0, 1);
  EXPECT_EQ(run(b.reshape(turned, {2, 3})), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(run(b.pad(b.slice(counting({5}), 0, 4, 3, -2), 0, 1, -1, 9.0)), (Numbers{9, 4, 2}));
}

TEST_F(Reference, GatherAndScatterClampTheirIndices) {
  Value* data = counting({4});
  Value* indices = given({3}, {-5, 9, 3}, DType::int32);
  const Addressing by_tensor{std::nullopt};
  EXPECT_EQ(run(b.add(Gather{by_tensor}, {data, indices})), (Numbers{0, 3, 3}));
  EXPECT_EQ(run(b.add(Scatter{by_tensor, ScalarOp::add}, {data, given({3}, {10, 20, 30}), indices})),
            (Numbers{10, 1, 2, 53}));
}

TEST_F(Reference, Reductions) {
  EXPECT_EQ(run(b.reduce(ScalarOp::add, counting({2, 2, 2}), {0, 2})), (Numbers{10, 18}));
  EXPECT_EQ(run(b.reduce(ScalarOp::mul, counting({2, 0}), {1})), (Numbers{1, 1}));
  EXPECT_EQ(run(b.add(Scan{ScalarOp::add, 0}, {counting({3, 2})})), (Numbers{0, 1, 2, 4, 6, 9}));
  const Window window{.size = 2, .stride = 2, .pad = 1, .output = 3};
  EXPECT_EQ(run(b.add(WindowReduce{ScalarOp::max, {window}}, {given({4}, {-1, -3, -2, -4})})), (Numbers{-1, -2, -4}));
}

TEST_F(Reference, TiesAndNan) {
  Value* x = given({4}, {2, 5, 5, 2});
  EXPECT_EQ(run(b.add(ArgReduce{0, true, false}, {x})), (Numbers{1}));
  EXPECT_EQ(run(b.add(ArgReduce{0, false, true}, {x})), (Numbers{3}));
  EXPECT_EQ(run(b.add(ArgReduce{0, false, false}, {given({3}, {1, kNan, 0})})), (Numbers{1}));
  EXPECT_EQ(run(b.add_multiple(TopK{3, true}, {given({4}, {5, 2, kNan, 5})})[1]), (Numbers{2, 0, 3}));
}

TEST_F(Reference, SelectionsArePaddedAndCounted) {
  const std::vector<Value*> compact = b.add_multiple(Compact{DType::int32}, {given({4}, {0, 1, 0, 1}, DType::boolean)});
  EXPECT_EQ(run(compact[0]), (Numbers{1, 3, -1, -1}));
  EXPECT_EQ(run(compact[1]), (Numbers{2}));

  // Each of the first three overlaps the next by a third. One that was dropped suppresses nothing.
  Value* boxes = given({1, 1, 4, 4}, {0, 0, 2, 1, 1, 0, 3, 1, 2, 0, 4, 1, 9, 9, 10, 10});
  const std::vector<Value*> nms = b.add_multiple(Nms{}, {given({1, 2, 4}, {1, 2, 3, kNan, 1, 2, 1, 2}), boxes,
                                                         b.scalar(DType::int64, 9), b.scalar(DType::float32, 0.3)});
  EXPECT_EQ(run(nms[0]), (Numbers{2, 0, -1, -1, 1, 3, -1, -1}));
  EXPECT_EQ(run(nms[1]), (Numbers{2, 2}));
}

TEST_F(Reference, Contractions) {
  EXPECT_EQ(run(b.matmul(counting({2, 3}), counting({3, 2}))), (Numbers{10, 13, 28, 40}));
  const Conv depthwise{{{.size = 2, .pad = 1, .output = 2}}, 2};
  EXPECT_EQ(run(b.add(depthwise, {given({1, 2, 2}, {1, 2, 3, 4}), given({2, 2, 1}, {1, 10, 100, 1000})})),
            (Numbers{10, 2000, 31, 4200}));
}

TEST_F(Reference, AttentionIsItsDecomposition) {
  Value* q = b.apply(ScalarOp::sin, counting({2, 3, 4}));
  Value* k = b.apply(ScalarOp::cos, counting({2, 5, 4}));
  Value* v = counting({2, 5, 2});
  const Numbers want = run(b.matmul(b.add(Softmax{2}, {b.apply(ScalarOp::mul, b.add(MatMul{}, {q, k}), 0.5)}), v));
  const Numbers got = run(b.add(Attention{0.5}, {q, k, v}));
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_NEAR(got[i], want[i], 1e-5);
  EXPECT_EQ(run(b.add(Norm{{0}, 0.0}, {given({2}, {1, 5})})), (Numbers{-1, 1}));
}

TEST_F(Reference, LoopGrowsItsStateAndStacksItsRows) {
  const Expr length = Expr::size(0);
  auto body = std::make_shared<Graph>();
  Builder inner(*body);
  Value* step = body->add_input(DType::int64, {});
  Value* state = body->add_input(DType::float32, {length});
  body->outputs = {inner.apply(ScalarOp::less, step, 1), inner.concat({state, state}, 0), step};

  const auto results = b.add_multiple(Loop{body, 1, {{length}, {Expr::size(1)}}},
                                      {b.scalar(DType::int64, 9), b.scalar(DType::boolean, 1), given({1}, {7})});
  EXPECT_EQ(run(results[0]), (Numbers{7, 7, 7, 7}));
  EXPECT_EQ(run(results[1]), (Numbers{0, 1}));
}

}  // namespace
}  // namespace tiercel::ir
