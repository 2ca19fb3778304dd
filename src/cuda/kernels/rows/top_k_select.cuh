// Keeps the best k of each chunk of a row's candidates, by finding the k-th key a byte at a time.
// Given: what top_k.cuh needs, kThreads, kRun, survivors(args), kept_values(args), kept_positions(args).
#include "block_scan.cuh"
#include "top_k.cuh"

constexpr int kChunk = kThreads * kRun;
static_assert(kChunk < (1 << 16));

/// The greatest digit that `wanted` of the counted keys reach, or -1 where there are no more than that in all. It takes
/// those with a greater digit from `wanted`. Each warp works it out for itself, a lane taking 8 digits from the top.
INLINE int find_digit(const u32* counts, u32& wanted) {
  const int lane = threadIdx.x % 32;
  const auto mine = load<8>(counts + 248 - 8 * lane);
  u32 own = 0;
  UNROLL for (int i = 0; i < 8; ++i) own += mine[i];
  u32 reaching = own;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const u32 other = __shfl_up_sync(kAllLanes, reaching, distance);
    if (lane >= distance) reaching += other;
  }
  if (__shfl_sync(kAllLanes, reaching, 31) <= wanted) return -1;
  const int holder = __ffs(__ballot_sync(kAllLanes, reaching >= wanted)) - 1;
  u32 above = reaching - own;
  int digit = 7;
  UNROLL for (int i = 7; i > 0; --i) {
    if (digit == i && above + mine[i] < wanted) above += mine[i], --digit;
  }
  wanted -= __shfl_sync(kAllLanes, above, holder);
  return 248 - 8 * holder + __shfl_sync(kAllLanes, digit, holder);
}

extern "C" __global__ void __launch_bounds__(kThreads) top_k_select(const __grid_constant__ Args args) {
  __shared__ u16 kept[kChunk];
  __shared__ __align__(16) u32 counts[sizeof(Key) * 256];
  const Index chunks = (candidates(args) + kChunk - 1) / kChunk;
  const Index row = blockIdx.x / chunks, chunk = blockIdx.x % chunks;
  const Index first = chunk * kChunk + threadIdx.x * kRun;
  const u32 wanted = least<Index>(k(args), candidates(args) - chunk * kChunk);
  for (int i = threadIdx.x; i < sizeof(Key) * 256; i += kThreads) counts[i] = 0;
  __syncthreads();
  wait_for_earlier_kernels();

  // Missing candidates have the least key and the last positions, so they are never needed.
  Value values[kRun];
  Key keys[kRun];
  UNROLL for (int i = 0; i < kRun; i += Operand::kWidth) {
    const bool exists = first + i < candidates(args);
    if (exists) Operand::read(args, row, (first + i) / Operand::kWidth, values + i);
    UNROLL for (int j = i; j < i + Operand::kWidth; ++j) keys[j] = exists ? key_of(values[j]) : 0;
  }

  // A threshold that `wanted` keys reach and no more than that exceed. Those that equal it are not counted, so that a
  // row of mostly zeros ends the search early.
  Key threshold = 0, known_bits = 0;
  u32 still_wanted = wanted;
  ROLLED for (int byte = sizeof(Key) - 1; byte >= 0; --byte) {
    UNROLL for (const Key key : keys) {
      if ((key & known_bits) == threshold && key != threshold) atomicAdd(counts + 256 * byte + u8(key >> 8 * byte), 1);
    }
    __syncthreads();
    const int digit = find_digit(counts + 256 * byte, still_wanted);
    if (digit < 0) break;
    threshold |= Key(digit) << 8 * byte;
    known_bits |= Key(255) << 8 * byte;
  }

  u32 tally = 0, total;
  UNROLL for (const Key key : keys) tally += (key == threshold ? 1 : 0) + (key > threshold ? 1 << 16 : 0);
  tally = scan_block<kThreads>(tally, 0u, [](u32 a, u32 b) { return a + b; }, total);
  const u32 ties_wanted = wanted - (total >> 16);
  u32 ties = tally & 0xFFFF;
  const Index start = row * survivors(args) + chunk * k(args);
  u32 place = (tally >> 16) + least(ties, ties_wanted);
  UNROLL for (int i = 0; i < kRun; ++i) {
    if (keys[i] > threshold || (keys[i] == threshold && ties++ < ties_wanted)) {
      store<1>(kept_values(args) + start + place, &values[i]);
      kept[place++] = threadIdx.x * kRun + i;
    }
  }
  // In the loop above, each load of a position would wait for the store before it.
  __syncthreads();
  for (u32 i = threadIdx.x; i < wanted; i += kThreads)
    kept_positions(args)[start + i] = position_of(args, row, chunk * kChunk + kept[i]);
}
