#include "passes/pipeline.h"

#include "core/fail.h"
#include "passes/passes.h"
#include "passes/quantization/codes.h"

namespace tiercel::passes {

ir::Graph optimize(const ir::Graph& graph, const Capabilities& capabilities, const Dump& dump) {
  if (dump) dump("00-imported.txt", graph.to_string());
  ir::Graph result;
  int count = 0;
  const auto after = [&](std::string_view pass, ir::Graph rewritten) {
    result = std::move(rewritten);
    if (dump) dump(fmt::format("{:02}-{}.txt", ++count, pass), result.to_string());
  };
  const TakesAttention takes_attention =
      capabilities.takes_attention ? capabilities.takes_attention : [](const auto&, const auto&) { return true; };

  // This comes first too, so that folding does not build a mask that no kernel will read.
  after("absorb_masks", absorb_masks(graph, takes_attention));
  const bool keeps_codes = (capabilities.int8_products || capabilities.fp8_products || capabilities.packed_products) &&
                           has_quantization(result);
  if (!keeps_codes && has_quantization(result)) after("lower_quantization", lower_quantization(result));
  after("fold_constants", fold_constants(result, keeps_codes));
  after("simplify", simplify(result, capabilities.takes_patches));
  // Patterns are recognised before the layout moves their axes.
  after("recognize_activations", recognize_activations(result));
  after("recognize_norms", recognize_norms(result));
  after("recognize_attention", recognize_attention(result));
  after("absorb_masks", absorb_masks(result, takes_attention));
  after("project_after_attending", project_after_attending(result));
  if (capabilities.swaps_neighbours) {
    after("recognize_rotary", recognize_rotary(result));
    after("project_rotary_pairs", project_rotary_pairs(result));
  }
  after("decompose_attention", decompose_attention(result, takes_attention));
  after("simplify", simplify(result, capabilities.takes_patches));
  after("gather_overlaps", gather_overlaps(result));
  after("lower_resamples", lower_resamples(result, capabilities.takes_resamples));
  after("split_merged_axes", split_merged_axes(result));
  after("choose_layout", choose_layout(result));
  // Linear layers are folded after it, when no transpose stands between a convolution and its scale.
  after("fold_linear", fold_linear(result));
  if (capabilities.joins_summed_products && !keeps_codes) after("join_summed_products", join_summed_products(result));
  after("gather_first", gather_first(result));
  after("merge_siblings", merge_siblings(result, capabilities.least_merged_depth));
  if (capabilities.joins_norms) after("fold_norm_scales", fold_norm_scales(result));
  if (keeps_codes) {
    after("hoist_quantizers", hoist_quantizers(result));
    after("multiply_codes", multiply_codes(result, capabilities));
    if (capabilities.packed_products) after("pack_weights", pack_weights(result));
    after("fold_constants", fold_constants(result));
    after("fold_scales", fold_scales(result));
    after("merge_roundings", merge_roundings(result));
    after("lower_quantization", lower_quantization(result));
  }
  if (capabilities.pools_convolutions) after("hoist_pools", hoist_pools(result));
  if (capabilities.convolves_before_upsampling) after("convolve_before_upsampling", convolve_before_upsampling(result));
  if (capabilities.aligns_channels) after("align_channels", align_channels(result));
  after("fold_constants", fold_constants(result));
  after("fold_constant_views", fold_constant_views(result));
  return result;
}

}  // namespace tiercel::passes
