// A norm of the rows of a product's left operand, which is applied to the product's result instead:
// ((x - mean) / deviation) W = (x W) / deviation - (mean / deviation) (1 W). The epilogue takes the last factor from a
// table, and the one before as its second result. The variance comes from the mean square. In float32 that loses less
// than rounding the rows to 16 bits has.
// Given: kLeftIsCentred, kLeftEpsilon, kLeftWidth, and what this needs:
#pragma once

#include "mma.cuh"

/// For 16 rows. Tensor cores add them up too: times ones, and times themselves.
class LeftNorm {
 public:
  INLINE void add(const Fragment& rows) {
    constexpr u32 kOnes = kSame<Element, f16> ? 0x3C003C00u : 0x3F803F80u;
    const u32 ones[2] = {kOnes, kOnes};
    if (kLeftIsCentred) multiply_add(totals_, rows.high, ones);
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 own[2] = {rows.high[half], rows.high[half + 2]};
      multiply_add(squares_[half], rows.high, own);
    }
  }

  /// Divides the rows' sums by their deviations, and leaves the `shifts`.
  template <int N>
  INLINE void scale(f32 (&sums)[N]) {
    const int row = threadIdx.x % 32 / 4;
    UNROLL for (int half = 0; half < 2; ++half) {
      // A row's product with itself lies on the diagonal, with one thread of its quad.
      const f32 held = row % 2 == 0 ? squares_[half][2 * half] : squares_[half][2 * half + 1];
      const f32 square = __shfl_sync(kAllLanes, held, 4 * row + row / 2) * (1.0f / kLeftWidth);
      const f32 mean = totals_[2 * half] * (1.0f / kLeftWidth);
      const f32 factor = rsqrtf(op::max(fmaf(-mean, mean, square), 0.0f) + f32(kLeftEpsilon));
      shifts[half] = mean * factor;
      UNROLL for (int i = 2 * half; i < N; i += 4) sums[i] *= factor, sums[i + 1] *= factor;
    }
  }

  f32 shifts[2];

 private:
  f32 totals_[4] = {};
  f32 squares_[2][4] = {};
};
