#pragma once

#include <functional>

#include "passes/pipeline.h"

/// Each pass is in the file of its name. `pipeline.cpp` gives their order.
namespace tiercel::passes {

/// Computes whatever depends on constants alone. Views of constants stay, so that later views compose with them.
/// With `keeps_codes`, weights are not dequantised.
ir::Graph fold_constants(const ir::Graph& graph, bool keeps_codes = false);
/// Copies the views of constants that do not make them larger, weights above all.
ir::Graph fold_constant_views(const ir::Graph& graph);
/// Drops arithmetic that does nothing, and puts cheaper ops in the place of their equals.
/// `keeps_patches` may be empty.
ir::Graph simplify(const ir::Graph& graph, const std::function<bool(const ir::Node&)>& keeps_patches);
/// Finds GELU and log-sigmoid where they are written out.
ir::Graph recognize_activations(const ir::Graph& graph);
/// Finds layer and RMS normalisation where they are written out.
ir::Graph recognize_norms(const ir::Graph& graph);
ir::Graph recognize_attention(const ir::Graph& graph);
/// Makes a causal mask an attribute of its Attention, and computes any other mask before it is broadcast.
ir::Graph absorb_masks(const ir::Graph& graph, const TakesAttention& takes);
/// Where an Attention's values are projected up from a narrower tensor, attends to that and projects the result.
ir::Graph project_after_attending(const ir::Graph& graph);
/// Turns the slices and the concatenation of an interleaved rotary embedding into a view that swaps neighbours.
ir::Graph recognize_rotary(const ir::Graph& graph);
/// Does the same for any other spelling between a linear layer and attention, by reordering the layer's weights.
ir::Graph project_rotary_pairs(const ir::Graph& graph);
/// Writes out the Attention nodes that a back end does not take whole.
ir::Graph decompose_attention(const ir::Graph& graph, const TakesAttention& keeps);
/// Turns a scatter that adds up sliding windows, as Col2Im does, into a sum for each result.
ir::Graph gather_overlaps(const ir::Graph& graph);
/// Writes out the Resample nodes that are not to run whole, and asks for channels last where many points are sampled.
ir::Graph lower_resamples(const ir::Graph& graph, bool takes_whole);
/// Gives a Norm or a Reduce the axes that a reshape merged for it, as PyTorch's GroupNorm does, so that any layout
/// suits.
ir::Graph split_merged_axes(const ir::Graph& graph);
/// Orders each node's axes as its data lies in memory, so that transposes meet and cancel.
/// A cast to the same type asks for a contiguous last axis: it stays as a copy, or goes if that is so already.
ir::Graph choose_layout(const ir::Graph& graph);
/// Where only a few elements of an elementwise result are gathered, gathers its operands and computes just those.
ir::Graph gather_first(const ir::Graph& graph);
/// Moves scales (batch normalisation among them) and earlier linear layers into constant weights.
ir::Graph fold_linear(const ir::Graph& graph);
/// Moves a norm's scale and bias into the one linear layer that reads it.
ir::Graph fold_norm_scales(const ir::Graph& graph);
/// Takes a max pool before the bias and the ReLU that follow a convolution, which gives the same values.
ir::Graph hoist_pools(const ir::Graph& graph);
/// Turns a convolution of an image whose pixels were repeated into one of the image itself.
ir::Graph convolve_before_upsampling(const ir::Graph& graph);
/// Pads the depth of products and the heads of attention with zeros, to a multiple of 8, or of 16 for codes.
/// It also pads a layer's results where a Softmax, an ArgReduce or a Resample reads them.
ir::Graph align_channels(const ir::Graph& graph);
/// Makes one matrix product of two shallow ones that are summed, as a residual block's shortcut and last layer are.
ir::Graph join_summed_products(const ir::Graph& graph);
/// Makes one matrix product of those that multiply the same tensor by different weights.
ir::Graph merge_siblings(const ir::Graph& graph, std::int64_t least_depth);

/// Quantises ahead of views, concatenations and max pools, and drops a round trip from codes to the same codes.
ir::Graph hoist_quantizers(const ir::Graph& graph);
/// Turns a product of two dequantised tensors into one of their codes, with zero points and scales after it.
ir::Graph multiply_codes(const ir::Graph& graph, const Capabilities& capabilities);
/// Turns a product of floats and dequantised weights into a PackedMatMul.
ir::Graph pack_weights(const ir::Graph& graph);
/// Makes one multiply-add of the constants that follow a product of codes, up to the rounding to the next codes.
ir::Graph fold_scales(const ir::Graph& graph);
/// Rounds once where a clamp stands between two roundings to the same codes.
ir::Graph merge_roundings(const ir::Graph& graph);
/// Writes out `quantize` and `dequantize` as they are defined.
ir::Graph lower_quantization(const ir::Graph& graph);

}  // namespace tiercel::passes
