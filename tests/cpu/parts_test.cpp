#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "cpu/team.h"
#include "cpu/tile/index_function.h"
#include "cpu/tile/lanes.h"

namespace tiercel::cpu {
namespace {

TEST(Team, RunsEachTaskOnceInEveryLoop) {
  Team team(4);
  for (int shift_number = 0; shift_number < 20; ++shift_number) {
    const Team::Shift shift(team, nullptr);
    for (Index tasks = 0; tasks < 100; ++tasks) {
      std::vector<std::atomic<int>> counts(tasks);
      team.for_each(tasks, [&](Worker& /*worker*/, Index task) { ++counts[task]; });
      for (const std::atomic<int>& count : counts) ASSERT_EQ(count, 1);
    }
  }
}

TEST(Team, PassesOnAFailureAndCarriesOn) {
  Team team(3);
  const Team::Shift shift(team, nullptr);
  const auto fail_at_last = [](Worker& /*worker*/, Index task) {
    if (task == 49) throw std::runtime_error("failed");
  };
  EXPECT_THROW(team.for_each(50, fail_at_last), std::runtime_error);
  std::atomic<Index> sum = 0;
  team.for_each(50, [&](Worker& /*worker*/, Index task) { sum += task; });
  EXPECT_EQ(sum, 49 * 50 / 2);
}

TEST(Scratch, KeepsEarlierMemoryWhenItGrowsAndReusesItLater) {
  Scratch scratch;
  int* first = scratch.take<int>(10);
  first[9] = 7;
  const auto take_much = [&] {
    const Scratch::Scope scope(scratch);
    int* much = scratch.take<int>(1 << 20);
    std::fill_n(much, 1 << 20, 1);
    return much;
  };
  const int* much = take_much();
  EXPECT_EQ(take_much(), much);
  EXPECT_EQ(first[9], 7);
}

TEST(GridFunction, AgreesWithItsExpression) {
  const Dims dims = {3, 50, 2, 700, 100};
  const Shape space = to_shape(dims);
  const std::vector<Expr> i = indices_of(space);
  const Grid grid = {{space}, dims, 3, 300, 70'000};
  for (const Expr& expr :
       {i[0] * 9 + i[1] * 4 - i[2] + i[4], (i[1] - 7) / 3 + i[2] * 5 + i[3] % 11,
        min(i[1], 20) * i[2] + max(i[4] - 3, 0), (i[3] * 100 + i[4]) % 333, (i[0] + i[3]) / 4 + i[1] * i[4]}) {
    const GridFunction function(expr, grid);
    for (const Index row : {0, 77, 299}) {
      std::vector<Index> values(250);
      function.evaluate(row, 68'950, std::ssize(values), values.data());
      for (Index column = 68'950; const Index value : values) {
        const Dims at = {row / 100, row / 2 % 50, row % 2, column / 100, column % 100};
        ASSERT_EQ(value, expr.evaluate({}, at)) << expr.to_string() << " at " << row << ", " << column;
        ++column;
      }
    }
  }
}

/// The shared suite allows for sums in another order. The functions themselves are held to a few roundings.
TEST(Routines, FunctionsAreAccurateToAFewRoundings) {
  using enum ir::ScalarOp;
  std::vector<float> in;
  for (float x = 1e-4F; x < 80; x *= 1.003F) in.insert(in.end(), {x, -x});
  std::vector<float> out(in.size());
  for (const Routines& routines : supported_routines()) {
    for (const ir::ScalarOp op : {exp, erf, tanh, sigmoid, softplus, gelu}) {
      LaneOp(routines, op, DType::float32, DType::float32)(1, std::ssize(in), {out.data(), 0}, {in.data()});
      for (std::size_t i = 0; i < in.size(); ++i) {
        const Scalar x = double{in[i]};
        const double wanted = ir::apply(op, DType::float64, DType::float64, {&x, 1}).real();
        // GELU's negative tail is accurate beside its argument, and not beside itself.
        const double scale = std::abs(op == gelu ? x.real() : wanted);
        ASSERT_NEAR(out[i], wanted, 5e-7 * scale) << routines.name << " " << ir::to_string(op) << " of " << in[i];
      }
    }
  }
}

TEST(Routines, SwishIsAccurateAndKeepsItsLimits) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> in = {kInfinity, -kInfinity, std::nanf(""), -1e30F, 1e30F};
  const std::size_t extremes = in.size();
  for (float x = 1e-4F; x < 80; x *= 1.003F) in.insert(in.end(), {x, -x});
  std::vector<float> out(in.size());
  for (const Routines& routines : supported_routines()) {
    SCOPED_TRACE(routines.name);
    LaneOp::swish(routines)(1, std::ssize(in), {out.data(), 0}, {in.data()});
    EXPECT_EQ(out[0], kInfinity);
    EXPECT_TRUE(std::isnan(out[1]) && std::isnan(out[2]));
    EXPECT_EQ(out[3], 0);
    EXPECT_EQ(out[4], 1e30F);
    for (std::size_t i = extremes; i < in.size(); ++i) {
      const double wanted = in[i] / (1 + std::exp(-double{in[i]}));
      ASSERT_NEAR(out[i], wanted, 5e-7 * std::abs(wanted)) << in[i];
    }
  }
}

}  // namespace
}  // namespace tiercel::cpu
