#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"

namespace tiercel::onnx {

/// For the run-time size that is the length of some lists: a number K such that the outputs depend only on the first K
/// entries of each, and on the length only as far as K. Nothing where that cannot be shown.
std::optional<std::int64_t> used_prefix(int size, std::span<const ir::Node* const> nodes,
                                        std::span<ir::Value* const> outputs,
                                        std::span<const ir::Requirement> requirements);

}  // namespace tiercel::onnx
