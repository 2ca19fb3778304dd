#include "engine/file/recipes/packer.h"

#include <algorithm>
#include <cstring>

#include "engine/file/recipes/transpose.h"

namespace tiercel::detail::recipes {
namespace {

constexpr std::size_t kTileElements = std::size_t{256} * 1024;
constexpr std::size_t kStripElements = std::size_t{16} * 1024;
/// A narrower tile needs more reads. A wider one has fewer rows, and so writes shorter pieces of each line.
constexpr std::size_t kWidestTransposedTile = 4096;
constexpr std::size_t kCacheLineBytes = 64;

template <typename Visit>
void for_each_part(std::size_t size, std::size_t most, const Visit& visit) {
  for (std::size_t first = 0; first < size; first += most) visit(first, std::min(most, size - first));
}

template <typename T>
T* room_for(std::size_t count, std::vector<T>& buffer) {
  if (buffer.size() < count) buffer.resize(count);
  return buffer.data();
}

}  // namespace

void cut_into_tiles(const Recipe& recipe, std::vector<Recipe>& tiles) {
  const std::size_t elements = recipe.rows * recipe.columns;
  for_each_part(recipe.matrices, std::max<std::size_t>(kTileElements / elements, 1), [&](auto matrix, auto matrices) {
    const Recipe group = recipe.with_matrices(matrix, matrices);
    if (elements <= kTileElements) return tiles.push_back(group);
    const std::size_t width = std::min(group.columns, group.transposes != 0 ? kWidestTransposedTile : kTileElements);
    std::size_t height = kTileElements / width;
    if (group.transposes != 0) height -= height % kCacheLineBytes;
    for_each_part(group.columns, width, [&](auto left, auto columns) {
      const Recipe band = group.with_columns(left, columns);
      for_each_part(band.rows, height, [&](auto top, auto rows) { tiles.push_back(band.with_rows(top, rows)); });
    });
  });
}

Packer::Packer(std::span<const Source> sources) : sources_(sources) {
  std::fegetenv(&callers_environment_);
  std::fesetenv(FE_DFL_ENV);
}

Packer::~Packer() { std::fesetenv(&callers_environment_); }

void Packer::pack(const Recipe& tile, std::byte* blob) {
  const std::size_t size = target_size(tile.conversion);
  std::byte* out = blob + tile.target;
  if (tile.transposes == 0) {
    convert_rows(tile, out, tile.target_pitch);
  } else {
    // Long rows are set apart, or those of one column could all fall into one set of the cache.
    const std::size_t pitch = tile.columns + (tile.columns >= kCacheLineBytes ? kCacheLineBytes / size : 0);
    const std::size_t matrix_bytes = tile.rows * pitch * size;
    std::byte* converted = room_for((tile.matrices * matrix_bytes) + kTransposeOverread, converted_);
    convert_rows(tile, converted, pitch);
    for (std::size_t i = 0; i < tile.matrices; ++i) {
      transpose(size, converted + (i * matrix_bytes), pitch, tile.rows, tile.columns,
                out + (i * tile.columns * tile.target_pitch * size), tile.target_pitch);
    }
  }
  for (std::size_t line = 0; tile.padding > 0 && line < tile.lines(); ++line) {
    std::memset(out + (((line * tile.target_pitch) + tile.line_length()) * size), 0, tile.padding * size);
  }
}

void Packer::convert_rows(const Recipe& tile, std::byte* out, std::size_t out_pitch) {
  const std::size_t all_rows = tile.matrices * tile.rows;
  const bool is_dense = out_pitch == tile.columns;
  if (is_dense && tile.conversion <= Conversion::copy_4 && tile.scaling == Scaling::none) {
    return read_rows(tile, 0, all_rows, out);
  }
  if (tile.scaling != Scaling::none) {
    factors_.resize(tile.scaling == Scaling::rows ? tile.rows : tile.columns);
    sources_[tile.factors.source].read(tile.factors.offset, std::as_writable_bytes(std::span(factors_)));
  }
  const std::size_t in_bytes = tile.columns * source_size(tile.conversion);
  const std::size_t out_bytes = out_pitch * target_size(tile.conversion);
  for_each_part(all_rows, std::max<std::size_t>(kStripElements / tile.columns, 1), [&](auto top, auto rows) {
    float* values = room_for(rows * tile.columns, strip_);
    auto* in = reinterpret_cast<std::byte*>(values);
    read_rows(tile, top, rows, in);
    for (std::size_t row = 0; tile.scaling != Scaling::none && row < rows; ++row, values += tile.columns) {
      if (tile.scaling == Scaling::rows) multiply(values, tile.columns, factors_[top + row]);
      if (tile.scaling == Scaling::columns) multiply(values, tile.columns, factors_.data());
    }
    if (is_dense) return convert(tile.conversion, in, rows * tile.columns, out + (top * out_bytes));
    for (std::size_t row = 0; row < rows; ++row) {
      convert(tile.conversion, in + (row * in_bytes), tile.columns, out + ((top + row) * out_bytes));
    }
  });
}

void Packer::read_rows(const Recipe& tile, std::size_t first, std::size_t count, std::byte* into) const {
  const Source& source = sources_[tile.weights.source];
  const std::size_t size = source_size(tile.conversion);
  const std::size_t row_bytes = tile.columns * size;
  const std::size_t rows_at_once = tile.source_pitch == tile.columns ? count : 1;
  for (std::size_t row = 0; row < count; row += rows_at_once) {
    source.read(tile.weights.offset + ((first + row) * tile.source_pitch * size),
                {into + (row * row_bytes), rows_at_once * row_bytes});
  }
}

}  // namespace tiercel::detail::recipes
