// Keeps the best k of each chunk of a row's candidates, by a binary search for the k-th key.
// Given: what top_k.cuh needs, kThreads, kRun, survivors(args), kept_values(args), kept_positions(args).
#include "block_scan.cuh"
#include "top_k.cuh"

constexpr int kChunk = kThreads * kRun;
static_assert(kChunk < (1 << 16));

INLINE u32 sum_over_warp(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  UNROLL for (int distance = 16; distance > 0; distance /= 2) value += shuffle_xor(value, distance);
  return value;
#endif
}

extern "C" __global__ void __launch_bounds__(kThreads) top_k_select(const __grid_constant__ Args args) {
  __shared__ u32 counts[2][32];
  const Index chunks = (candidates(args) + kChunk - 1) / kChunk;
  const Index row = blockIdx.x / chunks, chunk = blockIdx.x % chunks;
  const Index first = chunk * kChunk + threadIdx.x * kRun;
  const u32 wanted = least<Index>(k(args), candidates(args) - chunk * kChunk);
  const int lane = threadIdx.x % 32;
  wait_for_earlier_kernels();

  // Missing candidates have the least key and the last positions, so they are never needed.
  Value values[kRun];
  Key keys[kRun];
  UNROLL for (int i = 0; i < kRun; i += Operand::kWidth) {
    const bool exists = first + i < candidates(args);
    if (exists) Operand::read(args, row, (first + i) / Operand::kWidth, values + i);
    UNROLL for (int j = i; j < i + Operand::kWidth; ++j) keys[j] = exists ? key_of(values[j]) : 0;
  }

  int turn = 0;
  const auto sum_over_block = [&](u32 value) {
    value = sum_over_warp(value);
    turn ^= 1;
    if (lane == 0) counts[turn][threadIdx.x / 32] = value;
    __syncthreads();
    return sum_over_warp(lane < kThreads / 32 ? counts[turn][lane] : 0);
  };

  // A threshold that `wanted` keys reach and no more than that exceed.
  Key threshold = 0;
  for (int bit = 8 * sizeof(Key) - 1; bit >= 0; --bit) {
    const Key trial = threshold | Key(1) << bit;
    u32 tally = 0;
    UNROLL for (const Key key : keys) tally += (key >= trial ? 1 : 0) + (key > trial ? 1 << 16 : 0);
    tally = sum_over_block(tally);
    const u32 reaching = tally & 0xFFFF, above = tally >> 16;
    if (reaching < wanted) continue;
    threshold = trial;
    if (above <= wanted) break;
  }

  u32 tally = 0, total;
  UNROLL for (const Key key : keys) tally += (key == threshold ? 1 : 0) + (key > threshold ? 1 << 16 : 0);
  tally = scan_block<kThreads>(tally, 0u, [](u32 a, u32 b) { return a + b; }, total);
  const u32 ties_wanted = wanted - (total >> 16);
  u32 ties = tally & 0xFFFF;
  Index place = row * survivors(args) + chunk * k(args) + (tally >> 16) + least(ties, ties_wanted);
  UNROLL for (int i = 0; i < kRun; ++i) {
    if (keys[i] > threshold || (keys[i] == threshold && ties++ < ties_wanted)) {
      store<1>(kept_values(args) + place, &values[i]);
      kept_positions(args)[place++] = position_of(args, row, first + i);
    }
  }
}
