#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/file/recipes/recipe.h"

namespace tiercel::detail::recipes {

/// No form has shorter lines. Transposing them would take longer than reading them.
constexpr std::size_t kShortestLine = 16;

/// The forms that a plan may give to the model's large tensors, without padding, the plainest first. The sources are
/// numbered: the model is 0, and the external files follow in order.
std::vector<Recipe> forms_of_weights(std::span<const std::byte> model,
                                     const std::map<std::string, std::span<const std::byte>>& external_files);

}  // namespace tiercel::detail::recipes
