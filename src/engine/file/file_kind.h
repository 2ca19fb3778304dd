#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "core/system/model_file.h"

namespace tiercel::detail {

/// Recognises, by its first bytes, a file that people give in place of a model or an engine.
/// The text follows "it is" and gives the remedy.
std::optional<std::string_view> recognise_mistake(std::span<const std::byte> start);

bool starts_with(std::span<const std::byte> bytes, std::string_view prefix);

}  // namespace tiercel::detail
