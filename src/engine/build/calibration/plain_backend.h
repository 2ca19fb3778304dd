#pragma once

#include <memory>
#include <span>

#include "plan/backend.h"

namespace tiercel::detail {

/// Runs a graph node by node with `ir::evaluate`. It shares no pass and no kernel with the other back ends.
std::unique_ptr<plan::Backend> make_plain_backend();

/// A copy of a graph, with all its inputs, that gives these of its values.
ir::Graph with_outputs(const ir::Graph& graph, std::span<const ir::Value* const> outputs);

}  // namespace tiercel::detail
