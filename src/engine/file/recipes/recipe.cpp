#include "engine/file/recipes/recipe.h"

#include <algorithm>
#include <initializer_list>

namespace tiercel::detail::recipes {
namespace {

/// Far above any file, and low enough that sums of a few such numbers cannot overflow.
constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 48U;

bool has_sane_product(std::initializer_list<std::uint64_t> factors) {
  std::uint64_t product = 1;
  return std::ranges::all_of(factors, [&](std::uint64_t factor) {
    return factor > 0 && !__builtin_mul_overflow(product, factor, &product) && product <= kMostBytes;
  });
}

bool lies_inside(Place place, std::uint64_t bytes, std::span<const Source> sources) {
  return place.source < sources.size() && place.offset <= sources[place.source].size &&
         bytes <= sources[place.source].size - place.offset;
}

}  // namespace

Source source_over(std::span<const std::byte> bytes) {
  return {bytes.size(), [bytes](std::size_t offset, std::span<std::byte> into) {
            std::copy_n(bytes.data() + offset, into.size(), into.data());
          }};
}

Recipe Recipe::with_matrices(std::size_t first, std::size_t count) const {
  Recipe part = *this;
  part.matrices = count;
  part.weights.offset += first * rows * source_pitch * source_size(conversion);
  part.target += first * (target_bytes() / matrices);
  return part;
}

Recipe Recipe::with_rows(std::size_t first, std::size_t count) const {
  Recipe part = *this;
  part.rows = count;
  part.weights.offset += first * source_pitch * source_size(conversion);
  part.target += first * (transposes != 0 ? 1 : target_pitch) * target_size(conversion);
  if (scaling == Scaling::rows) part.factors.offset += first * sizeof(float);
  if (transposes != 0 && first + count < rows) part.padding = 0;
  return part;
}

Recipe Recipe::with_columns(std::size_t first, std::size_t count) const {
  Recipe part = *this;
  part.columns = count;
  part.weights.offset += first * source_size(conversion);
  part.target += first * (transposes != 0 ? target_pitch : 1) * target_size(conversion);
  if (scaling == Scaling::columns) part.factors.offset += first * sizeof(float);
  if (transposes == 0 && first + count < columns) part.padding = 0;
  return part;
}

bool Recipe::is_valid(std::span<const Source> sources) const {
  if (conversion > Conversion::last || scaling > Scaling::columns || transposes > 1) return false;
  if (columns == 0 || columns > source_pitch || !has_sane_product({matrices, rows, source_pitch})) return false;
  if (target_pitch != line_length() + padding || !has_sane_product({lines(), target_pitch})) return false;
  const std::uint64_t elements = (((matrices * rows) - 1) * source_pitch) + columns;
  if (!lies_inside(weights, elements * source_size(conversion), sources)) return false;
  return scaling == Scaling::none ||
         (matrices == 1 && source_size(conversion) == sizeof(float) &&
          lies_inside(factors, (scaling == Scaling::rows ? rows : columns) * sizeof(float), sources));
}

}  // namespace tiercel::detail::recipes
