// The running softmax of a thread's two query rows, over scores in the tensor cores' layout, and what follows it.
// With kSplit above 1, blocks share out the keys, and attention_merge.cuh joins their sums.
// Given: kValueSize, kSplit, partial_sums(args), Epilogue(batch, query, vector), and what these need:
#pragma once

#include "normalizer.cuh"
#include "scoring.cuh"

template <class T, class Combine>
INLINE T across_quad(T value, Combine combine) {
  value = combine(value, shuffle_xor(value, 1));
  return combine(value, shuffle_xor(value, 2));
}

/// One of kShares equal parts of the tiles of keys that the queries before `end` see.
template <int kKeys, int kShares>
struct KeyRange {
  INLINE KeyRange(const Args& args, Index batch, Index end, int share) {
    const int all_steps = (keys_seen(args, batch, end) + kKeys - 1) / kKeys;
    first_step = all_steps * share / kShares;
    steps = all_steps * (share + 1) / kShares - first_step;
  }
  INLINE Index first_key(int step) const { return Index(first_step + step) * kKeys; }

  int first_step, steps;
};

struct OnlineSoftmax {
  f32 peaks[2] = {-infinity(), -infinity()};
  f32 totals[2] = {0, 0};  ///< This thread's share.
  f32 corrections[2];      ///< What earlier sums must be multiplied by, after the last update.

  /// Turns scores into weights. Scores near float's limits, which masks make, must not be multiplied before the peak is
  /// taken from them.
  template <int N>
  INLINE void update(f32 (&scores)[N]) {
    const f32 factor = score_unit() * kLog2OfE;
    f32 shifts[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      f32 peak = peaks[half];
      UNROLL for (int i = 2 * half; i < N; i += 4) peak = fmaxf(peak, fmaxf(scores[i], scores[i + 1]));
      peak = across_quad(peak, [](f32 a, f32 b) { return fmaxf(a, b); });
      shifts[half] = peak == -infinity() ? 0 : peak;
      corrections[half] = exp2_approximate((peaks[half] - shifts[half]) * factor);
      peaks[half] = peak;
      totals[half] *= corrections[half];
    }
    UNROLL for (int i = 0; i < N; ++i) {
      const f32 shift = shifts[half_of(i)];
      scores[i] =
          exp2_approximate(kAdjustsScores ? (scores[i] - shift) * factor : fmaf(scores[i], factor, -shift * factor));
      totals[half_of(i)] += scores[i];
    }
  }

  template <int N>
  INLINE void correct(f32 (&sums)[N]) const {
    UNROLL for (int i = 0; i < N; ++i) sums[i] *= corrections[half_of(i)];
  }

  INLINE f32 total(int half) const {
    return across_quad(totals[half], [](f32 a, f32 b) { return a + b; });
  }
};

/// The weights of 32 bytes' worth of keys, as the left operand of the next product. Of 8 wide elements, the tensor
/// cores see the even keys first.
INLINE void pack_weights(const f32* weights, u32* packed) {
  UNROLL for (int i = 0; i < 4; ++i) {
    if constexpr (kSame<Element, f32>) {
      packed[i] = __float_as_uint(weights[i % 2 * 2 + i / 2]);
    } else {
      packed[i] = pack<Element>(weights[2 * i], weights[2 * i + 1]);
    }
  }
}

template <int N>
INLINE void finish_rows(const Args& args, Index batch, Index first_query, int share, const OnlineSoftmax& softmax,
                        const f32 (&sums)[N]) {
  UNROLL for (int half = 0; half < 2; ++half) {
    const f32 statistics[2] = {softmax.peaks[half] * score_unit(), softmax.total(half)};
    const Index query = first_query + threadIdx.x % 32 / 4 + 8 * half;
    if (query >= queries(args)) continue;
    if constexpr (kSplit == 1) {
      const Normalizer normalized(args, statistics[1]);
      UNROLL for (int i = 2 * half; i < kValueSize / 2; i += 4) {
        const f32 results[2] = {normalized(sums[i]), normalized(sums[i + 1])};
        Epilogue::run(args, batch, query, column_of(i) / 2, results);
      }
    } else {
      f32* row = partial_sums(args) + ((i64(batch) * queries(args) + query) * kSplit + share) * (kValueSize + 2);
      UNROLL for (int i = 2 * half; i < kValueSize / 2; i += 4) store<2>(row + column_of(i), &sums[i]);
      if (threadIdx.x % 4 == 0) store<2>(row + kValueSize, statistics);
    }
  }
}
