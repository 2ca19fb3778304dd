#pragma once

#include <vector>

#include "ir/graph.h"
#include "plan/precision/pins.h"

namespace tiercel::plan {

/// Whether a product has so few channels that its rounding errors would not average out, nor tensor cores pay.
/// Coordinates pass through such layers.
bool is_thin_layer(const ir::Op& op, const Shape& input, const Shape& result);

/// By value: whether it is the result of a product of codes that no scale has met yet. It may exceed any 16-bit type.
std::vector<bool> find_unscaled_sums(const ir::Graph& graph);

/// Which float32 tensors keep their type when the others are stored in 16 bits. Kernels compute in float32 either way.
struct PrecisionPolicy {
  PrecisionPolicy(const ir::Graph& graph, const Pins& pins);

  /// By value: coordinates, indices that pass through floats, angles, sums, numbers beyond float16's range, and
  /// whatever is ranked or tested for equality. Also the arithmetic that ends in an output, what only the lowering of
  /// one node sees, and what is pinned.
  std::vector<bool> stays_wide;
  /// By the value that a product gives: whether its operands stay wide too.
  std::vector<bool> multiplies_wide;

 private:
  void follow_wide_sources(const ir::Graph& graph);
  void follow_exact_readers(const ir::Graph& graph);
  void keep_tails_and_inner_values(const ir::Graph& graph);
  void keep_scales(const ir::Graph& graph);
  void apply(const ir::Graph& graph, const Pins& pins);
};

}  // namespace tiercel::plan
