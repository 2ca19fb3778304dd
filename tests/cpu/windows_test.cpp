// The CPU picks its way through the pixels from the window's geometry, so this tries every small one.
#include <gtest/gtest.h>

#include <cmath>

#include "cpu/backend.h"
#include "support/compare.h"

namespace tiercel::cpu {
namespace {

using ir::Value;
using std::int64_t;
using test::Sample;

void check_everywhere(Sample& g, std::vector<Value*> outputs) {
  g.graph().outputs = std::move(outputs);
  for (const std::string_view name : instruction_sets()) {
    const test::Target target = {.name = std::string(name), .make_backend = [name] { return make_backend({2, name}); }};
    EXPECT_EQ(test::find_fault(target, g, {{}}, test::Match::close), std::nullopt) << name;
  }
}

/// Every 3x3 window that fits, with padding up to more than its reach.
std::vector<test::WindowShape> windows_over(int64_t extent) {
  std::vector<test::WindowShape> windows;
  for (const int64_t dilation : {1, 2, 3}) {
    for (int64_t pad = 0; pad <= dilation + 1; ++pad) {
      if (extent + 2 * pad <= 2 * dilation) continue;
      for (const int64_t stride : {1, 2, 3}) windows.push_back({3, stride, pad, dilation});
    }
  }
  return windows;
}

TEST(CpuWindows, EveryStrideDilationAndPadding) {
  for (const int64_t width : {1, 2, 5, 6, 7, 12}) {
    SCOPED_TRACE(width);
    Sample g;
    Value* x = g.input({2, 7, width, 11});
    std::vector<Value*> outputs;
    for (const test::WindowShape window : windows_over(width)) {
      outputs.insert(outputs.end(),
                     {g.conv(x, 11, window, 11), g.conv(x, 2, window), g.pool(ir::ScalarOp::add, x, {1, 2}, window)});
    }
    check_everywhere(g, outputs);
  }
}

TEST(CpuWindows, DepthwiseLinesOfSeveralLegsWithEachEpilogue) {
  for (const auto& [width, channels] : {std::pair<int64_t, int64_t>{83, 56}, {53, 136}}) {
    Sample g;
    Value* x = g.input({1, 4, width, channels});
    std::vector<Value*> outputs;
    for (const test::WindowShape window : {test::WindowShape{3, 1, 1}, {3, 2, 1}, {3, 1, 2, 2}}) {
      const auto filtered = [&] { return g.with_bias(g.conv(x, channels, window, channels)); };
      Value* first = filtered();
      outputs.push_back(g.apply(ir::ScalarOp::min, g.relu(g.plus(first, g.input(first->shape))), 0.5));
      outputs.push_back(g.apply(ir::ScalarOp::tanh, filtered()));
    }
    check_everywhere(g, outputs);
  }
}

TEST(CpuWindows, ANanReachesOnlyTheWindowsThatHoldIt) {
  std::vector<Scalar> values(197, 0.5);
  values[100] = std::nan("");
  Sample g;
  Value* x = g.input({1, 9, 14, 8}, test::Values::of(values));
  check_everywhere(g, {g.relu(g.conv(x, 8, {3, 1, 1}, 8)), g.conv(x, 8, {3, 2, 1}, 8), g.conv(x, 8, {3, 1, 2, 2}, 8)});
}

}  // namespace
}  // namespace tiercel::cpu
