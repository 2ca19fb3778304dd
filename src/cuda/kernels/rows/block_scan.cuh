#pragma once

/// Combines the values of the threads before this one. `total` gets that of the whole block.
template <int kBlock, class T, class Combine>
INLINE T scan_block(T value, T identity, Combine combine, T& total) {
  __shared__ T warp_totals[kBlock / 32];
  const int lane = threadIdx.x % 32;
  T before = identity;
  // After each exchange, `value` covers this thread's aligned group of lanes.
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const T other = shuffle_xor(value, distance);
    if (lane & distance) before = combine(other, before);
    value = combine(value, other);
  }
  __syncthreads();
  if (lane == 0) warp_totals[threadIdx.x / 32] = value;
  __syncthreads();
  total = identity;
  UNROLL for (int warp = 0; warp < kBlock / 32; ++warp) {
    if (warp == threadIdx.x / 32) before = combine(total, before);
    total = combine(total, warp_totals[warp]);
  }
  return before;
}
