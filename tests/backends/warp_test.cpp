#include "plugin/builtins/warp.h"

#include "backends/suite.h"

namespace tiercel::test {
namespace {

/// Cameras of 40×24 with a stride of 48, whose frames end with their last sample.
std::vector<Value*> warp(Sample& s, const plugin::Warp::Settings& op, const Expr& frame_bytes,
                         const std::vector<Values>& matrices, const Values& layout = Values::of({40, 24, 48, 1200})) {
  std::vector<Value*> operands;
  const Values bytes = Values::integers(0, 255);
  for (const Values& matrix : matrices) {
    operands.insert(operands.end(), {s.input({frame_bytes}, DType::uint8, bytes), s.input({3, 3}, matrix),
                                     s.input({4}, DType::int32, layout)});
    if (op.stacks) operands.push_back(s.input({1, 6, op.rows, op.columns}, DType::uint8, bytes));
  }
  return s.add_multiple(plugin::Warp::op(op, matrices.size()), operands);
}

TEST_P(Backends, WarpGivesTheReferencesBytes) {
  const std::vector<Values> matrices{Values::of({1.1, 0.03, -2.5, -0.02, 1.7, 1.25, 1e-3, 2e-3, 0.98}),
                                     Values::of({0.5, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0, 0.0, 1.0}), Values::of({0.0}),
                                     Values::of({kInfinity, 1.0, kNan, 3e38, -1.0}), Values::between(-8, 8)};
  for (const bool bilinear : {false, true}) {
    for (const auto& fill : {std::vector<std::uint8_t>{}, std::vector<std::uint8_t>{16, 120, 200}}) {
      Sample s;
      check_exactly(s, warp(s, {9, 21, bilinear == fill.empty(), bilinear, fill}, 1768, matrices));
    }
  }
}

TEST_P(Backends, WarpStaysInsideAFrameWhateverItsLayout) {
  Sample s;
  const std::vector<Value*> results =
      warp(s, {3, 555, true}, s.size(6), {Values::between(-8, 8), Values::between(0, 9)}, Values::integers(-2e9, 2e9));
  check_exactly(s, {s.cast(results[1], DType::float32), results[2]}, {{6}, {1001}});
}

}  // namespace
}  // namespace tiercel::test
