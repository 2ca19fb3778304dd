#pragma once

#include <span>
#include <vector>

#include "core/array.h"
#include "ir/graph.h"

namespace tiercel::ir {

/// The plain meaning of every op. It folds constants, and is the oracle for every kernel.
/// `sizes` holds the run-time sizes by number.
std::vector<Array> evaluate(const Node& node, std::span<const Array> operands,
                            std::span<const std::int64_t> sizes = {});
std::vector<Array> evaluate(const Graph& graph, std::span<const Array> inputs, std::vector<std::int64_t> sizes = {});

}  // namespace tiercel::ir
