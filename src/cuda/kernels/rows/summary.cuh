// What is known about some of a row's elements. Summaries merge, so a row can be split between threads and blocks.
// Given: identity(), combine(a, b), length(args) of a row, kSummaryBytes, and one of these with what it needs:
//   SUMMARY_TOTAL     Epilogue(rows), which takes the total
//   SUMMARY_POSITION  kLargest, kLast, Epilogue(rows), which takes the position
//   SUMMARY_MOMENTS   kCentred, kEpsilon, Epilogue(rows), which takes the shift and the factor for rescale_columns.cuh
//   SUMMARY_SOFTMAX   kLog, and the same Epilogue
// A kernel that finishes no rows has no Epilogue.
#pragma once

using Value = decltype(identity());

#if defined(SUMMARY_TOTAL)

struct alignas(sizeof(Value) < 4 ? 4 : sizeof(Value)) Summary {
  Value total;
};
INLINE Summary of_nothing() { return {identity()}; }
INLINE Summary of_element(Value x, Index) { return {x}; }
INLINE Summary merge(Summary a, Summary b) { return {combine(a.total, b.total)}; }

template <class Epilogue>
INLINE void finish_rows(const Args& args, Index vector, const Summary* rows) {
  Value totals[Epilogue::kWidth];
  UNROLL for (int i = 0; i < Epilogue::kWidth; ++i) totals[i] = rows[i].total;
  Epilogue::run(args, vector, totals);
}

#elif defined(SUMMARY_POSITION)

struct alignas(16) Summary {
  i64 position;
  Value best;
};
INLINE Summary of_nothing() { return {kLast ? 0 : i64(~u64(0) >> 1), identity()}; }
INLINE Summary of_element(Value x, Index position) { return {position, x}; }
INLINE bool beats(Value a, Value b) { return (kLargest ? a > b : a < b) || (op::is_nan(a) && !op::is_nan(b)); }
INLINE Summary merge(Summary a, Summary b) {
  const bool wins_a_tie = kLast ? b.position > a.position : b.position < a.position;
  const bool wins = beats(b.best, a.best) || (wins_a_tie && !beats(a.best, b.best));
  return {wins ? b.position : a.position, wins ? b.best : a.best};
}

template <class Epilogue>
INLINE void finish_rows(const Args& args, Index vector, const Summary* rows) {
  i64 positions[Epilogue::kWidth];
  UNROLL for (int i = 0; i < Epilogue::kWidth; ++i) positions[i] = length(args) > 0 ? rows[i].position : 0;
  Epilogue::run(args, vector, positions);
}

#elif defined(SUMMARY_MOMENTS)

/// `squares` sums the squared distances from the mean, so that a large mean cancels no digits (Chan's update).
struct alignas(16) Summary {
  Value count, mean, squares;
};
INLINE Summary of_nothing() { return {0, 0, 0}; }
INLINE Summary of_element(Value x, Index) { return kCentred ? Summary{1, x, 0} : Summary{1, 0, x * x}; }
INLINE Summary merge(Summary a, Summary b) {
  const Value count = a.count + b.count;
  if (!kCentred) return {count, 0, a.squares + b.squares};
  const Value distance = b.mean - a.mean;
  const Value move = distance * (b.count / greatest(count, Value(1)));
  return {count, a.mean + move, a.squares + b.squares + distance * a.count * move};
}

template <class Epilogue>
INLINE void finish_rows(const Args& args, Index vector, const Summary* rows) {
  Value shifts[Epilogue::kWidth], factors[Epilogue::kWidth];
  UNROLL for (int i = 0; i < Epilogue::kWidth; ++i) {
    shifts[i] = rows[i].mean;
    factors[i] = rsqrt(rows[i].squares / Value(length(args)) + Value(kEpsilon));
  }
  Epilogue::run(args, vector, shifts, factors);
}

#elif defined(SUMMARY_SOFTMAX)

/// `rest` sums `exp(x - peak)` but for the peak's own 1, which would round away the terms far below it.
struct alignas(2 * sizeof(Value)) Summary {
  Value peak, rest;
};
INLINE Summary of_nothing() { return {-infinity(), 0}; }
INLINE Summary of_element(Value x, Index) { return {x, 0}; }
INLINE Summary merge(Summary a, Summary b) {
  const bool swaps = b.peak > a.peak;
  const Summary high{swaps ? b.peak : a.peak, swaps ? b.rest : a.rest};
  const Summary low{swaps ? a.peak : b.peak, swaps ? a.rest : b.rest};
  const Value weight = low.peak == -infinity() ? Value(0) : op::exp(low.peak - high.peak);
  return {high.peak, high.rest + (1 + low.rest) * weight};
}

template <class Epilogue>
INLINE void finish_rows(const Args& args, Index vector, const Summary* rows) {
  Value shifts[Epilogue::kWidth], factors[Epilogue::kWidth];
  UNROLL for (int i = 0; i < Epilogue::kWidth; ++i) {
    // An infinite peak spoils the whole row.
    const Value rest = rows[i].rest + (rows[i].peak - rows[i].peak);
    shifts[i] = rows[i].peak;
    factors[i] = kLog ? log1p(rest) : 1 / (1 + rest);
  }
  Epilogue::run(args, vector, shifts, factors);
}

#endif

static_assert(sizeof(Summary) <= kSummaryBytes);

/// Merges in pairs, which keeps sums accurate and chains short.
template <int kCount, int kStride = 1>
INLINE Summary merge_all(const Summary* summaries) {
  if constexpr (kCount == 1) {
    return *summaries;
  } else {
    return merge(merge_all<kCount / 2, kStride>(summaries),
                 merge_all<kCount - kCount / 2, kStride>(summaries + kCount / 2 * kStride));
  }
}

/// Merges the lanes that are multiples of kStep apart, within each aligned kSpan lanes. The whole warp calls it.
template <int kStep, int kSpan>
INLINE Summary merge_lanes(Summary summary) {
  struct Words {
    u32 words[sizeof(Summary) / 4];
  };
  UNROLL for (int distance = kStep; distance < kSpan; distance *= 2) {
    Words other = bit_cast<Words>(summary);
    UNROLL for (u32& word : other.words) word = shuffle_xor(word, distance);
    summary = merge(summary, bit_cast<Summary>(other));
  }
  return summary;
}
