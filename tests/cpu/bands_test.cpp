#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "cpu/backend.h"
#include "ir/reference/reference.h"
#include "support/compare.h"

namespace tiercel::cpu {
namespace {

using ir::Value;

/// Layers whose windows reach over bands, with sums made in place, siblings, concatenations, gathers and patches.
Value* random_network(test::Sample& g, std::mt19937& random) {
  const test::Values places = test::Values::integers(0, 9);
  const auto draw = [&](std::int64_t count) { return static_cast<std::int64_t>(random() % count); };
  const auto width = [&] { return 8 * (1 + draw(3)); };
  Value* x = g.relu(g.conv(g.input({1 + draw(2), 5 + draw(40), 6, 8}), width(), {}));
  const auto same_size = [&](Value* in, std::int64_t outputs, std::int64_t groups) {
    const std::int64_t dilation = 1 + draw(3);
    return g.conv(in, outputs, {3, 1, dilation, dilation}, groups);
  };
  for (std::int64_t layers = 2 + draw(5); layers > 0; --layers) {
    const std::int64_t channels = x->shape.back().constant();
    const bool is_large = std::min(x->shape[1].constant(), x->shape[2].constant()) >= 3;
    const auto narrow = [&] { return same_size(g.relu(g.linear(x, 8)), 8, 8); };
    switch (draw(is_large ? 8 : 4)) {
      case 0: x = g.relu(g.plus(x, g.linear(narrow(), channels))); break;
      case 1: x = g.plus(x, g.linear(same_size(x, channels, channels), channels)); break;
      case 2: x = g.plus(g.linear(x, 24), g.linear(narrow(), 24)); break;
      case 3: x = g.concat({g.relu(g.linear(x, 8)), same_size(x, width(), 1)}, 3); break;
      case 4: x = g.relu(g.conv(x, width(), {1 + draw(3), 1 + draw(3), draw(5)})); break;
      case 5: x = g.pool(ir::ScalarOp::max, x, {1, 2}, {2 + draw(2), 1 + draw(2), draw(2)}); break;
      case 6:
        x = g.relu(g.take(x, 1 + static_cast<int>(draw(2)), g.random({3 + draw(9)}, DType::int32, places)));
        break;
      default: x = g.conv(x, width(), {2, 2}); break;
    }
  }
  return x;
}

TEST(CpuBands, RandomNetworksAgreeWithTheReference) {
  const auto backend = make_backend({.threads = 2, .banding = Banding::always});
  constexpr int kNetworks = 150;
  int banded = 0;
  for (int seed = 0; seed < kNetworks; ++seed) {
    std::mt19937 random(seed);
    test::Sample g;
    Value* y = random_network(g, random);
    g.graph().outputs = {y};
    const auto executable = backend->compile(g.graph(), {.poison_memory = true});
    const auto is_banded = [](const plan::StepInfo& step) { return step.tactic.ends_with("in bands"); };
    banded += std::ranges::any_of(executable->steps(), is_banded) ? 1 : 0;

    const std::vector<Array> inputs = g.draw_inputs({}, seed);
    const Array found(y->dtype, evaluate(y->shape, {}));
    const std::array<const void*, 1> from{inputs[0].data()};
    const std::array<void*, 1> to{found.data()};
    executable->instantiate()->run({from, to});
    EXPECT_EQ(test::find_difference(found, ir::evaluate(g.graph(), inputs)[0], 2e-5), std::nullopt) << "seed " << seed;
  }
  EXPECT_GT(banded, kNetworks / 2);
}

TEST(CpuBands, OnePictureIsNotCutAlongTheBatchOfTheKernelsAfterIt) {
  test::Sample g;
  Value* picture = g.pool(ir::ScalarOp::max, g.linear(g.input({1, 256, 256, 96}), 192), {1, 2}, {2, 2});
  Value* windows = g.pool(ir::ScalarOp::max, g.linear(g.input({1024, 8, 8, 96}), 192), {1, 2}, {2, 2});
  g.graph().outputs = {picture, windows};
  const auto executable = make_backend({.threads = 2})->compile(g.graph(), {});
  std::vector<std::string> tactics;
  for (const plan::StepInfo& step : executable->steps()) tactics.push_back(step.tactic);
  // As one chain, a single thread would compute all of the picture in its last band.
  EXPECT_EQ(tactics, std::vector<std::string>(2, "packed gemm + sliding, in bands"));
}

}  // namespace
}  // namespace tiercel::cpu
