#pragma once

#include <cstddef>

namespace tiercel::detail::recipes {

/// `transpose` reads up to so many bytes beyond the end of a row.
constexpr std::size_t kTransposeOverread = 16;

/// For elements of 1, 2 or 4 bytes. Pitches count elements, and neither address need be aligned.
void transpose(std::size_t element_size, const std::byte* in, std::size_t in_pitch, std::size_t rows,
               std::size_t columns, std::byte* out, std::size_t out_pitch);

}  // namespace tiercel::detail::recipes
