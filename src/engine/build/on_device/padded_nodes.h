#pragma once

#include "engine/build/on_device/counts.h"

namespace tiercel::detail {

/// Adds what computes a node at its capacity, from `operands` that are at theirs. Each real element keeps its
/// coordinates and its value, and the padding may hold anything. Gives nothing where that cannot be done.
std::vector<ir::Value*> pad_node(ir::Builder& builder, Counts& counts, const ir::Node& node,
                                 std::vector<ir::Value*> operands);

/// A tensor with its real elements side by side.
ir::Value* pack_list(ir::Builder& builder, Counts& counts, ir::Value* padded, const Shape& real);

}  // namespace tiercel::detail
