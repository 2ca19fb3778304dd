#include "passes/pipeline.h"

#include "passes/passes.h"

namespace tiercel::passes {

ir::Graph optimize(const ir::Graph& graph, const Capabilities& capabilities) {
  ir::Graph result = simplify(fold_constants(graph), capabilities.takes_patches);
  // Patterns are recognised before the layout moves their axes.
  for (const auto pass : {recognize_activations, recognize_norms, recognize_attention}) result = pass(result);
  if (capabilities.swaps_neighbours) result = recognize_rotary(result);
  if (capabilities.takes_attention) result = decompose_attention(result, capabilities.takes_attention);
  result = simplify(result, capabilities.takes_patches);
  result = lower_resamples(gather_overlaps(result), capabilities.takes_resamples);
  // Linear layers are folded after it, when no transpose stands between a convolution and its scale.
  for (const auto pass : {split_merged_axes, choose_layout, fold_linear}) result = pass(result);
  result = merge_siblings(result, capabilities.least_merged_depth);
  if (capabilities.pools_convolutions) result = hoist_pools(result);
  return fold_constant_views(fold_constants(result));
}

}  // namespace tiercel::passes
