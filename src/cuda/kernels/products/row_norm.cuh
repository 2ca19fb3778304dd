// A norm over rows that a warp holds whole, as its patches' sums. The four threads of a quad share each row.
// Given: kCentred, kEpsilon, Normalized(batch, row, vector), and what patch.cuh needs.
#pragma once

#include "patch.cuh"

template <int N>
INLINE void normalize_rows(const Args& args, Index batch, Index first_row, f32 (&sums)[N]) {
  UNROLL for (int half = 0; half < 2; ++half) {
    const auto mean_of = [&](auto term) {
      f32 total = 0;
      UNROLL for (int i = 2 * half; i < N; i += 4) total += term(sums[i]) + term(sums[i + 1]);
      total += shuffle_xor(total, 1);
      return (total + shuffle_xor(total, 2)) * (1.0f / (2 * N));
    };
    const f32 mean = kCentred ? mean_of([](f32 x) { return x; }) : 0;
    const f32 factor = rsqrtf(mean_of([&](f32 x) { return (x - mean) * (x - mean); }) + f32(kEpsilon));
    UNROLL for (int i = 0; i < N; ++i) {
      if (i / 2 % 2 == half) sums[i] = (sums[i] - mean) * factor;
    }
  }
  UNROLL for (int i = 0; i < N / kPatchSums; ++i) {
    Patch<Normalized> patch;
    patch.fetch(args, batch, first_row, i * kPatchColumns);
    patch.finish(args, batch, first_row, i * kPatchColumns, &sums[i * kPatchSums]);
  }
}
