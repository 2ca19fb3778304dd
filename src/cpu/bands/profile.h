#pragma once

#include <optional>
#include <vector>

#include "cpu/environment.h"

namespace tiercel::cpu {

/// Positions from `first` up to, but without, `end`.
struct Range {
  Index first = 0;
  Index end = 0;

  [[nodiscard]] Index size() const { return end - first; }
  [[nodiscard]] bool contains(Range other) const {
    return other.size() <= 0 || (first <= other.first && other.end <= end);
  }
  /// The least range that holds both.
  [[nodiscard]] Range joined(Range other) const;
};

/// How a kernel with no run-time sizes can be cut along one axis. The axes before it are taken one index at a time.
/// A line is all that lies at one position on the axis.
struct LineProfile {
  struct Use {
    int buffer;
    bool writes;
    bool is_windowed;  ///< It is an operand's, and the window lies between it and the results.
    /// How many lines the buffer has, where line `i` of the program touches only line `i` of the buffer; else 0.
    Index lines;
  };

  Dims outer;  ///< The axes before.
  Index lines = 0;
  Index operand_lines = 0;
  ir::Window window;
  std::vector<Use> uses;

  double cycles = 0;  ///< A rough estimate for the whole kernel.
  double weight_bytes = 0;
  Index rows_per_line = 0;  ///< For a product.

  /// The lines of the operand that some lines of the result read.
  [[nodiscard]] Range operand_range(Range results) const;
};

std::optional<LineProfile> profile_of(const plan::Kernel& kernel, int axis,
                                      const std::vector<plan::KernelBuffer>& buffers);

/// The kernel that computes some lines at one row-major position on the outer axes.
plan::Kernel cut(plan::Kernel kernel, const LineProfile& profile, Index outer, Range lines);

}  // namespace tiercel::cpu
