#include <algorithm>

#include "cpu/simd/subnormals.h"
#include "cpu/steps/conv.h"
#include "cpu/steps/product_epilogue.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

class DepthwiseStep final : public Step {
 public:
  DepthwiseStep(const plan::Kernel& kernel, const Environment& environment, const float* packed)
      : routines_(routines_for_rows(environment.routines, kernel.epilogue.space.back().constant())),
        sliding_(Sliding::of_conv(kernel)),
        weights_(conv_weight_grid(kernel), environment),
        packed_(packed),
        epilogue_(make_grid(kernel.epilogue), environment),
        buffer_(kernel.operands[0].as_load()->buffer) {
    const Index passes = sliding_.taps() / 2 + 1;
    const auto work = static_cast<double>(epilogue_.rows() * epilogue_.columns() * passes);
    tasks_ = Partition(epilogue_.rows(), task_count(environment, work),
                       std::min(sliding_.axes().back().output, kLongestLine));
  }

  void run(Team& team) const override {
    const Index channels = epilogue_.columns();
    const Index block = round_up(divide_up(epilogue_.is_direct() ? 8 * kBlockElements : kBlockElements, channels),
                                 std::min(sliding_.axes().back().output, kLongestLine));
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      const Matrix weights = packed_ ? Matrix(const_cast<float*>(packed_), channels)
                                     : weights_.view(worker, {0, sliding_.taps(), 0, channels});
      const Index end = tasks_.first(task + 1);
      for (Index first = tasks_.first(task); first < end; first += block) {
        filter(worker, {first, std::min(block, end - first), 0, channels}, weights);
      }
    });
  }

 private:
  /// Blocks end where lines do, so as not to cut runs of pixels short.
  static constexpr Index kBlockElements = 4096;
  static constexpr Index kLongestLine = 256;

  void filter(Worker& worker, Tile tile, Matrix weights) const {
    const Scratch::Scope scope(worker.scratch);
    const Landing landing = epilogue_.begin(worker, tile, worker.scratch.take<float>(tile.columns));
    convolve(worker, tile, weights, landing);
    epilogue_.end(worker, tile, landing);
  }

  void convolve(Worker& worker, Tile tile, Matrix weights, const Landing& landing) const {
    [[maybe_unused]] const SubnormalsAsZero flush;
    const auto* input = reinterpret_cast<const float*>(worker.buffers[buffer_]);
    const SlidingAxis& last = sliding_.axes().back();
    sliding_.for_each_run(worker.scratch, tile.row, tile.rows,
                          [&](Index done, Index pixels, std::span<const Tap> taps) {
                            Landing part = landing;
                            part.rows += done;
                            if (part.residuals) part.residuals += done;
                            // A run of several pixels has whole lines of taps.
                            const Index overlapping = pixels > 1 && last.stride == last.dilation ? last.size : 0;
                            routines_.depthwise({input, taps, pixels, sliding_.pixel_step(), tile.columns, overlapping},
                                                weights.row<float>(0), weights.stride, part);
                          });
  }

  const Routines& routines_;
  Sliding sliding_;
  Access weights_;
  const float* packed_;
  ProductEpilogue epilogue_;
  int buffer_;
  Partition tasks_;
};

const float* pack_taps(const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
  const Grid grid = conv_weight_grid(kernel);
  auto* packed = memory.take<float>(grid.rows * grid.columns);
  team.for_each(1, [&](Worker& worker, Index /*task*/) {
    Access(grid, environment).load(worker, {0, grid.rows, 0, grid.columns}, {packed, grid.columns});
  });
  return packed;
}

}  // namespace

Tactic depthwise_tactic(bool has_fixed_weights) {
  return {"depthwise", 0,
          [](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
            return std::make_unique<DepthwiseStep>(kernel, environment, packed);
          },
          has_fixed_weights ? pack_taps : nullptr};
}

}  // namespace tiercel::cpu
