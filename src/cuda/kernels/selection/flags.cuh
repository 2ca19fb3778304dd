// What the kernels of Compact share. Each block has a stretch of the mask, which it reads a tile at a time.
// Given: kThreads, length(args), mask(args).
#pragma once

#include "block_scan.cuh"

constexpr int kFlags = 16;
constexpr int kTile = kThreads * kFlags;

/// It begins with a whole tile, and is empty for a block that has nothing to do.
struct Stretch {
  i64 first, end;
};

INLINE Stretch stretch_of_block(const Args& args) {
  const i64 all = length(args);
  const i64 span = quotient(quotient(all + kTile - 1, i64(kTile)) + gridDim.x - 1, i64(gridDim.x)) * kTile;
  return {least(blockIdx.x * span, all), least((blockIdx.x + 1) * span, all)};
}

/// A bit for each true flag of the `kFlags` from `first` on, leaving out those from `end` on.
INLINE u32 flags_at(const Args& args, i64 first, i64 end) {
  u32 bits = 0;
  if (first + kFlags <= end) {
    const auto words = load<4>(reinterpret_cast<const u32*>(mask(args) + first));
    UNROLL for (int i = 0; i < kFlags; ++i) bits |= u32((words[i / 4] >> (i % 4 * 8) & 0xFF) != 0) << i;
  } else {
    for (int i = 0; first + i < end; ++i) bits |= u32(widen(mask(args)[first + i])) << i;
  }
  return bits;
}

/// The sum over the threads before this one. `total` gets that of the whole block.
template <class T>
INLINE T sum_before(T value, T& total) {
  return scan_block<kThreads>(value, T(0), [](T a, T b) { return a + b; }, total);
}
