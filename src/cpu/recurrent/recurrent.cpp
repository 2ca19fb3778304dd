// A step of a recurrent layer is a product for each gate, and then a few passes over the sums. Threads take whole rows
// through all steps where there are enough rows, and otherwise share the units of each step.
#include <algorithm>
#include <cstring>

#include "cpu/steps/step.h"

namespace tiercel::cpu {
namespace {

using Cell = ir::Recurrent::Cell;

/// Lays out the weights of each direction and gate as panels for `ProductBlock`.
const float* pack_recurrence(const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
  const plan::ScalarProgram& operand = kernel.operands[ir::Recurrent::kWeights];
  const Index size = operand.space[2].constant();
  const Index width = environment.routines.panel_width;
  const Index panels = divide_up(size, width);
  const Index all_panels = extent_of(operand, {0, 1}) * panels;
  auto* packed = memory.take<float>(all_panels * size * width);
  team.for_each(all_panels, [&](Worker& worker, Index panel) {
    const Index first = panel % panels * width;
    const float* rows = reinterpret_cast<const float*>(worker.buffers[operand.as_load()->buffer]) +
                        (((panel / panels * size) + first) * size);
    for (Index k = 0; k < size; ++k) {
      float* out = packed + (((panel * size) + k) * width);
      for (Index unit = 0; unit < width; ++unit) out[unit] = first + unit < size ? rows[(unit * size) + k] : 0;
    }
  });
  return packed;
}

class RecurrentStep final : public Step {
 public:
  RecurrentStep(const plan::Kernel& kernel, const Environment& environment, const float* packed)
      : kernel_(kernel),
        environment_(environment),
        op_(*kernel.anchored_by<ir::Recurrent>()),
        buffers_(kernel.arguments()),
        packed_(packed),
        steps_(extent_of(kernel.operands[0], {0})),
        batch_(extent_of(kernel.operands[0], {1})),
        directions_(extent_of(kernel.operands[0], {2})),
        size_(extent_of(kernel.operands[0], {4})) {
    // Below this, a step ends sooner than the threads can hear of it.
    constexpr Index kLeastSharedWork = 1 << 16;
    const Index threads = divide_up(environment.threads, directions_);
    const bool shares_units = batch_ < 2 * kStripRows * threads && op_.gates() * size_ * size_ >= kLeastSharedWork;
    units_ = {size_, shares_units ? threads : 1, environment.routines.panel_width};
    rows_ = {batch_, units_.parts() > 1 ? 1 : threads};
  }

  void run(Team& team) const override {
    if (batch_ == 0) return;
    const Scratch::Scope scope(team.scratch());
    const Index count = directions_ * batch_ * size_;
    const Pass pass{packed_ != nullptr ? packed_ : pack_recurrence(kernel_, environment_, team, team.scratch()),
                    {team.scratch().take<float>(count), team.scratch().take<float>(count)},
                    team.scratch().take<float>(count),
                    team.scratch().take<float>(count * op_.gates())};
    team.for_each(1, [&](Worker& worker, Index) {
      const float* first = floats(worker, ir::Recurrent::kStates);
      std::copy_n(first, count * op_.states(), last_states(worker));
      std::copy_n(first, count, pass.hidden[0]);
    });
    const Index tasks = directions_ * rows_.parts() * units_.parts();
    const Index phases = op_.cell == Cell::gru ? 2 : 1;
    const Index together = units_.parts() > 1 ? 1 : steps_ * phases;
    for (Index first = 0; first < steps_ * phases; first += together) {
      team.for_each(tasks, [&](Worker& worker, Index task) {
        const Index units = task % units_.parts();
        const Index rows = task / units_.parts() % rows_.parts();
        const Tile tile{rows_.first(rows), rows_.size(rows), units_.first(units), units_.size(units)};
        const Share share{*this, worker, pass, task / units_.parts() / rows_.parts(), tile};
        for (Index turn = first; turn < first + together; ++turn) {
          const Scratch::Scope turn_scope(worker.scratch);
          share.advance(turn / phases, turn % phases + 1 == phases);
        }
      });
    }
  }

 private:
  /// The memory of one run. Each tensor is [directions, batch, hidden], and the sums have one for each gate.
  struct Pass {
    const float* weights;
    float* hidden[2];  ///< A step reads one, and writes the other.
    float* spare;
    float* sums;
  };

  /// Some rows and units of one direction.
  struct Share {
    const RecurrentStep& layer;
    Worker& worker;
    const Pass& pass;
    Index way;
    Tile tile;

    [[nodiscard]] float* part_of(float* tensor) const {
      return tensor + (((way * layer.batch_) + tile.row) * layer.size_) + tile.column;
    }
    [[nodiscard]] float* whole(float* tensor, Index number) const {
      return tensor + (number * layer.directions_ * layer.batch_ * layer.size_);
    }
    [[nodiscard]] float* gate(Index number) const { return part_of(whole(pass.sums, number)); }

    [[nodiscard]] Index length_of(Index row) const {
      if (layer.kernel_.operands.size() <= ir::Recurrent::kLengths) return layer.steps_;
      const auto* lengths = reinterpret_cast<const Index*>(worker.buffers[layer.buffers_[ir::Recurrent::kLengths]]);
      return std::clamp<Index>(lengths[tile.row + row], 0, layer.steps_);
    }
    /// Where a row's step lies among [steps, batch, directions]. A row that has ended goes on through its padding.
    [[nodiscard]] Index place_of(Index row, Index done) const {
      const Index length = length_of(row);
      const Index step = (way == 1 || layer.op_.reverses) && done < length ? length - 1 - done : done;
      return (((step * layer.batch_) + tile.row + row) * layer.directions_) + way;
    }
    [[nodiscard]] const float* input(Index row, Index done, Index number) const {
      return layer.floats(worker, ir::Recurrent::kInputs) +
             (((place_of(row, done) * layer.op_.gates()) + number) * layer.size_) + tile.column;
    }

    void multiply(Index number, float* state, Index done, bool adds_input = true) const {
      const Routines& routines = layer.environment_.routines;
      const Index size = layer.size_;
      auto* from = worker.scratch.take<const float*>(tile.rows);
      auto* inputs = worker.scratch.take<const float*>(tile.rows);
      auto* sums = worker.scratch.take<float*>(tile.rows);
      for (Index row = 0; row < tile.rows; ++row) {
        from[row] = part_of(state) - tile.column + (row * size);
        inputs[row] = input(row, done, number);
        sums[row] = gate(number) + (row * size);
      }
      const Index matrix = (way * layer.op_.gates()) + number;
      routines.multiply({.a = from,
                         .depth = size,
                         .b = pass.weights + (((matrix * round_up(size, routines.panel_width)) + tile.column) * size),
                         .panel_stride = size * routines.panel_width,
                         .c = {.rows = sums,
                               .residuals = adds_input ? inputs : nullptr,
                               .bias = layer.floats(worker, ir::Recurrent::kBias) + (matrix * size) + tile.column,
                               .clamps = layer.op_.cell == Cell::relu,
                               .lower = 0},
                         .rows = tile.rows,
                         .columns = tile.columns});
    }

    float* map(ir::ScalarOp op, float* out, const float* a, const float* b = nullptr) const {
      const Index stride = layer.size_;
      layer.environment_.routines.float_map(op)({.in = {{a, stride}, {b, stride}},
                                                 .out = out,
                                                 .out_stride = stride,
                                                 .rows = tile.rows,
                                                 .columns = tile.columns});
      return out;
    }
    float* activated(ir::ScalarOp op, Index number, float* state, Index done) const {
      multiply(number, state, done);
      return map(op, gate(number), gate(number));
    }

    void step_lstm(float* hidden, float* next, Index done) const {
      using enum ir::ScalarOp;
      float* memory = part_of(whole(layer.last_states(worker), 1));
      float* admitted = map(mul, gate(0), activated(sigmoid, 0, hidden, done), activated(tanh, 3, hidden, done));
      float* kept = map(mul, gate(2), activated(sigmoid, 2, hidden, done), memory);
      map(add, kept, kept, admitted);
      for (Index row = 0; row < tile.rows; ++row) {
        if (done < length_of(row)) std::copy_n(kept + (row * layer.size_), tile.columns, memory + (row * layer.size_));
      }
      map(mul, next, activated(sigmoid, 1, hidden, done), map(tanh, kept, kept));
    }

    void step_gru(float* hidden, float* next, Index done) const {
      using enum ir::ScalarOp;
      float* candidate = gate(2);
      if (layer.op_.cell == Cell::gru) {
        multiply(2, pass.spare, done);
      } else {
        multiply(2, hidden, done, false);
        map(mul, candidate, candidate, activated(sigmoid, 1, hidden, done));
        for (Index row = 0; row < tile.rows; ++row)
          std::copy_n(input(row, done, 2), tile.columns, next + (row * layer.size_));
        map(add, candidate, candidate, next);
      }
      map(tanh, candidate, candidate);
      map(mul, next, map(sub, next, part_of(hidden), candidate), activated(sigmoid, 0, hidden, done));
      map(add, next, next, candidate);
    }

    /// A GRU that resets before its product takes two turns for a step, since the product needs every unit.
    void advance(Index done, bool ends_step) const {
      using enum ir::ScalarOp;
      float* hidden = pass.hidden[done % 2];
      float* next = part_of(pass.hidden[1 - (done % 2)]);
      if (!ends_step) {
        map(mul, part_of(pass.spare), activated(sigmoid, 1, hidden, done), part_of(hidden));
        return;
      }
      if (layer.op_.cell == Cell::lstm) {
        step_lstm(hidden, next, done);
      } else if (layer.op_.cell >= Cell::gru) {
        step_gru(hidden, next, done);
      } else {
        multiply(0, hidden, done);
        // The product has clamped a ReLU's sums, so their maximum with themselves is a copy.
        map(layer.op_.cell == Cell::tanh ? tanh : max, next, gate(0), gate(0));
      }
      float* outputs = layer.floats(worker, layer.kernel_.operands.size()) + tile.column;
      for (Index row = 0; row < tile.rows; ++row) {
        float* state = next + (row * layer.size_);
        const Index length = length_of(row);
        if (done >= length) std::fill_n(state, tile.columns, 0.0F);
        std::copy_n(state, tile.columns, outputs + (place_of(row, done) * layer.size_));
        if (done + 1 == length)
          std::copy_n(state, tile.columns, part_of(layer.last_states(worker)) + (row * layer.size_));
      }
    }
  };

  [[nodiscard]] float* floats(const Worker& worker, std::size_t argument) const {
    return reinterpret_cast<float*>(worker.buffers[buffers_[argument]]);
  }
  [[nodiscard]] float* last_states(const Worker& worker) const { return floats(worker, buffers_.size() - 1); }

  plan::Kernel kernel_;
  const Environment& environment_;
  ir::Recurrent op_;
  std::vector<int> buffers_;
  const float* packed_;
  Index steps_;
  Index batch_;
  Index directions_;
  Index size_;
  Partition rows_;
  Partition units_;
};

}  // namespace

std::vector<Tactic> recurrent_tactics(const Request& request) {
  Tactic tactic{"recurrent", 0, [](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
                  return std::make_unique<RecurrentStep>(kernel, environment, packed);
                }};
  const int weights = request.general.operands[ir::Recurrent::kWeights].as_load()->buffer;
  if (request.environment.buffers[weights].kind == plan::KernelBuffer::Kind::constant) {
    tactic.name = "packed recurrent";
    tactic.pack = pack_recurrence;
    tactic.packed_operands = 1;
  }
  return {tactic};
}

}  // namespace tiercel::cpu
