#include <algorithm>

#include "cpu/codes/code_epilogue.h"
#include "cpu/codes/tactics.h"
#include "cpu/steps/conv.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

/// A row of words for each tap.
const Word* depthwise_words(Worker& worker, const Access& weights, Index taps, Index channels, Scratch& memory) {
  const Index stride = round_up(channels, kMaxLanes);
  auto* words = memory.take<Word>(taps * stride);
  std::fill_n(words, taps * stride, 0);
  const Scratch::Scope scope(worker.scratch);
  const Matrix values = weights.view(worker, {0, taps, 0, channels});
  for (Index tap = 0; tap < taps; ++tap) {
    std::transform(values.row<Index>(tap), values.row<Index>(tap) + channels, words + tap * stride,
                   [](Index weight) { return static_cast<std::uint16_t>(weight); });
  }
  return words;
}

class CodeDepthwiseStep final : public Step {
 public:
  CodeDepthwiseStep(const plan::Kernel& kernel, const Environment& environment, const Word* packed)
      : routines_(*environment.routines.codes),
        sliding_(Sliding::of_conv(kernel)),
        weights_(conv_weight_grid(kernel), environment),
        packed_(packed),
        epilogue_(kernel.epilogue, environment),
        buffer_(kernel.operands[0].as_load()->buffer),
        dtype_(dtype_of(kernel.operands[0])) {
    const auto work = static_cast<double>(epilogue_.rows() * epilogue_.columns() * (sliding_.taps() + 2));
    tasks_ = Partition(epilogue_.rows(), task_count(environment, work));
  }

  void run(Team& team) const override {
    constexpr Index kBlockSums = 6144;
    const Index channels = epilogue_.columns();
    const Index stride = round_up(channels, kMaxLanes);
    const Index block = divide_up(kBlockSums, stride);
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      const Word* weights =
          packed_ ? packed_ : depthwise_words(worker, weights_, sliding_.taps(), channels, worker.scratch);
      auto* sums = worker.scratch.take<std::int32_t>(block * stride);
      for (Index first = tasks_.first(task), end = tasks_.first(task + 1); first < end; first += block) {
        const Tile tile = {first, std::min(block, end - first), 0, channels};
        sliding_.for_each_run(worker.scratch, first, tile.rows,
                              [&](Index done, Index pixels, std::span<const Tap> taps) {
                                routines_.depthwise(worker.buffers[buffer_], dtype_,
                                                    {nullptr, taps, pixels, sliding_.pixel_step(), channels}, weights,
                                                    stride, sums + done * stride);
                              });
        epilogue_.run(worker, tile, {sums, stride}, nullptr);
      }
    });
  }

 private:
  const CodeRoutines& routines_;
  Sliding sliding_;
  Access weights_;
  const Word* packed_;
  CodeEpilogue epilogue_;
  int buffer_;
  DType dtype_;
  Partition tasks_;
};

}  // namespace

Tactic code_depthwise_tactic(bool has_fixed_weights) {
  Tactic tactic = {
      "8-bit depthwise", 0, [](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
        return std::make_unique<CodeDepthwiseStep>(kernel, environment, reinterpret_cast<const Word*>(packed));
      }};
  if (!has_fixed_weights) return tactic;
  tactic.pack = [](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
    const Grid grid = conv_weight_grid(kernel);
    const Word* words = nullptr;
    team.for_each(1, [&](Worker& worker, Index /*task*/) {
      words = depthwise_words(worker, Access(grid, environment), grid.rows, grid.columns, memory);
    });
    return reinterpret_cast<const float*>(words);
  };
  return tactic;
}

}  // namespace tiercel::cpu
