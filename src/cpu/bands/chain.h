#pragma once

#include <map>
#include <span>
#include <vector>

#include "cpu/bands/profile.h"

namespace tiercel::cpu {

/// What one band of a chain computes, at any position on the outer axes.
struct Band {
  std::vector<Range> lines;          ///< By kernel.
  std::map<int, Range> inner_lines;  ///< By inner buffer: the lines that it holds.
};

/// Bands that one thread takes in order. Each keeps what its windows need of the band before, so only the first
/// computes lines that another stretch does too.
using Stretch = std::vector<Band>;

/// Consecutive kernels that run a band of lines at a time, each thread taking a band through all of them.
/// The tensors that pass only between them then stay in the cache, and are never whole in memory.
struct Chain {
  int first_kernel = 0;
  std::vector<LineProfile> profiles;
  std::map<int, Index> inner_buffers;  ///< With the elements in a line of each.
  std::vector<Stretch> stretches;

  [[nodiscard]] int end_kernel() const { return first_kernel + static_cast<int>(profiles.size()); }
};

/// The chains that should save more memory traffic than they cost. `is_fixed` tells which kernels use no run-time
/// sizes. `always` takes every chain there is, however small, which is for tests.
std::vector<Chain> find_chains(std::span<const plan::Kernel* const> kernels, const std::vector<bool>& is_fixed,
                               const Environment& environment, bool always);

}  // namespace tiercel::cpu
