// Counts the true flags in each block's stretch of a mask.
// Given: what flags.cuh needs, block_counts(args).
#include "flags.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) count_flags(const __grid_constant__ Args args) {
  const Stretch stretch = stretch_of_block(args);
  wait_for_earlier_kernels();

  i64 own = 0, total;
  for (i64 first = stretch.first + threadIdx.x * kFlags; first < stretch.end; first += kTile) {
    own += __popc(flags_at(args, first, stretch.end));
  }
  sum_before(own, total);
  if (threadIdx.x == 0) block_counts(args)[blockIdx.x] = total;
}
