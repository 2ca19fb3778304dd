#pragma once

#include <cfenv>
#include <vector>

#include "engine/file/recipes/recipe.h"

namespace tiercel::detail::recipes {

/// Cuts a recipe into parts that fit in a core's cache, and appends them.
void cut_into_tiles(const Recipe& recipe, std::vector<Recipe>& tiles);

/// Follows recipes, on the thread that made it. While it lives, that thread rounds to nearest and keeps subnormals, so
/// that the bytes do not depend on what the application has set.
class Packer {
 public:
  explicit Packer(std::span<const Source> sources);
  Packer(const Packer&) = delete;
  Packer& operator=(const Packer&) = delete;
  ~Packer();

  /// Writes a tile at its `target` in the blob.
  void pack(const Recipe& tile, std::byte* blob);

 private:
  void convert_rows(const Recipe& tile, std::byte* out, std::size_t out_pitch);
  void read_rows(const Recipe& tile, std::size_t first, std::size_t count, std::byte* into) const;

  std::span<const Source> sources_;
  std::fenv_t callers_environment_{};
  std::vector<float> strip_;  ///< Some rows as they are stored, of whatever type.
  std::vector<float> factors_;
  std::vector<std::byte> converted_;
};

}  // namespace tiercel::detail::recipes
