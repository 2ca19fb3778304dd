// Joins the sums that an attention kernel left for each share of the keys. A team of kSplit threads, one for each
// share, finishes two columns. A share's row is its sums, its peak and its total. Given: kThreads, kSplit, kValueSize,
// batches(args), queries(args), partial_sums(args), Epilogue(batch, query, vector), and what this needs:
#include "normalizer.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) attention_merge(const __grid_constant__ Args args) {
  const Index rows = batches(args) * queries(args);
  const Index team = Index(blockIdx.x) * (kThreads / kSplit) + threadIdx.x / kSplit;
  const Index row = team / (kValueSize / 2), pair = team % (kValueSize / 2);
  const f32* share =
      partial_sums(args) + (i64(least(row, rows - 1)) * kSplit + threadIdx.x % kSplit) * (kValueSize + 2);
  wait_for_earlier_kernels();

  const auto sums = load<2>(share + 2 * pair), statistics = load<2>(share + kValueSize);
  f32 peak = statistics[0];
  UNROLL for (int distance = kSplit / 2; distance > 0; distance /= 2) peak = fmaxf(peak, shuffle_xor(peak, distance));
  const f32 weight = statistics[0] == -infinity() ? 0 : exp2_approximate((statistics[0] - peak) * kLog2OfE);
  f32 totals[3] = {sums[0] * weight, sums[1] * weight, statistics[1] * weight};
  UNROLL for (int distance = kSplit / 2; distance > 0; distance /= 2) {
    UNROLL for (f32& total : totals) total += shuffle_xor(total, distance);
  }
  const Normalizer normalized(args, totals[2]);
  const f32 results[2] = {normalized(totals[0]), normalized(totals[1])};
  if (row < rows && threadIdx.x % kSplit == 0)
    Epilogue::run(args, row / queries(args), row % queries(args), pair, results);
}
