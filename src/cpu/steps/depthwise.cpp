#include <algorithm>

#include "cpu/simd/subnormals.h"
#include "cpu/steps/conv.h"
#include "cpu/steps/product_epilogue.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

/// How the pixels are gone through: in runs, two lines at once, or sweeping one line.
enum class Walk : std::uint8_t { runs, pairs, lines };

Walk choose_walk(const Sliding& sliding, Index channels) {
  constexpr Index kMostLineElements = 32 << 10;
  /// With this many channels it pays to go along them first.
  constexpr Index kManyChannels = 64;
  /// Pixels that lie a multiple of this apart share a few cache sets.
  constexpr Index kCrowdedStep = 128;
  if (sliding.axes().size() != 3) return Walk::runs;
  const SlidingAxis& down = sliding.axes()[1];
  const SlidingAxis& across = sliding.axes()[2];
  const Index first_middle = across.size / 2 * across.dilation - across.pad;
  if (down.size != across.size || first_middle < 0 ||
      first_middle + (across.output - 1) * across.stride >= across.input || across.memory_stride <= 0 ||
      across.output * across.memory_stride > kMostLineElements) {
    return Walk::runs;
  }
  const bool suits_lines = across.dilation > 1 ? across.stride == 1 && across.output >= 2 * across.dilation
                                               : (across.stride == 1 && channels < kManyChannels) ||
                                                     (across.stride == 2 && across.memory_stride % kCrowdedStep != 0);
  if (across.size == 3 && suits_lines) return Walk::lines;
  const auto is_dense = [](const SlidingAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return is_dense(down) && is_dense(across) && (across.size == 3 || across.size == 5) ? Walk::pairs : Walk::runs;
}

/// Equal legs, whose pixels stay in the first-level cache until all their channels have been through.
Index choose_leg(const SlidingAxis& across, Index channels) {
  constexpr Index kLegElements = 1536;
  constexpr Index kShortestLeg = 12;
  const Index pixels = divide_up(across.output, across.dilation);
  return divide_up(pixels, divide_up(pixels, std::max(kShortestLeg, kLegElements / channels)));
}

class DepthwiseStep final : public Step {
 public:
  DepthwiseStep(const plan::Kernel& kernel, const Environment& environment, const float* packed)
      : routines_(routines_for_rows(environment.routines, kernel.epilogue.space.back().constant())),
        sliding_(Sliding::of_conv(kernel)),
        weights_(conv_weight_grid(kernel), environment),
        packed_(packed),
        epilogue_(make_grid(kernel.epilogue), environment),
        buffer_(kernel.operands[0].as_load()->buffer),
        walk_(choose_walk(sliding_, epilogue_.columns())),
        leg_(choose_leg(sliding_.axes().back(), epilogue_.columns())) {
    const SlidingAxis& last = sliding_.axes().back();
    grain_ = walk_ == Walk::runs ? std::min(last.output, kLongestLine) : (walk_ == Walk::pairs ? 2 : 1) * last.output;
    if (walk_ != Walk::runs) zeros_.resize(last.input * last.memory_stride + epilogue_.columns());
    const Index passes = sliding_.taps() / 2 + 1;
    const auto work = static_cast<double>(epilogue_.rows() * epilogue_.columns() * passes);
    tasks_ = Partition(epilogue_.rows(), task_count(environment, work), grain_);
  }

  void run(Team& team) const override {
    const Index channels = epilogue_.columns();
    const Index block =
        round_up(divide_up(epilogue_.is_direct() ? 8 * kBlockElements : kBlockElements, channels), grain_);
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
    if (walk_ == Walk::runs) return convolve_runs(worker, tile, weights, landing);
    const Index height = sliding_.axes()[1].output;
    const Index width = sliding_.axes()[2].output;
    for (Index done = 0; done < tile.rows;) {
      const auto [picture, line] = divide(divide(tile.row + done, width).quotient, height);
      const bool has_partner = walk_ == Walk::pairs && line + 1 < height && done + width < tile.rows;
      if (has_partner || walk_ == Walk::lines) {
        const auto routine = has_partner ? routines_.depthwise_pair : routines_.depthwise_line;
        routine(locate_lines(worker, picture, line), weights.row<float>(0), weights.stride, landing.from_row(done));
      } else {
        convolve_runs(worker, {tile.row + done, width, 0, tile.columns}, weights, landing.from_row(done));
      }
      done += has_partner ? 2 * width : width;
    }
  }

  WindowLines locate_lines(const Worker& worker, Index picture, Index line) const {
    const SlidingAxis& down = sliding_.axes()[1];
    const SlidingAxis& across = sliding_.axes()[2];
    const float* input = reinterpret_cast<const float*>(worker.buffers[buffer_]) + sliding_.base() +
                         picture * sliding_.axes()[0].memory_stride;
    WindowLines found = {.size = across.size,
                         .width = across.input,
                         .pad = across.pad,
                         .stride = across.stride,
                         .dilation = across.dilation,
                         .pixels = across.output,
                         .pixel_step = across.memory_stride,
                         .channels = epilogue_.columns(),
                         .leg = leg_};
    for (Index k = 0, at = line * down.stride - down.pad; k <= down.size; ++k, at += down.dilation) {
      found.lines[k] = at >= 0 && at < down.input ? input + at * down.memory_stride : zeros_.data();
    }
    return found;
  }

  void convolve_runs(Worker& worker, Tile tile, Matrix weights, const Landing& landing) const {
    const auto* input = reinterpret_cast<const float*>(worker.buffers[buffer_]);
    const SlidingAxis& last = sliding_.axes().back();
    sliding_.for_each_run(worker.scratch, tile.row, tile.rows,
                          [&](Index done, Index pixels, std::span<const Tap> taps) {
                            // A run of several pixels has whole lines of taps.
                            const Index overlapping = pixels > 1 && last.stride == last.dilation ? last.size : 0;
                            routines_.depthwise({input, taps, pixels, sliding_.pixel_step(), tile.columns, overlapping},
                                                weights.row<float>(0), weights.stride, landing.from_row(done));
                          });
  }

  const Routines& routines_;
  Sliding sliding_;
  Access weights_;
  const float* packed_;
  ProductEpilogue epilogue_;
  int buffer_;
  Walk walk_;
  Index leg_;
  Index grain_;  ///< Blocks end where lines do, so as not to cut runs of pixels short.
  std::vector<float> zeros_;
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
