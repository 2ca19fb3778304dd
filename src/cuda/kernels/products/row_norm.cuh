// A norm over the rows of a product's result. A warp holds its tile's part of them as its patches' sums, and the four
// threads of a quad share each row. Given: kCentred, kEpsilon, Normalized(batch, row, vector), and what this needs:
#pragma once

#include "patch.cuh"

/// Of a thread's two rows: the mean, and the mean square of the distance from it.
struct Moments {
  f32 means[2], variances[2];
};

template <int N>
INLINE Moments moments_of(const f32 (&sums)[N]) {
  Moments moments;
  UNROLL for (int half = 0; half < 2; ++half) {
    const auto mean_of = [&](auto term) {
      f32 total = 0;
      UNROLL for (int i = 2 * half; i < N; i += 4) total += term(sums[i]) + term(sums[i + 1]);
      total += shuffle_xor(total, 1);
      return (total + shuffle_xor(total, 2)) * (1.0f / (2 * N));
    };
    const f32 mean = moments.means[half] = kCentred ? mean_of([](f32 x) { return x; }) : 0;
    moments.variances[half] = mean_of([&](f32 x) { return (x - mean) * (x - mean); });
  }
  return moments;
}

/// Those of whole rows, from those of parts of equal length.
template <int kParts>
INLINE Moments merged(const Moments (&parts)[kParts]) {
  Moments whole = {};
  UNROLL for (int half = 0; half < 2; ++half) {
    UNROLL for (int i = 0; i < kParts; ++i) whole.means[half] += parts[i].means[half] * (1.0f / kParts);
    UNROLL for (int i = 0; i < kParts; ++i) {
      const f32 distance = parts[i].means[half] - whole.means[half];
      whole.variances[half] += fmaf(distance, distance, parts[i].variances[half]) * (1.0f / kParts);
    }
  }
  return whole;
}

/// The norm's own epilogue. The first patches' scales and biases arrive while the rows are being measured.
template <int N>
class NormalizedRows {
 public:
  INLINE void fetch(const Args& args, Index batch, Index first_row, Index first_column) {
    UNROLL for (int i = 0; i < kAhead; ++i) patches_[i].fetch(args, batch, first_row, first_column + i * kPatchColumns);
  }

  INLINE void finish(const Args& args, Index batch, Index first_row, Index first_column, f32 (&sums)[N],
                     const Moments& moments) {
    UNROLL for (int i = 0; i < N; ++i) {
      const int half = i / 2 % 2;
      sums[i] = (sums[i] - moments.means[half]) * rsqrtf(moments.variances[half] + f32(kEpsilon));
    }
    UNROLL for (int i = 0; i < kCount; ++i) {
      const Index column = first_column + i * kPatchColumns;
      patches_[i].finish(args, batch, first_row, column, &sums[i * kPatchSums]);
      if (i + kAhead < kCount) patches_[i + kAhead].fetch(args, batch, first_row, column + kAhead * kPatchColumns);
    }
  }

 private:
  static constexpr int kCount = N / kPatchSums;
  static constexpr int kAhead = kCount <= 4 ? kCount : 2;

  Patch<Normalized> patches_[kCount];
};
