#pragma once

#include <vector>

#include "ir/graph.h"
#include "plan/fusion.h"

namespace tiercel::plan {

/// Whether the node is the heart of a kernel of its own.
bool is_anchor(const ir::Node& node);
/// Whether an anchor reads this operand by plain loads, with no arithmetic on the way.
bool is_plain_operand(const ir::Node& node, std::size_t operand);

/// By value: whether it gets a buffer. The others are computed again inside the one kernel that reads them.
/// A buffer costs nothing where all its readers later join its writer's kernel.
std::vector<bool> choose_realized(const ir::Graph& graph, const FusionPolicy& policy);

}  // namespace tiercel::plan
