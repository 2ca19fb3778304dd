#pragma once

#include <functional>
#include <string_view>

#include "ir/graph.h"

namespace tiercel::passes {

/// Whether a back end runs the op as one kernel, on the operands of the Attention node.
using TakesAttention = std::function<bool(const ir::Attention&, const ir::Node&)>;
/// Takes a file's name and its text.
using Dump = std::function<void(std::string_view, std::string_view)>;

/// What a back end can take. Left empty, it takes everything.
struct Capabilities {
  TakesAttention takes_attention;
  /// Whether it would rather have a max pool straight after its convolution.
  bool pools_convolutions = false;
  /// As in `FusionPolicy`.
  bool swaps_neighbours = false;
  /// Whether its products are far faster where channels and heads are multiples of 8, or of 16 for 8-bit operands.
  bool aligns_channels = false;
  /// Whether it would rather convolve an image before enlarging it, with smaller windows and more outputs.
  bool convolves_before_upsampling = false;
  /// Whether a convolution whose patches tile the image is better left as it is, which saves putting them in rows.
  std::function<bool(const ir::Node&)> takes_patches;
  /// Shallower products stay apart unless they are very narrow: sorting their columns would cost more than their sums.
  std::int64_t least_merged_depth = 0;
  /// Whether it runs a Resample of float32 as one kernel, and would rather enlarge an axis at a time.
  bool takes_resamples = false;
  /// Whether it has fast kernels for MatMul and Conv of 8-bit integers, and of 8-bit floats.
  bool int8_products = false;
  bool fp8_products = false;
  /// Is shown each such product. False leaves that one in floats. It may be empty.
  std::function<bool(const ir::Node&)> takes_product_of_codes;
  /// Whether it runs PackedMatMul.
  bool packed_products = false;
  /// Whether it can run a bare norm inside the linear layer after it.
  bool joins_norms = false;
  /// Whether a shallow product costs it what storing the result does.
  bool joins_summed_products = false;
};

/// Runs every pass, in order. The result has the same inputs and outputs, and computes the same values.
ir::Graph optimize(const ir::Graph& graph, const Capabilities& capabilities = {}, const Dump& dump = {});

}  // namespace tiercel::passes
