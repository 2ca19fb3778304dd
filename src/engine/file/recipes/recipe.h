#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/file/recipes/conversion.h"

/// Most of a GPU's plan is the model's weights, transposed and converted. An engine file leaves those stretches out,
/// and holds a recipe for each.
namespace tiercel::detail::recipes {

/// The model, or one of its external files. Several threads may read it at once.
struct Source {
  std::size_t size = 0;
  std::function<void(std::size_t offset, std::span<std::byte> into)> read;
};

/// The bytes must outlive it.
Source source_over(std::span<const std::byte> bytes);

struct Place {
  std::uint64_t source = 0;
  std::uint64_t offset = 0;
};

/// Whether float32 weights are first multiplied by a factor for each row or for each column, as where the scale of a
/// norm is folded into them.
enum class Scaling : std::uint8_t { none, rows, columns };

/// Turns matrices that follow one another in a source into lines of a blob. A line is a row, or a column where it
/// transposes. OIHW becomes OHWI as O transposed matrices of I rows. Pitches and padding count elements.
struct Recipe {
  std::uint64_t target = 0;  ///< An offset in the blob.
  Place weights;
  Place factors;
  std::uint64_t matrices = 1;
  std::uint64_t rows = 1;
  std::uint64_t columns = 1;
  std::uint64_t source_pitch = 1;
  std::uint64_t target_pitch = 1;
  std::uint32_t padding = 0;  ///< The zeros after each line.
  Conversion conversion = Conversion::copy_1;
  Scaling scaling = Scaling::none;
  std::uint16_t transposes = 0;

  [[nodiscard]] std::size_t lines() const { return matrices * (transposes != 0 ? columns : rows); }
  [[nodiscard]] std::size_t line_length() const { return transposes != 0 ? rows : columns; }
  [[nodiscard]] std::size_t target_bytes() const { return lines() * target_pitch * target_size(conversion); }

  /// Parts of it. Only a single matrix can be cut into rows or columns.
  [[nodiscard]] Recipe with_matrices(std::size_t first, std::size_t count) const;
  [[nodiscard]] Recipe with_rows(std::size_t first, std::size_t count) const;
  [[nodiscard]] Recipe with_columns(std::size_t first, std::size_t count) const;

  /// Whether it makes whole lines, reads only inside the sources, and has no size that overflows.
  [[nodiscard]] bool is_valid(std::span<const Source> sources) const;
};

}  // namespace tiercel::detail::recipes
