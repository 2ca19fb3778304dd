#pragma once

#include <optional>

#include "ir/builder.h"

/// Small matchers that the passes share.
namespace tiercel::passes {

bool is_op(const ir::Value* value, ir::ScalarOp op);
/// The number in every element of a float tensor.
std::optional<double> number_in(const ir::Value* value);
/// Equal to within the rounding of a constant that was stored in 16 bits.
bool is_close(double a, double b);

struct WithNumber {
  ir::Value* value;
  double number;
};
/// Matches `value + number` in either order.
std::optional<WithNumber> match_offset(const ir::Value* value);
/// Peels every multiplication and division by a number. With none, the number is 1.
WithNumber peel_scale(ir::Value* value);

/// The operand of a view, or the value itself.
ir::Value* source_of(ir::Value* value);
/// Whether a constant pass would compute the value.
bool is_constant(const ir::Value* value);
/// The constant as a vector, where it varies along the last axis alone. Else null.
ir::Value* per_channel_constant(ir::Builder& builder, ir::Value* value);
/// Whether the value is a MatMul with one constant matrix of floats, or such a Conv.
bool has_constant_weights(const ir::Value* value);
/// Whether each window has an element of the input. One that has none gives -inf.
bool has_no_empty_window(const ir::WindowReduce& pool, const Shape& input);

/// Adds the names of the node that made `value` to those that the builder stamps.
void inherit_origins(ir::Builder& builder, const ir::Value* value);

}  // namespace tiercel::passes
