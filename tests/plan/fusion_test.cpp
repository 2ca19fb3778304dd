// What is fused. That fused kernels give the right values is the business of tests/backends.
#include "plan/fusion.h"

#include <gtest/gtest.h>

#include "passes/pipeline.h"
#include "support/rotary.h"
#include "support/sample.h"

namespace tiercel::test {
namespace {

using ir::ScalarOp;
using ir::Value;
using Names = std::vector<std::string_view>;

plan::Schedule fused(Sample& g, std::vector<Value*> outputs, DType storage = DType::float32) {
  g.graph().outputs = std::move(outputs);
  const auto is_strided = [](const plan::OperandAccess& access) {
    return access.guards.empty() && as_affine(access.offset, access.anchor->operands[access.operand]->rank());
  };
  return plan::fuse(passes::optimize(g.graph(), {.swaps_neighbours = true}), {storage, is_strided, true});
}

Names anchors_of(const plan::Schedule& schedule) {
  Names names;
  for (const plan::Kernel& kernel : schedule.kernels) names.push_back(kernel.anchor ? ir::name_of(*kernel.anchor) : "");
  return names;
}

/// The type in which the first kernel stores its result, when the others are float16.
DType first_stored_type(Sample& g, Value* output) {
  const plan::Schedule schedule = fused(g, {output}, DType::float16);
  return schedule.buffers[schedule.kernels[0].writes()[0]].dtype;
}

TEST(Fusion, AResidualJoinsTheDeeperBranch) {
  Sample g;
  Value* x = g.input({1, 9, 9, 8});
  Value* deep = g.conv(g.relu(g.conv(x, 8, {3, 1, 1})), 16, {3, 2, 1});
  const plan::Schedule schedule = fused(g, {g.relu(g.plus(deep, g.conv(x, 16, {1, 2})))});
  ASSERT_EQ(anchors_of(schedule), (Names{"Conv", "Conv", "Conv"}));
  EXPECT_EQ(schedule.kernels[2].operands[1].space, (Shape{16, 3, 3, 8}));
}

TEST(Fusion, AProductFinishesItselfWhereThePolicyAsks) {
  Sample g;
  Value* x = g.input({1, 9, 9, 8});
  Value* deep = g.conv(g.conv(x, 8, {3}), 16, {3});
  g.graph().outputs = {g.plus(deep, g.relu(g.with_bias(g.conv(x, 16, {5}))))};
  const auto loads_of_last_epilogue = [&](bool finishes) {
    const plan::Schedule schedule = plan::fuse(g.graph(), {.finishes_products = finishes});
    EXPECT_EQ(anchors_of(schedule), (Names{"Conv", "Conv", "Conv"}));
    return std::ranges::count_if(schedule.kernels.back().epilogue.instructions,
                                 [](const plan::Instruction& i) { return std::holds_alternative<plan::Load>(i.what); });
  };
  EXPECT_EQ(loads_of_last_epilogue(false), 2);
  EXPECT_EQ(loads_of_last_epilogue(true), 1);
}

TEST(Fusion, WindowsRideOnStoresAndLeaveOnlyTheirPadding) {
  Sample g;
  Value* x = g.input({10, 10, 8});
  Value* padded = g.pad(g.pad(g.layer_norm(x), 0, 0, 2), 1, 0, 2);
  Value* windows = g.reshape(g.permute(g.reshape(padded, {3, 4, 3, 4, 8}), {0, 2, 1, 3, 4}), {9, 16, 8});
  Value* image = g.reshape(g.permute(g.reshape(g.linear(windows, 8), {3, 3, 4, 4, 8}), {0, 2, 1, 3, 4}), {12, 12, 8});
  EXPECT_EQ(anchors_of(fused(g, {g.plus(x, g.slice(g.slice(image, 0, 0, 10), 1, 0, 10))})),
            (Names{"Norm", "", "MatMul"}));
}

TEST(Fusion, ProducersWriteIntoAConcatenation) {
  Sample g;
  Value* x = g.input({1, 6, 6, 8});
  Value* both = g.concat({g.relu(g.conv(x, 8, {3, 1, 1})), g.conv(x, 16, {5, 1, 2})}, 3);
  EXPECT_EQ(anchors_of(fused(g, {g.conv(both, 8, {3})})), (Names{"Conv", "Conv", "Conv"}));
}

TEST(Fusion, ARotaryEmbeddingJoinsItsProjection) {
  Sample g;
  Value* x = g.linear(g.input({5, 8}), 16);
  const auto half = [&](int first) { return g.reshape(g.slice(x, 1, first, 8, 2), {5, 8, 1}); };
  Value* turned = g.reshape(g.concat({g.apply(ScalarOp::neg, half(1)), half(0)}, 2), x->shape);
  EXPECT_EQ(anchors_of(fused(g, {g.plus(g.times(x, g.input({5, 16})), g.times(turned, g.input({5, 16})))})),
            (Names{"MatMul"}));
}

TEST(Fusion, EverySpellingOfARotaryEmbeddingJoinsItsProjection) {
  for (const Rotary spelling : kRotarySpellings) {
    for (const bool has_one_projection : {true, false}) {
      Sample g;
      const plan::Schedule schedule = fused(g, {rotary_attention(g, spelling, has_one_projection)});
      // Only the tables of angles may have kernels of their own.
      Names names;
      for (const plan::Kernel& kernel : schedule.kernels) {
        if (product(kernel.epilogue.space).constant() > 37 * 16)
          names.push_back(kernel.anchor ? ir::name_of(*kernel.anchor) : "");
      }
      EXPECT_EQ(names, (Names{"MatMul", "Attention"})) << schedule.to_string();
    }
  }
}

TEST(Precision, ActivationsNarrowButAnglesAndRankedValuesDoNot) {
  Sample plain;
  EXPECT_EQ(first_stored_type(plain, plain.layer_norm(plain.add(ir::Softmax{1}, {plain.input({4, 8})}))),
            DType::float16);

  Sample angles;
  Value* turns = angles.broadcast(angles.add(ir::Softmax{1}, {angles.input({4, 8})}), {3, 4, 8});
  EXPECT_EQ(first_stored_type(angles, angles.apply(ScalarOp::sin, turns)), DType::float32);

  Sample ranked;
  Value* scores = ranked.add(ir::Softmax{1}, {ranked.input({4, 8})});
  EXPECT_EQ(first_stored_type(ranked, ranked.add_multiple(ir::TopK{2, true}, {scores})[1]), DType::float32);
}

TEST(Precision, IndicesKeepTheirValuesThroughFloats) {
  Sample g;
  Value* positions = g.apply(ScalarOp::add, g.cast(g.input({8}, DType::int64), DType::float32), 0.5);
  EXPECT_EQ(first_stored_type(g, g.plus(positions, g.input({3, 8}))), DType::float32);
}

}  // namespace
}  // namespace tiercel::test
