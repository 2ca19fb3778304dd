#include "cpu/backend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "ir/reference/reference.h"
#include "support/compare.h"
#include "tiercel/error.h"

namespace tiercel::cpu {
namespace {

using ir::Value;
using test::Sample;
using Names = std::vector<std::string>;

std::unique_ptr<plan::Executable> compile(Sample& sample, Value* output, const Settings& settings = {.threads = 2}) {
  sample.graph().outputs = {output};
  return make_backend(settings)->compile(sample.graph(), {});
}

Names tactics_of(const plan::Executable& executable) {
  Names names;
  for (const plan::StepInfo& step : executable.steps()) names.push_back(step.tactic);
  return names;
}

/// Runs a graph with one input and one output.
Array run(plan::Instance& instance, const Sample& sample, const Array& input, const test::Sizes& sizes = {}) {
  const Value* result = sample.graph().outputs[0];
  Array output(result->dtype, evaluate(result->shape, sizes));
  const void* in = input.data();
  void* out = output.data();
  instance.run({{&in, 1}, {&out, 1}, sizes});
  return output;
}

TEST(CpuBackend, ChoosesAConvolutionByItsStructure) {
  const auto tactic = [](const Shape& input, std::int64_t outputs, test::WindowShape window, std::int64_t groups = 1) {
    Sample g;
    return tactics_of(*compile(g, g.conv(g.input(input), outputs, window, groups))).back();
  };
  EXPECT_EQ(tactic({1, 56, 56, 64}, 64, {3, 1, 1}), "winograd 4x4");
  EXPECT_EQ(tactic({1, 2, 2, 256}, 256, {3, 1, 1}), "implicit gemm");
  EXPECT_EQ(tactic({1, 56, 56, 64}, 64, {3, 2, 1}), "implicit gemm");
  EXPECT_EQ(tactic({1, 56, 56, 64}, 64, {2, 2}), "implicit gemm");
  EXPECT_EQ(tactic({1, 56, 56, 3}, 64, {4, 4}), "packed gemm");
  EXPECT_EQ(tactic({1, 56, 56, 3}, 64, {7, 2, 3}), "gathered gemm");
  EXPECT_EQ(tactic({1, 56, 56, 32}, 32, {3, 1, 1}, 32), "depthwise");
  EXPECT_EQ(tactic({1, 56, 56, 1}, 2, {3, 1, 1}), "planar");
}

TEST(CpuBackend, KeepsWeightsOnlyInTheirPackedForm) {
  Sample g;
  Value* y = g.add(ir::MatMul{}, {g.input({g.size(1), 256}), g.weights({128, 256})});
  EXPECT_EQ(compile(g, y)->weight_bytes(), sizeof(float) * 128 * 256);
}

TEST(CpuBackend, AReluStaysWithItsConvolutionBeforeAPool) {
  Sample g;
  Value* x = g.relu(g.with_bias(g.conv(g.input({1, 16, 16, 16}), 16, {3, 2, 1})));
  EXPECT_EQ(tactics_of(*compile(g, g.pool(ir::ScalarOp::max, x, {1, 2}, {2, 2}))), (Names{"implicit gemm", "sliding"}));
}

TEST(CpuBackend, OnlyDeepSiblingsAreMerged) {
  const auto count_kernels = [](std::int64_t depth) {
    Sample g;
    Value* x = g.input({50, depth});
    return compile(g, g.concat({g.relu(g.linear(x, 8)), g.linear(x, 24)}, 1))->steps().size();
  };
  EXPECT_EQ(count_kernels(16), 2);
  EXPECT_EQ(count_kernels(256), 1);
}

TEST(CpuBackend, SubnormalNumbersSurviveOutsideProducts) {
  Sample g;
  Value* x = g.input({1, 4, 4, 16});
  Value* product = g.conv(g.linear(x, 16), 16, {3, 1, 1}, 16);
  Value* one = g.cast(g.apply(ir::ScalarOp::equal, product, product), DType::float32);
  const auto executable = compile(g, g.times(one, x), {.threads = 1});
  const Array input(DType::float32, {1, 4, 4, 16});
  std::fill_n(input.data<float>(), input.size(), 0x1p-140F);
  // By bits, since a comparison would take both sides as zero if the run had left that setting on.
  EXPECT_EQ(run(*executable->instantiate(), g, input).data<std::uint32_t>()[0], 1U << 9U);
  const volatile float tiny = 0x1p-140F;
  EXPECT_EQ(std::bit_cast<std::uint32_t>(tiny * 2), 1U << 10U);
}

TEST(CpuBackend, ResidualSumsAreDoneInPlace) {
  Sample g;
  Value* x = g.linear(g.input({64, 8}), 512);
  x = g.relu(
      g.plus(x, g.linear(g.apply(ir::ScalarOp::tanh, g.linear(g.apply(ir::ScalarOp::abs, g.input({64, 8})), 8)), 512)));
  x = g.plus(x, g.linear(g.relu(g.linear(x, 8)), 512));
  EXPECT_LT(compile(g, g.reduce(ir::ScalarOp::max, g.relu(g.linear(g.relu(x), 8)), {1}))->arena_bytes(),
            sizeof(float) * 64 * 512 * 2);
}

TEST(CpuBackend, LargeTensorsBetweenKernelsAreNeverWhole) {
  Sample g;
  Value* x = g.relu(g.conv(g.input({1, 512, 512, 1}), 32, {3, 1, 1}));
  Value* y = g.pool(ir::ScalarOp::max, g.relu(g.conv(x, 32, {3, 1, 1}, 32)), {1, 2}, {2, 2});
  const auto banded = compile(g, y);
  const auto whole = compile(g, y, {.threads = 2, .banding = Banding::never});
  EXPECT_LT(8 * banded->arena_bytes(), whole->arena_bytes());
  const Array input = g.draw_inputs({}, 0)[0];
  const Array got = run(*banded->instantiate(), g, input);
  const Array wanted = run(*whole->instantiate(), g, input);
  EXPECT_TRUE(std::equal(got.data<float>(), got.data<float>() + got.size(), wanted.data<float>()));
}

TEST(CpuBackend, ALateSkipConnectionIsMadeEarly) {
  Sample g;
  Value* large = g.relu(g.conv(g.input({1, 128, 128, 1}), 64, {3, 1, 1}));
  Value* x = g.conv(large, 8, {3, 1, 1});
  x = g.conv(g.relu(g.conv(x, 64, {3, 1, 1})), 8, {3, 1, 1});
  Value* y = g.concat({x, g.linear(g.relu(g.linear(large, 8)), 8)}, 3);
  const auto executable = compile(g, y, {.threads = 2, .banding = Banding::never});
  // The two tensors of 64 channels do not live at the same time.
  EXPECT_LT(executable->arena_bytes(), sizeof(float) * 128 * 128 * 64 * 2);
  const std::vector<Array> inputs = g.draw_inputs({}, 0);
  EXPECT_EQ(
      test::find_difference(run(*executable->instantiate(), g, inputs[0]), ir::evaluate(g.graph(), inputs)[0], 2e-5),
      std::nullopt);
}

TEST(CpuBackend, AnAbsurdBoundReservesNothing) {
  Sample g;
  Value* x = g.input({g.size(0, 786'432), 8});
  EXPECT_LT(compile(g, g.reduce(ir::ScalarOp::max, g.add(ir::MatMul{}, {x, x}), {1}))->arena_bytes(), 1 << 20);
}

TEST(CpuBackend, InstancesRunSideBySideAtMoreSizesThanAreKept) {
  Sample g;
  const auto executable = compile(g, g.layer_norm(g.linear(g.input({g.size(1), 64}), 96)));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&, thread] {
      const auto instance = executable->instantiate();
      for (std::int64_t turn = 0; turn < 40; ++turn) {
        const test::Sizes sizes = {1 + (turn + thread) % 23 * 7};
        const std::vector<Array> inputs = g.draw_inputs(sizes, turn);
        EXPECT_EQ(
            test::find_difference(run(*instance, g, inputs[0], sizes), ir::evaluate(g.graph(), inputs, sizes)[0], 2e-5),
            std::nullopt);
      }
    });
  }
}

TEST(CpuBackend, RefusesAnInstructionSetThatIsNotThere) {
  EXPECT_THROW(make_backend({.instruction_set = "MMX"}), Error);
}

}  // namespace
}  // namespace tiercel::cpu
