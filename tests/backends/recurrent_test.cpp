#include <cmath>

#include "backends/suite.h"

namespace tiercel::test {
namespace {

using Cell = ir::Recurrent::Cell;

struct RecurrentLayer {
  ir::Recurrent op;
  int64_t size;
  int64_t directions = 1;
  Expr steps = 5;
  Expr batch = 2;
  bool has_lengths = false;
  bool has_constant_weights = true;
};

std::vector<Value*> run_layers(Sample& g, const std::vector<RecurrentLayer>& layers) {
  std::vector<Value*> outputs;
  for (const auto& [op, size, directions, steps, batch, has_lengths, has_constant_weights] : layers) {
    const Dims matrices{directions, op.gates(), size, size};
    const double reach = 1.5 / std::sqrt(static_cast<double>(size));
    const Values small = Values::between(-reach, reach);
    std::vector operands{
        g.input({steps, batch, directions, op.gates(), size}),
        has_constant_weights ? g.random(matrices, DType::float32, small) : g.input(to_shape(matrices), small),
        g.random({directions, op.gates(), size}), g.input({op.states(), directions, batch, size})};
    if (has_lengths) operands.push_back(g.input({batch}, DType::int64, Values::of({3, 0, 99, 1, -2})));
    for (Value* result : g.add_multiple(op, operands)) outputs.push_back(result);
  }
  return outputs;
}

TEST_P(Backends, RecurrentCells) {
  Sample g;
  check(g, run_layers(g, {{{Cell::tanh}, 1},
                          {{Cell::relu, true}, 24},
                          {{Cell::gru}, 19, 2},
                          {.op = {Cell::linear_gru}, .size = 40, .has_constant_weights = false},
                          {{Cell::lstm}, 33, 2}}));
}

TEST_P(Backends, RecurrentRowsOfAnyLength) {
  Sample g;
  const Expr steps = g.size(0);
  const Expr batch = g.size(0);
  check(g, run_layers(g, {{{Cell::lstm}, 12, 2, steps, batch, true}, {{Cell::gru, true}, 8, 1, steps, batch, true}}),
        {{4, 5}, {0, 2}, {3, 0}, {1, 1}, {2, 27}});
}

// These need more than one block's registers, and the last more than a cluster's shared memory.
TEST_P(Backends, RecurrentWithManyWeights) {
  Sample g;
  check(g, run_layers(
               g, {{{Cell::lstm}, 256, 1, 3, 1}, {{Cell::gru}, 150, 2, 3, 2, true}, {{Cell::tanh}, 1022, 1, 3, 1}}));
}

}  // namespace
}  // namespace tiercel::test
