#pragma once

#include <functional>

#include "ir/graph.h"

namespace tiercel::passes {

/// What a back end can take. Left empty, it takes everything.
struct Capabilities {
  std::function<bool(const ir::Node&)> takes_attention;
  /// Whether it would rather have a max pool straight after its convolution.
  bool pools_convolutions = false;
  /// As in `FusionPolicy`.
  bool swaps_neighbours = false;
  /// Whether a convolution whose patches tile the image is better left as it is, which saves putting them in rows.
  std::function<bool(const ir::Node&)> takes_patches;
  /// Shallower products stay apart unless they are very narrow: sorting their columns would cost more than their sums.
  std::int64_t least_merged_depth = 0;
  /// Whether it runs a Resample of float32 as one kernel, and would rather enlarge an axis at a time.
  bool takes_resamples = false;
};

/// Runs every pass, in order. The result has the same inputs and outputs, and computes the same values.
ir::Graph optimize(const ir::Graph& graph, const Capabilities& capabilities = {});

}  // namespace tiercel::passes
