// What happens to a tile of scores between the product and the softmax: the scale, the soft cap, the bias and the
// masks. Given: kAdjustsScores, kScale, kCaps, kCap, kHasBias, kBiasByKey, kHides, kHiddenScore, kIsCausal,
// kSkipsPadding, queries(args), keys(args), causal_offset(args), Bias(batch, query, vector).
#pragma once

/// Which of the thread's two rows a register belongs to, and its column.
INLINE int half_of(int i) { return i / 2 % 2; }
INLINE int column_of(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

/// What turns adjusted scores into natural logarithms. Plain ones are scaled inside the softmax, for free.
INLINE f32 score_unit() { return kAdjustsScores ? 1 : f32(kScale); }

/// Beyond the edges it repeats the last query and keys.
INLINE void read_bias_pair(const Args& args, Index batch, Index query, Index key, f32* pair) {
  UNROLL for (int i = 0; i < 2; i += kBiasWidth) {
    Bias::read(args, batch, least(query, queries(args) - 1), least(key + i, keys(args) - 1) / kBiasWidth, pair + i);
  }
}

/// How many keys the queries before `end` have to look at. A whole warp calls it.
INLINE Index keys_seen(const Args& args, Index batch, Index end) {
  Index count = keys(args);
  if (kIsCausal) count = greatest<Index>(least(count, least(end, queries(args)) + causal_offset(args)), 0);
  if constexpr (kSkipsPadding) {
    constexpr int kPairs = 4, kStretch = 64 * kPairs;
    for (; count > 0; count = (count - 1) / kStretch * kStretch) {
      bool is_seen = false;
      UNROLL for (int i = 0; i < kPairs; ++i) {
        f32 pair[2];
        read_bias_pair(args, batch, 0, (count - 1) / kStretch * kStretch + 64 * i + threadIdx.x % 32 * 2, pair);
        is_seen |= pair[0] != -infinity() || pair[1] != -infinity();
      }
      if (__any_sync(kAllLanes, is_seen)) break;
    }
  }
  return count;
}

/// For the 16 queries of a warp, and tiles of kKeys.
template <int kKeys>
struct Scoring {
  Index batch, first_query;
  f32 key_biases[kBiasByKey ? kKeys / 4 : 2];

  /// Starts the loads that are few enough to wait in registers during the product.
  INLINE void fetch(const Args& args, Index first_key) {
    UNROLL for (int i = 0; i < (kBiasByKey ? kKeys / 2 : 0); i += 4) {
      read_bias_pair(args, batch, 0, first_key + column_of(i), key_biases + i / 2);
    }
  }

  INLINE void adjust(const Args& args, Index first_key, f32 (&scores)[kKeys / 2]) const {
    const Index upper_query = first_query + threadIdx.x % 32 / 4;
    UNROLL for (int i = 0; i < (kAdjustsScores ? kKeys / 2 : 0); i += 2) {
      f32 pair[2] = {};
      if (kHasBias && !kBiasByKey)
        read_bias_pair(args, batch, upper_query + 8 * half_of(i), first_key + column_of(i), pair);
      UNROLL for (int j = 0; j < 2; ++j) {
        const f32 bias = kBiasByKey ? key_biases[i / 4 * 2 + j] : pair[j];
        f32& score = scores[i + j];
        score = kCaps ? fmaf(tanhf(score * f32(kScale / kCap)), f32(kCap), bias) : fmaf(score, f32(kScale), bias);
        if (kHides && bias == -infinity()) score = f32(kHiddenScore);
      }
    }
    const bool overhangs = keys(args) % kKeys != 0 && first_key + kKeys > keys(args);
    if (overhangs || (kIsCausal && first_key + kKeys - 1 > first_query + causal_offset(args))) {
      UNROLL for (int i = 0; i < kKeys / 2; ++i) {
        const Index last = kIsCausal ? upper_query + 8 * half_of(i) + causal_offset(args) : keys(args);
        if (column_of(i) > least(last, keys(args) - 1) - first_key) scores[i] = -infinity();
      }
    }
  }
};
