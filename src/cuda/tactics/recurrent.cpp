#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {
namespace {

/// The largest cluster that every GPU with clusters can place.
int most_recurrent_blocks(const GpuTarget& target) { return target.capabilities().has_clusters ? 8 : 1; }

/// How the blocks that run one row divide its weights. The names are those of `recurrent.cuh`.
struct RecurrentLayout {
  int blocks, units, split, threads, chunks, held, shared, shared_bytes;

  RecurrentLayout(int size, int gates, int cluster, const DeviceDescription& device) : blocks(cluster) {
    constexpr int kUsualThreads = 256;
    constexpr int kRegisters = 1 << 16;
    constexpr int kWorkingRegisters = 64;
    constexpr int kMostHeldWeights = 160;
    const auto parts = [](int count, int each) { return (count + each - 1) / each; };
    units = parts(size, blocks);
    split = static_cast<int>(std::bit_floor<unsigned>(std::clamp(std::min(kUsualThreads / units, size / 8), 1, 32)));
    threads = parts(units * split, 32) * 32;
    chunks = parts(size, 4 * split);
    const int registers = kRegisters / (parts(threads, 128) * 128) / 8 * 8;
    held = std::clamp(std::min(registers - kWorkingRegisters, kMostHeldWeights) / (4 * gates), 0, chunks);
    const int state_bytes = 2 * chunks * split * 16;
    const int chunk_bytes = threads * gates * 16;
    shared = std::min(chunks - held, (static_cast<int>(device.shared_bytes_per_block) - state_bytes) / chunk_bytes);
    shared_bytes = state_bytes + (shared * chunk_bytes);
  }
};

}  // namespace

// Somewhat more than fits on the chip: the rest comes from the L2 cache in less time than a launch takes.
std::int64_t most_recurrent_weights(const GpuTarget& target) {
  return most_recurrent_blocks(target) > 1 ? 1 << 20 : 1 << 18;
}

// There is one way for each shape: over many steps, the rounding of two ways can drift too far apart to compare them.
void add_recurrent(const Problem& problem, Candidates& candidates) {
  constexpr int kMostThreads = 1024;
  const plan::Kernel& kernel = problem.kernel;
  const ir::Recurrent& op = *kernel.anchored_by<ir::Recurrent>();
  const Shape& inputs = kernel.operands[ir::Recurrent::kInputs].space;
  const Expr rows = inputs[1] * inputs[2];
  const int most_blocks = most_recurrent_blocks(*problem.target);
  expect(inputs[4].constant() <= kMostThreads, "a recurrent layer within the back end's limit");
  const auto size = static_cast<int>(inputs[4].constant());

  // More blocks bring more registers. Where they would have to queue, shared memory will do.
  RecurrentLayout layout(size, op.gates(), 1, problem.target->device);
  while (layout.blocks < most_blocks && layout.held < layout.chunks &&
         (layout.held + layout.shared < layout.chunks ||
          2 * problem.typical(rows) * layout.blocks <= problem.processors())) {
    layout = {size, op.gates(), 2 * layout.blocks, problem.target->device};
  }

  Tactic& tactic = candidates.add(
      problem, layout.blocks == 1 ? "recurrent in one block" : fmt::format("recurrent in {} blocks", layout.blocks));
  const std::vector<int> slots = kernel.arguments();
  KernelSource source(problem, tactic);
  source.constant("kCell", static_cast<int>(op.cell))
      .constant("kGates", op.gates())
      .constant("kSize", size)
      .constant("kDirections", inputs[2].constant())
      .truth("kReverses", op.reverses)
      .constant("kBlocks", layout.blocks)
      .constant("kUnits", layout.units)
      .constant("kSplit", layout.split)
      .constant("kThreads", layout.threads)
      .constant("kChunks", layout.chunks)
      .constant("kHeld", layout.held)
      .constant("kShared", layout.shared)
      .cluster(layout.blocks)
      .size("steps", inputs[0])
      .size("batch", inputs[1])
      .pointer("inputs", slots[ir::Recurrent::kInputs])
      .pointer("weights", slots[ir::Recurrent::kWeights])
      .pointer("biases", slots[ir::Recurrent::kBias])
      .pointer("first_states", slots[ir::Recurrent::kStates])
      .pointer("outputs", slots[kernel.operands.size()])
      .pointer("last_states", slots[kernel.operands.size() + 1])
      .truth("kWeightsAreConstant", problem.slots[slots[ir::Recurrent::kWeights]].is_constant());
  if (kernel.operands.size() > ir::Recurrent::kLengths) {
    source.flag("HAS_LENGTHS").pointer("lengths", slots[ir::Recurrent::kLengths]);
  }
  source.launch("recurrent", rows * layout.blocks, layout.threads, layout.shared_bytes);
}

}  // namespace tiercel::cuda
