// Finds and sorts the greatest of a row's keys, with one block. Every thread must come to each function.
// Keys are distinct, so nothing depends on the order in which atomics land. Zero stands for no key, and the upper half
// of a key is at most that of infinity.
// Given: kThreads, and kRun, the keys that a thread loads at once.
#pragma once

#include "block_scan.cuh"

constexpr u64 kLeastKey = 1, kBeyondKeys = ~u64(0);

/// Visits the keys in [low, high), each on some thread.
template <class KeyAt, class Visit>
INLINE void for_each_key(const KeyAt& key_at, u32 length, u64 low, u64 high, const Visit& visit) {
  ROLLED for (u32 first = threadIdx.x; first < length; first += kThreads * kRun) {
    u64 keys[kRun];
    UNROLL for (int i = 0; i < kRun; ++i) keys[i] = key_at(least(first + i * kThreads, length - 1));
    UNROLL for (int i = 0; i < kRun; ++i) {
      if (first + i * kThreads < length && keys[i] >= low && keys[i] < high) visit(keys[i]);
    }
  }
}

constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;

struct KeySearch {
  u32 bins[kBins];
  u32 found, crossing_bin, above_crossing;
};

/// For more than `room` keys below `end`: a floor that between half of `room` and `room` of them reach.
template <class KeyAt>
INLINE u64 find_floor(KeySearch& search, const KeyAt& key_at, u32 length, u64 end, u32 room) {
  constexpr int kOwnBins = kBins / kThreads;
  // `above` keys lie in [high, end), and those in [low, high) would take that past `room`.
  u64 low = kLeastKey, high = end;
  u32 above = 0;
  ROLLED for (int shift = 64 - kDigitBits; above < room / 2; shift = greatest(shift - kDigitBits, 0)) {
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) search.bins[bin] = 0;
    __syncthreads();
    for_each_key(key_at, length, low, high, [&](u64 key) { atomicAdd(&search.bins[(key - low) >> shift], 1u); });
    __syncthreads();

    const int top_bin = kBins - 1 - threadIdx.x * kOwnBins;
    u32 own = 0, total;
    for (int i = 0; i < kOwnBins; ++i) own += search.bins[top_bin - i];
    u32 tally = above + scan_block<kThreads>(own, 0u, [](u32 a, u32 b) { return a + b; }, total);
    if (tally <= room && tally + own > room) {
      int bin = top_bin;
      while (tally + search.bins[bin] <= room) tally += search.bins[bin--];
      search.crossing_bin = bin;
      search.above_crossing = tally;
    }
    __syncthreads();
    low += u64(search.crossing_bin) << shift;
    high = least(high, low + (u64(1) << shift));
    above = search.above_crossing;
  }
  return high;
}

struct Taken {
  u32 count;
  u64 floor;  ///< All that were taken reach it. `kLeastKey` where none are left.
};

/// Copies the greatest keys below `end` to `out`, in any order: all, or else at least half of `room`.
template <class KeyAt>
INLINE Taken take_best(KeySearch& search, const KeyAt& key_at, u32 length, u64 end, u64* out, u32 room) {
  u64 floor = kLeastKey;
  ROLLED while (true) {
    __syncthreads();
    if (threadIdx.x == 0) search.found = 0;
    __syncthreads();
    for_each_key(key_at, length, floor, end, [&](u64 key) {
      const u32 place = atomicAdd(&search.found, 1u);
      if (place < room) out[place] = key;
    });
    __syncthreads();
    const u32 found = search.found;
    if (found <= room) return {found, floor};
    floor = find_floor(search, key_at, length, end, room);
  }
}

/// Gives each thread the key of its rank among the first `count` of `keys`, or zero. It overwrites all `kThreads`.
INLINE u64 sort_keys(u64* keys, u32 count) {
  u64 key = threadIdx.x < count ? keys[threadIdx.x] : 0;
  ROLLED for (u32 size = 2; size < 2 * count; size *= 2) {
    ROLLED for (u32 distance = size / 2; distance > 0; distance /= 2) {
      u64 other;
      if (distance < 32) {
        other = shuffle_xor(key, distance);
      } else {
        __syncthreads();
        keys[threadIdx.x] = key;
        __syncthreads();
        other = keys[threadIdx.x ^ distance];
      }
      const bool wants_greater = ((threadIdx.x & distance) == 0) == ((threadIdx.x & size) == 0);
      key = wants_greater ? greatest(key, other) : least(key, other);
    }
  }
  return key;
}
