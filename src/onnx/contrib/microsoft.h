#pragma once

#include "onnx/import/node.h"

/// What the importers of ONNX Runtime's operators lend to one another.
namespace tiercel::onnx {

inline Traced plus_optional(const Traced& x, const Traced& addend) { return addend ? x + addend : x; }

/// The attribute `scale`, for which 0 stands for the usual one.
double attention_scale(Node& node, const Traced& q);

/// Self-attention over [batch, steps, Q K V], with `past` as [2, batch, heads, steps, size]. All but `projected` may be
/// left out. It gives the output and the present state.
Results attend_projected(Node& node, const Traced& projected, const Traced& mask, const Traced& past,
                         const Traced& bias = {}, const Traced& past_length = {});

/// The rows of a table for the node's tokens, their positions and their segments, summed and normalised. `rows` takes a
/// table's input and checked indices.
Results embed_and_normalize(Node& node, const std::function<Traced(int, const Traced&)>& rows, const Traced& positions,
                            const Traced& scale, const Traced& bias);

/// [tokens, ...] as [batch, steps, ...] with zeros for the padding, given each token's place in [batch, steps].
Traced with_padding(const Traced& tokens, const Traced& offsets);

}  // namespace tiercel::onnx
