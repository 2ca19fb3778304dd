#include <algorithm>

#include "cpu/steps/conv.h"
#include "cpu/steps/sliding.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {
namespace {

/// Filters whole lines of pixels, one output channel after another. The epilogue has a row for each line and channel.
class PlanarStep final : public Step {
 public:
  PlanarStep(const plan::Kernel& kernel, const Environment& environment)
      : routines_(environment.routines),
        sliding_(Sliding::of_conv(kernel)),
        weights_(conv_weight_grid(kernel), environment),
        epilogue_(lines_of(kernel.epilogue), environment),
        outputs_(kernel.epilogue.space.back().constant()),
        group_outputs_(outputs_ / kernel.anchored_by<ir::Conv>()->groups) {
    const StridedOperand input(kernel.operands[0]);
    const Index channels = kernel.operands[1].space.back().constant();
    buffer_ = input.buffer;
    group_stride_ = channels * input.strides.back();
    offsets_ = sliding_.patch_offsets(channels, input.strides.back());
    const Index passes = std::ssize(offsets_) / 2 + epilogue_.passes();
    const auto work = static_cast<double>(epilogue_.rows() * epilogue_.columns() * passes);
    tasks_ = Partition(epilogue_.rows() / outputs_, task_count(environment, work));
  }

  void run(Team& team) const override {
    const Index width = epilogue_.columns();
    const Index together = divide_up(kBlockElements, outputs_ * width);
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      const Matrix weights = weights_.view(worker, {0, std::ssize(offsets_), 0, outputs_});
      const Matrix out(worker.scratch.take<float>(together * outputs_ * width), width);
      for (Index first = tasks_.first(task); first < tasks_.first(task + 1); first += together) {
        const Index lines = std::min(together, tasks_.first(task + 1) - first);
        filter(worker, first, lines, weights, out);
        epilogue_.run(worker, {first * outputs_, lines * outputs_, 0, width}, out);
      }
    });
  }

 private:
  static constexpr Index kBlockElements = 2048;

  void filter(Worker& worker, Index first, Index lines, Matrix weights, Matrix out) const {
    const auto* input = reinterpret_cast<const float*>(worker.buffers[buffer_]);
    const Index width = epilogue_.columns();
    // No window crosses a border, so each run is a whole line.
    sliding_.for_each_run(worker.scratch, first * width, lines * width,
                          [&](Index done, Index /*pixels*/, std::span<const Tap> taps) {
                            for (Index channel = 0; channel < outputs_; ++channel) {
                              routines_.filter_line(input + taps[0].offset + channel / group_outputs_ * group_stride_,
                                                    offsets_, weights.row<float>(0) + channel, weights.stride, width,
                                                    out.row<float>(done / width * outputs_ + channel));
                            }
                          });
  }

  static Grid lines_of(const plan::ScalarProgram& epilogue) {
    const int channels = rank_of(epilogue) - 1;
    return make_grid(epilogue, axes_between(0, channels - 1) + Axes{channels}, {channels - 1});
  }

  const Routines& routines_;
  Sliding sliding_;
  Access weights_;
  TileProgram epilogue_;
  Index outputs_;
  Index group_outputs_;
  int buffer_;
  Index group_stride_;
  std::vector<Index> offsets_;
  Partition tasks_;
};

}  // namespace

Tactic planar_tactic() { return tactic_of<PlanarStep>("planar"); }

}  // namespace tiercel::cpu
