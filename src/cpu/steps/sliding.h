#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/scratch.h"
#include "cpu/tile/grid.h"

namespace tiercel::cpu {

/// An operand that is one unguarded load with constant strides.
struct StridedOperand {
  explicit StridedOperand(const plan::ScalarProgram& operand);

  int buffer;
  Index base;
  Dims dims;
  Dims strides;
};

/// A window along one axis of a strided operand.
struct SlidingAxis {
  SlidingAxis(const ir::Window& window, Index input_extent, Index input_stride);
  /// An axis that passes through.
  SlidingAxis(Index extent, Index input_stride) : input(extent), output(extent), memory_stride(input_stride) {}

  Index input;
  Index output;
  Index memory_stride;
  Index size = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad = 0;
};

/// Windows that slide over several axes. Pixels and taps are numbered in row-major order.
class Sliding {
 public:
  /// There is at least one axis.
  Sliding(std::vector<SlidingAxis> axes, Index base);
  /// The batch and spatial axes of a convolution.
  static Sliding of_conv(const plan::Kernel& kernel);

  [[nodiscard]] const std::vector<SlidingAxis>& axes() const { return axes_; }
  [[nodiscard]] Index base() const { return base_; }
  [[nodiscard]] Index taps() const { return taps_; }
  [[nodiscard]] Index pixel_step() const { return axes_.back().stride * axes_.back().memory_stride; }

  /// Where each channel of each tap lies, counted from the first.
  [[nodiscard]] std::vector<Index> patch_offsets(Index channels, Index channel_stride) const;

  /// Calls `visit(done, pixels, taps)` for runs of pixels that have the same taps inside the input.
  /// `done` counts from `first`.
  template <typename Visit>
  void for_each_run(Scratch& scratch, Index first, Index count, const Visit& visit) const {
    const Scratch::Scope scope(scratch);
    Tap* line_taps = scratch.take<Tap>(taps_);
    Tap* run_taps = scratch.take<Tap>(taps_);
    const Index width = axes_.back().output;
    Index done = 0;
    for (auto [line, x] = divide(first, width); done < count; ++line, x = 0) {
      const std::span<const Tap> outer = find_line_taps(line, line_taps, run_taps);
      for (auto end = std::ranges::upper_bound(run_ends_, x); x < width && done < count; ++end) {
        const Index pixels = std::min(*end - x, count - done);
        visit(done, pixels, extend(outer, axes_.back(), x, run_taps));
        x += pixels;
        done += pixels;
      }
    }
  }

 private:
  /// Crosses `taps` with those of one more axis at output position `at`.
  static std::span<const Tap> extend(std::span<const Tap> taps, const SlidingAxis& axis, Index at, Tap* out);
  /// The taps of all axes but the last. They end up in `out`; `spare` is as large.
  std::span<const Tap> find_line_taps(Index line, Tap* out, Tap* spare) const;

  std::vector<SlidingAxis> axes_;
  Index base_;
  Index taps_ = 1;
  Index lines_ = 1;
  std::vector<Index> run_ends_;  ///< The outputs along the last axis at which a tap enters or leaves, and its end.
};

}  // namespace tiercel::cpu
