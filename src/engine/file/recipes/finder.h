#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/file/recipes/packer.h"

namespace tiercel::detail::recipes {

/// Finds weights in a blob by their contents, so that it need know nothing of passes or back ends.
///
/// It indexes the start of a few lines of each form. Where the blob holds one, it packs the lines on both sides, and
/// compares them for as long as they agree. Every byte of a recipe has therefore been seen to be right.
class Finder {
 public:
  Finder(std::vector<Recipe> forms, std::span<const Source> sources);

  /// In order, and without overlaps.
  std::vector<Recipe> find_in(std::span<const std::byte> blob);

 private:
  using Key = std::array<std::uint64_t, 2>;

  struct Anchor {
    Key key;
    std::uint32_t form;
    std::uint32_t misses;
    std::size_t slice;
  };

  void add_anchor(std::uint32_t form, std::size_t slice);
  [[nodiscard]] std::size_t filter_bit(std::uint64_t start) const;
  std::optional<Recipe> match_at(std::span<const std::byte> blob, std::size_t position);
  std::optional<Recipe> grow(const Recipe& form, std::size_t slice, std::span<const std::byte> blob,
                             std::size_t position);
  std::span<const std::byte> packed(Recipe recipe);

  std::vector<Recipe> forms_;
  Packer packer_;
  std::vector<Anchor> anchors_;        ///< Sorted by key.
  std::vector<std::uint64_t> filter_;  ///< A bit for each key, which spares the search at nearly every position.
  int filter_shift_ = 0;
  std::vector<Recipe> tiles_;
  std::vector<std::byte> packed_;
};

}  // namespace tiercel::detail::recipes
