// Writes the positions of a mask's true flags in order, then -1, and their count.
// Given: what flags.cuh needs, positions(args), count(args), and for several blocks SHARES_THE_WORK and the
// block_counts(args) that count_flags wrote.
#include "flags.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) compact(const __grid_constant__ Args args) {
  const Stretch stretch = stretch_of_block(args);
  wait_for_earlier_kernels();

  i64 written = 0, total = 0;
#ifdef SHARES_THE_WORK
  i64 of_earlier = 0, of_all = 0;
  for (u32 block = threadIdx.x; block < gridDim.x; block += kThreads) {
    const i64 found = block_counts(args)[block];
    of_earlier += block < blockIdx.x ? found : 0;
    of_all += found;
  }
  sum_before(of_earlier, written);
  sum_before(of_all, total);
#endif

  for (i64 tile = stretch.first; tile < stretch.end; tile += kTile) {
    const i64 first = tile + threadIdx.x * kFlags;
    u32 bits = flags_at(args, first, stretch.end), in_tile;
    i64 place = written + sum_before(u32(__popc(bits)), in_tile);
    for (; bits != 0; bits &= bits - 1) positions(args)[place++] = first + __ffs(bits) - 1;
    written += in_tile;
  }

#ifndef SHARES_THE_WORK
  total = written;
#endif
  // No block writes a position at `total` or beyond.
  for (i64 i = greatest(total, stretch.first) + threadIdx.x; i < stretch.end; i += kThreads) positions(args)[i] = -1;
  if (blockIdx.x == 0 && threadIdx.x == 0) *count(args) = total;
}
