#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "ir/ops.h"

namespace tiercel::detail {

/// Tuned calls as bytes, without their definitions.
std::vector<std::byte> encode_calls(std::span<const std::shared_ptr<const plugin::Call>> calls);
std::vector<std::shared_ptr<const plugin::Call>> decode_calls(std::span<const std::byte> bytes);

/// A JIT call from a stored plan, joined with its registered plugin. Where that now describes its outputs otherwise,
/// the error is `unsupported`, and the engine is planned again.
std::shared_ptr<const plugin::Call> with_definition(const plugin::Call& stored);

}  // namespace tiercel::detail
