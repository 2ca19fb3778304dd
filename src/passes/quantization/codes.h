#pragma once

#include <optional>

#include "ir/builder.h"

/// What the passes on quantised tensors share.
namespace tiercel::passes {

/// A tensor that is `(codes - zero_point) * scale`. All three have its shape.
struct Coded {
  ir::Value* codes;
  ir::Value* scale;
  ir::Value* zero_point;
};

bool has_quantization(const ir::Graph& graph);
/// Whether it is a `dequantize`, behind views and casts.
bool is_dequantized(const ir::Value* value);

/// Finds a `dequantize` behind views, casts to 16 bits, concatenations and max pools, and does those to its codes.
std::optional<Coded> match_coded(ir::Builder& builder, ir::Value* value);

/// The number in every element of a constant of any type, or of views and concatenations of such.
std::optional<double> common_number(const ir::Value* value);
/// The values of a constant, or of views and concatenations of constants.
std::optional<Array> constant_values(const ir::Value* value);
/// The same tensor with size 1 along each axis on which it plainly does not vary.
ir::Value* without_repeats(ir::Builder& builder, ir::Value* value);

}  // namespace tiercel::passes
