// Merges sorted runs, each the best of `span` candidates, in groups of kWays, and keeps the first k of each group.
// A thread finds its element's rank by a binary search in each other run. Of equal keys, the earlier run's is first.
// With FINISHES all of a row's runs are one group, however many they are.
// Given: what top_k.cuh needs, kThreads, kWays, rows(args), span(args), runs(args), run_keys(args),
// run_positions(args), and Epilogue(row, rank) or else kept_keys(args) and kept_positions(args).
#include "top_k.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) merge_runs(const __grid_constant__ Args args) {
  const Index pitch = least(k(args), span(args));
  const Index element = Index(blockIdx.x) * kThreads + threadIdx.x;
  const Index row = quotient(element, pitch * runs(args));
  const Index run = remainder_of(quotient(element, pitch), runs(args));
  const auto length_of = [&](Index other) {
    return other < runs(args) ? least(pitch, candidates(args) - other * span(args)) : 0;
  };
  Index rank = remainder_of(element, pitch);
  wait_for_earlier_kernels();
  if (row >= rows(args) || rank >= length_of(run)) return;

#ifdef FINISHES
  const Index begin = 0, end = runs(args);
#else
  const Index begin = run / kWays * kWays, end = begin + kWays;
#endif
  const Key key = run_keys(args)[element];
  const Key* keys = run_keys(args) + row * runs(args) * pitch;
  Index longest_step = 1;
  while (longest_step <= pitch / 2) longest_step *= 2;
  ROLLED for (Index first = begin; first < end && rank < k(args); first += kWays) {
    // The searches advance together, so that their loads overlap.
    Index before[kWays], lengths[kWays];
    UNROLL for (int way = 0; way < kWays; ++way) {
      before[way] = 0;
      lengths[way] = first + way == run ? 0 : length_of(first + way);
    }
    ROLLED for (Index step = longest_step; step > 0; step /= 2) {
      Key others[kWays];
      UNROLL for (int way = 0; way < kWays; ++way) {
        const Index last = before[way] + step - 1;
        others[way] = keys[last < lengths[way] ? (first + way) * pitch + last : 0];
      }
      UNROLL for (int way = 0; way < kWays; ++way) {
        const bool is_before = others[way] > key || (others[way] == key && first + way < run);
        if (is_before && before[way] + step <= lengths[way]) before[way] += step;
      }
    }
    UNROLL for (const Index count : before) rank += count;
  }
  if (rank >= k(args)) return;

  const i64 position = run_positions(args)[element];
#ifdef FINISHES
  Value value;
  Operand::read(args, row, position, &value);
  Epilogue::run(args, row, rank, &value, &position);
#else
  const Index groups = (runs(args) + kWays - 1) / kWays;
  const Index place = (row * groups + run / kWays) * least(k(args), span(args) * kWays) + rank;
  kept_keys(args)[place] = key;
  kept_positions(args)[place] = position;
#endif
}
