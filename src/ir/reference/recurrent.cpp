#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/ops.h"

namespace tiercel::ir::reference {
namespace {

/// One direction's cell, with the states of one row.
struct RowCell {
  Recurrent::Cell kind;
  const float* weights;
  const float* bias;
  std::vector<double> hidden;
  std::vector<double> memory;

  void step(const float* inputs) {
    const std::size_t size = hidden.size();
    const auto recalled = [&](int gate, std::size_t unit, const std::vector<double>& from) {
      const std::size_t row = (gate * size) + unit;
      return std::inner_product(from.begin(), from.end(), weights + (row * size), static_cast<double>(bias[row]));
    };
    const auto sum = [&](int gate, std::size_t unit) {
      return inputs[(gate * size) + unit] + recalled(gate, unit, hidden);
    };
    const auto opening = [&](int gate, std::size_t unit) { return 1 / (1 + std::exp(-sum(gate, unit))); };

    std::vector<double> reset = hidden;
    for (std::size_t unit = 0; kind == Recurrent::Cell::gru && unit < size; ++unit) reset[unit] *= opening(1, unit);
    std::vector<double> next(size);
    for (std::size_t unit = 0; unit < size; ++unit) {
      if (kind == Recurrent::Cell::lstm) {
        memory[unit] = (opening(2, unit) * memory[unit]) + (opening(0, unit) * std::tanh(sum(3, unit)));
        next[unit] = opening(1, unit) * std::tanh(memory[unit]);
      } else if (kind >= Recurrent::Cell::gru) {
        const double past = recalled(2, unit, reset) * (kind == Recurrent::Cell::gru ? 1 : opening(1, unit));
        const double update = opening(0, unit);
        next[unit] = ((1 - update) * std::tanh(inputs[(2 * size) + unit] + past)) + (update * hidden[unit]);
      } else {
        next[unit] = kind == Recurrent::Cell::tanh ? std::tanh(sum(0, unit)) : std::max(sum(0, unit), 0.0);
      }
    }
    hidden = std::move(next);
  }
};

}  // namespace

std::vector<Array> compute(const Recurrent& op, const Call& call) {
  const std::int64_t steps = call.dims[0];
  const std::int64_t batch = call.dims[1];
  const std::int64_t directions = call.dims[2];
  const std::int64_t size = call.dims[3];
  const std::int64_t width = op.gates() * size;
  const auto floats = [&](Recurrent::Operand operand) { return call.operands[operand].data<float>(); };
  Array outputs(DType::float32, call.dims);
  std::fill_n(outputs.data<float>(), outputs.size(), 0.0F);
  Array last(DType::float32, call.operands[Recurrent::kStates].dims());
  for (std::int64_t number = 0; number < directions * batch; ++number) {
    const std::int64_t way = number / batch;
    const std::int64_t row = number % batch;
    const std::int64_t memory_at = (((op.states() - 1) * directions * batch) + number) * size;
    const float* first = floats(Recurrent::kStates);
    RowCell cell{op.cell,
                 floats(Recurrent::kWeights) + (way * width * size),
                 floats(Recurrent::kBias) + (way * width),
                 {first + (number * size), first + ((number + 1) * size)},
                 {first + memory_at, first + memory_at + size}};
    std::int64_t length = steps;
    if (call.operands.size() > Recurrent::kLengths) {
      length = std::clamp<std::int64_t>(call.operands[Recurrent::kLengths].get(row).integer(), 0, steps);
    }
    for (std::int64_t done = 0; done < length; ++done) {
      InterruptScope::poll();
      const std::int64_t step = way == 1 || op.reverses ? length - 1 - done : done;
      const std::int64_t place = (((step * batch) + row) * directions) + way;
      cell.step(floats(Recurrent::kInputs) + (place * width));
      std::ranges::copy(cell.hidden, outputs.data<float>() + (place * size));
    }
    if (op.states() == 2) std::ranges::copy(cell.memory, last.data<float>() + memory_at);
    std::ranges::copy(cell.hidden, last.data<float>() + (number * size));
  }
  return {outputs, last};
}

}  // namespace tiercel::ir::reference
