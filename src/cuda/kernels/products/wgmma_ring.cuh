// The shared memory of gemm_wgmma.cuh, its tiles, and the thread that feeds it through TMA.
// With kHalos above zero, a convolution's tile is a batch of its own: 8 pixels wide, and loaded with its halo once for
// each block of channels. Each of the kTaps steps that follow loads only weights, and reads the halo from another row.
// Given: kTileM, kTileN, kTileK, kWarpgroups, kStages, kSplit, kSharers, kPeers, kPersists, kTakesTurns, kSpatialAxes,
// kRightIsConstant, kHalos, kTaps, kHaloWidth, kHaloHeight, batches(args), steps(args), and the operands' places:
// left_map, right_map, left_box(batch, row, step), right_box(batch, column, step), left_tap(step), and with
// kCompensates low_map and low_box(batch, column, step).
#pragma once

#include "hopper.cuh"
#include "operands.cuh"
#include "patch.cuh"

constexpr int kConsumers = 128 * kWarpgroups;
constexpr int kTileWarps = kTakesTurns ? 4 : 4 * kWarpgroups;
constexpr int kSlabs = kTileM / (16 * kTileWarps);  ///< Of 64 rows, for each warpgroup.
constexpr int kPatchesAcross = kTileN / kPatchColumns;
constexpr int kPatches = kSlabs * kPatchesAcross;
constexpr int kRowBytes = sizeof(Element) * kTileK;
constexpr int kLeftBytes = kTileM * kRowBytes * (kHalos == 0);  ///< In a stage.
constexpr int kHaloBytes = kHaloHeight * kHaloWidth * kRowBytes * (kHalos > 0);
constexpr int kHaloPitch = (kHaloBytes + 1023) / 1024 * 1024;
constexpr int kLineBytes = kHaloWidth * kRowBytes;  ///< From one group of 8 left rows to the next.
constexpr int kRightBytes = kTileN * kRowBytes;
constexpr int kStageBytes = kLeftBytes + (kCompensates ? 2 : 1) * kRightBytes;
constexpr int kTileBlocks = kSplit * kSharers;
constexpr int kWarpPatchBytes = 32 * kPatchSums * 4;
/// Warp `w` finishes its patch `p` in block `(w kPatches + p) % kSplit`, which has room for every block's sums.
constexpr int kPatchesPerBlock = (4 * kWarpgroups * kPatches + kSplit - 1) / kSplit;
constexpr int kExchangeBytes = kSplit > 1   ? kPatchesPerBlock* kSplit* kWarpPatchBytes
                               : kPeers > 1 ? 8 * kTileM* kPeers
                                            : 0;

/// The stages are numbered on from one of the block's tiles to the next.
struct Ring {
  u32 memory;

  INLINE u32 stage(u32 step) const { return memory + step % kStages * kStageBytes; }
  INLINE u32 halo(u32 step) const {
    return memory + kStages * kStageBytes + step / kTaps % greatest(kHalos, 1) * kHaloPitch;
  }
  INLINE u32 exchange() const { return memory + kStages * kStageBytes + kHalos * kHaloPitch; }
  INLINE Barrier full(u32 step) const { return {exchange() + kExchangeBytes + step % kStages * 8}; }
  INLINE Barrier empty(u32 step) const { return {full(step).address + kStages * 8}; }
  INLINE Barrier turn(u32 number) const { return {exchange() + kExchangeBytes + 2 * kStages * 8 + number % 2 * 8}; }
  INLINE Barrier exchanged() const { return {turn(0).address + 16}; }

  /// Where the left operand's first row lies.
  INLINE u32 left(const Args& args, u32 step) const {
    if constexpr (kHalos == 0) return stage(step);
    const Coordinates tap = left_tap(args, step % kTaps);
    return halo(step) + tap.c1 * kLineBytes + tap.c0 * kRowBytes;
  }

  INLINE void release(u32 step) const {
    const int lane = threadIdx.x % 32;
    if (kSharers == 1 && lane == 0) empty(step).arrive();
    if (kSharers > 1 && lane < kSharers) empty(step).arrive_in_block(lane);
  }
};

/// The block's share of its `turn`-th tile.
struct Tile {
  INLINE Tile(const Args& args, u32 turn) {
    constexpr int kClusterRows = kSharers * kTileM;
    const u32 across = (columns(args) + kTileN - 1) / kTileN, down = (rows(args) + kClusterRows - 1) / kClusterRows;
    const u32 position = (blockIdx.x + turn * gridDim.x) / kTileBlocks, count = batches(args) * down * across;
    const u32 number = in_direction(args, position, count);
    exists = turn == 0 || (kPersists && position < count);
    is_first_of_its_columns = position < across;
    first_column = number % across * kTileN;
    first_row = number / across % down * kClusterRows + blockIdx.x % kSharers * kTileM;
    batch = number / across / down;
    rank = blockIdx.x % kSplit;
    first_step = steps(args) / kTaps * rank / kSplit * kTaps;
    step_count = steps(args) / kTaps * (rank + 1) / kSplit * kTaps - first_step;
  }

  bool exists, is_first_of_its_columns;
  Index batch, first_row, first_column;
  int rank, first_step, step_count;
};

INLINE void produce(const Args& args, const Ring& ring) {
  const int share = blockIdx.x % kSharers;
  const auto for_each_part = [&](const Tile& tile, int step, auto use) {
    const Index column = tile.first_column + share * (kTileN / kSharers);
    use(0, right_map(args), right_box(args, tile.batch, column, tile.first_step + step));
#ifdef COMPENSATES
    use(1, low_map(args), low_box(args, tile.batch, column, tile.first_step + step));
#endif
  };
  const auto load_right = [&](u32 number, const Tile& tile, int step) {
    ring.full(number).arrive_expecting(kStageBytes + (number % kTaps == 0 ? kHaloBytes : 0));
    for_each_part(tile, step, [&](int part, const TensorMap& map, Coordinates at) {
      const u32 place = ring.stage(number) + kLeftBytes + part * kRightBytes + share * (kRightBytes / kSharers);
      if (kSharers == 1) load_box(place, map, at, ring.full(number));
      if (kSharers > 1) multicast_box(place, map, at, ring.full(number));
    });
  };
  // Weights need not wait for the kernel before. Those that the ring cannot hold yet go as far as the L2 cache.
  Tile tile(args, 0);
  const int early = kRightIsConstant ? least(tile.step_count, kStages) : 0;
  ROLLED for (int step = 0; step < early; ++step) load_right(step, tile, step);
  if (kRightIsConstant && tile.is_first_of_its_columns) {
    ROLLED for (int step = early; step < tile.step_count; ++step) {
      for_each_part(tile, step, [](int, const TensorMap& map, Coordinates at) { prefetch_box(map, at); });
    }
  }
  // Nor need the divisions that place the first tile.
  const Coordinates first = left_box(args, tile.batch, tile.first_row, tile.first_step);
  asm volatile("" ::"r"(first.c0), "r"(first.c1), "r"(first.c2), "r"(first.c3), "r"(first.c4));
  wait_for_earlier_kernels();

  ROLLED for (u32 turn = 0, number = 0; tile.exists; tile = Tile(args, ++turn)) {
    ROLLED for (int step = 0; step < tile.step_count; ++step, ++number) {
      if (number >= kStages) ring.empty(number).wait(number / kStages - 1);
      if (number >= early) load_right(number, tile, step);
      const Coordinates at = left_box(args, tile.batch, tile.first_row, tile.first_step + step);
      if constexpr (kHalos > 0) {
        if (number % kTaps == 0) load_box(ring.halo(number), left_map(args), at, ring.full(number));
      } else if constexpr (kSpatialAxes > 0) {
        const Coordinates tap = left_tap(args, tile.first_step + step);
        load_pixels<kSpatialAxes>(ring.stage(number), left_map(args), at, tap, ring.full(number));
      } else {
        load_box(ring.stage(number), left_map(args), at, ring.full(number));
      }
    }
    if (!kPersists) break;
  }
  prefetch_later_weights(args);
}
