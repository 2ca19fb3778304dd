#pragma once

#include <optional>
#include <vector>

#include "engine/file/blob.h"
#include "engine/file/recipes/recipe.h"

namespace tiercel::detail::recipes {

/// A blob without the stretches that recipes make.
struct ReducedBlob {
  Bytes remainder;
  /// The number of recipes, the recipes in order, and a checksum for each mebibyte of the whole blob. Empty where the
  /// remainder is the whole blob.
  Bytes instructions;
};

ReducedBlob reduce(const Bytes& blob, std::vector<Recipe> recipes, std::span<const Source> sources);

/// Makes the blob again, on several threads. Gives nothing where the instructions are malformed or a checksum is wrong.
std::optional<Bytes> rebuild(std::span<const std::byte> instructions, const Source& remainder,
                             std::vector<Source> sources);

}  // namespace tiercel::detail::recipes
