#include "engine/file/recipes/transpose.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tiercel::detail::recipes {
namespace {

// The compiler's own vectors, which every x86-64 and Arm processor has at this size.
using Vector1 [[gnu::vector_size(kTransposeOverread)]] = std::uint8_t;
using Vector2 [[gnu::vector_size(kTransposeOverread)]] = std::uint16_t;
using Vector4 [[gnu::vector_size(kTransposeOverread)]] = std::uint32_t;

/// Takes lanes from `a` and `b` in turn, starting at lane `kFirst` of each.
template <std::size_t kFirst, typename Vector, std::size_t... kLane>
Vector interleave(Vector a, Vector b, std::index_sequence<kLane...> /*lanes*/) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + (kLane / 2) + (kLane % 2 * sizeof...(kLane)))...);
#else
  return __builtin_shuffle(a, b, Vector{(kFirst + (kLane / 2) + (kLane % 2 * sizeof...(kLane)))...});
#endif
}

/// Interleaving the upper half of the rows with the lower, log2(lanes) times over, transposes a square.
template <typename Vector, std::size_t kLanes>
[[gnu::always_inline]] inline void transpose_square(Vector (&rows)[kLanes]) {
  constexpr std::size_t kHalf = kLanes / 2;
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kHalf; ++i) {
      next[2 * i] = interleave<0>(rows[i], rows[i + kHalf], std::make_index_sequence<kLanes>());
      next[(2 * i) + 1] = interleave<kHalf>(rows[i], rows[i + kHalf], std::make_index_sequence<kLanes>());
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes; ++i) rows[i] = next[i];
  }
}

template <typename Vector, std::size_t kSize>
void transpose_as(const std::byte* in, std::size_t in_pitch, std::size_t rows, std::size_t columns, std::byte* out,
                  std::size_t out_pitch) {
  constexpr std::size_t kLanes = sizeof(Vector) / kSize;
  const auto from = [=](std::size_t row, std::size_t column) { return in + (((row * in_pitch) + column) * kSize); };
  const auto to = [=](std::size_t row, std::size_t column) { return out + (((column * out_pitch) + row) * kSize); };
  if (rows < kLanes) {
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < rows; ++row) std::memcpy(to(row, column), from(row, column), kSize);
    }
    return;
  }
  // The input is in the cache and the output is not, so the inner loop runs along the output's lines.
  for (std::size_t left = 0; left < columns; left += kLanes) {
    const std::size_t width = std::min(kLanes, columns - left);
    for (std::size_t row = 0; row < rows; row += kLanes) {
      const std::size_t top = std::min(row, rows - kLanes);  // The last square overlaps the one before.
      Vector square[kLanes];
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kLanes; ++i) std::memcpy(&square[i], from(top + i, left), sizeof(Vector));
      transpose_square(square);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kLanes; ++i) {
        if (i < width) std::memcpy(to(top, left + i), &square[i], sizeof(Vector));
      }
    }
  }
}

}  // namespace

void transpose(std::size_t element_size, const std::byte* in, std::size_t in_pitch, std::size_t rows,
               std::size_t columns, std::byte* out, std::size_t out_pitch) {
  switch (element_size) {
    case 1: return transpose_as<Vector1, 1>(in, in_pitch, rows, columns, out, out_pitch);
    case 2: return transpose_as<Vector2, 2>(in, in_pitch, rows, columns, out, out_pitch);
    default: return transpose_as<Vector4, 4>(in, in_pitch, rows, columns, out, out_pitch);
  }
}

}  // namespace tiercel::detail::recipes
