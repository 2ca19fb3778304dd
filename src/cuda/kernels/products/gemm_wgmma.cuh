// A matrix product or an implicit convolution on Hopper. One warp feeds a ring of stages through TMA, and warpgroups
// multiply them. The kSplit blocks of a cluster share out the depth, and add their sums in a fixed order. Or its
// kSharers blocks take neighbouring rows, and each loads half of the right operand for both.
// Or its kPeers blocks have the same rows, and exchange what a norm needs to know of them.
// With kTakesTurns each warpgroup has a tile of its own, so that one multiplies while the other runs its epilogue.
// Given: kTileM, kTileN, kTileK, kWarpgroups, kStages, kSplit, kSharers, kPeers, kBlocksPerProcessor, kProducerWarps,
// kFetchedAhead, kPersists, kTakesTurns, kSpatialAxes, kRightIsConstant, batches(args), steps(args),
// multiply(sums, a, b, adds), what operands.cuh and patch.cuh need, and the operands' places: left_map, right_map,
// left_box(batch, row, step), right_box(batch, column, step), left_tap(step), and with kCompensates low_map and
// low_box(batch, column, step).
#include "hopper.cuh"
#include "mma.cuh"
#include "patch.cuh"
#ifdef NORMALIZES
#include "row_norm.cuh"
#endif
#ifdef NORMALIZES_LEFT
#include "left_norm.cuh"
#endif

constexpr int kConsumers = 128 * kWarpgroups;
constexpr int kTileWarps = kTakesTurns ? 4 : 4 * kWarpgroups;
constexpr int kSlabs = kTileM / (16 * kTileWarps);  ///< Of 64 rows, for each warpgroup.
constexpr int kPatchesAcross = kTileN / kPatchColumns;
constexpr int kPatches = kSlabs * kPatchesAcross;
constexpr int kRowBytes = sizeof(Element) * kTileK;
constexpr int kLeftBytes = kTileM * kRowBytes;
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
  INLINE u32 exchange() const { return memory + kStages * kStageBytes; }
  INLINE Barrier full(u32 step) const { return {exchange() + kExchangeBytes + step % kStages * 8}; }
  INLINE Barrier empty(u32 step) const { return {full(step).address + kStages * 8}; }
  INLINE Barrier turn(u32 number) const { return {exchange() + kExchangeBytes + 2 * kStages * 8 + number % 2 * 8}; }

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
    first_step = steps(args) * rank / kSplit;
    step_count = steps(args) * (rank + 1) / kSplit - first_step;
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
    ring.full(number).arrive_expecting(kStageBytes);
    for_each_part(tile, step, [&](int part, const TensorMap& map, Coordinates at) {
      const u32 place = ring.stage(number) + kLeftBytes + part * kRightBytes + share * (kRightBytes / kSharers);
      if (kSharers == 1) load_box(place, map, at, ring.full(number));
      if (kSharers > 1) multicast_box(place, map, at, ring.full(number));
    });
  };
  // Weights need not wait for the kernel before. Those that the ring cannot hold yet go as far as the L2 cache.
  const Tile first(args, 0);
  const int early = kRightIsConstant ? least(first.step_count, kStages) : 0;
  ROLLED for (int step = 0; step < early; ++step) load_right(step, first, step);
  if (kRightIsConstant && first.is_first_of_its_columns) {
    ROLLED for (int step = early; step < first.step_count; ++step) {
      for_each_part(first, step, [](int, const TensorMap& map, Coordinates at) { prefetch_box(map, at); });
    }
  }
  wait_for_earlier_kernels();

  ROLLED for (u32 turn = 0, number = 0;; ++turn) {
    const Tile tile(args, turn);
    if (!tile.exists) break;
    ROLLED for (int step = 0; step < tile.step_count; ++step, ++number) {
      if (number >= kStages) ring.empty(number).wait(number / kStages - 1);
      if (number >= early) load_right(number, tile, step);
      const Coordinates at = left_box(args, tile.batch, tile.first_row, tile.first_step + step);
      if constexpr (kSpatialAxes > 0) {
        const Coordinates tap = left_tap(args, tile.first_step + step);
        load_pixels<kSpatialAxes>(ring.stage(number), left_map(args), at, tap, ring.full(number));
      } else {
        load_box(ring.stage(number), left_map(args), at, ring.full(number));
      }
    }
    if (!kPersists) break;
  }
}

using TileSums = Sum[kSlabs][kTileN / 2];

#ifdef COMPENSATES
/// The left operand passes through registers, to be split. See operands.cuh.
template <class Watch>
INLINE void multiply_stages(const Ring& ring, u32 first_number, int count, int warp, u32 /*turn*/, TileSums& sums,
                            Watch /*watch*/) {
  constexpr int kInstructions = kRowBytes / 32;
  const int lane = threadIdx.x % 32;
  f32 large[kTileN / 2] = {}, crosses[kTileN / 2] = {};
  ROLLED for (u32 number = first_number; number < first_number + count; ++number) {
    const u64 high = describe_matrix<kRowBytes>(ring.stage(number) + kLeftBytes), low = advanced(high, kRightBytes);
    ring.full(number).wait(number / kStages);
    Fragment left[kInstructions];
    UNROLL for (int k = 0; k < kInstructions; ++k) {
      left[k].load(ring.stage(number) +
                   swizzled<kRowBytes>((16 * warp + lane % 16) * kRowBytes + 32 * k + lane / 16 * 16));
      pin(left[k].high);
      pin(left[k].low);
    }
    pin(large);
    pin(crosses);
    begin_products();
    UNROLL for (int k = 0; k < kInstructions; ++k) multiply(large, left[k].high, advanced(high, 32 * k), k > 0);
    commit_products();
    UNROLL for (int k = 0; k < kInstructions; ++k) {
      multiply(crosses, left[k].low, advanced(high, 32 * k));
      multiply(crosses, left[k].high, advanced(low, 32 * k));
    }
    commit_products();
    wait_for_products<1>();
    pin(large);
    UNROLL for (int i = 0; i < kTileN / 2; ++i) sums[0][i] += large[i];
    wait_for_products<0>();
    pin(crosses);
    UNROLL for (Fragment& fragment : left) {
      pin(fragment.high);
      pin(fragment.low);
    }
    ring.release(number);
  }
  UNROLL for (int i = 0; i < kTileN / 2; ++i) sums[0][i] = with_crosses(sums[0][i], crosses[i]);
}
#else
/// `watch(stage)` may read each stage while it is multiplied.
template <class Watch>
INLINE void multiply_stages(const Ring& ring, u32 first_number, int count, int warp, u32 turn, TileSums& sums,
                            Watch watch) {
  if (kTakesTurns && turn > 0) ring.turn(turn).wait((turn - 1) / 2);
  ROLLED for (int step = 0; step < count; ++step) {
    const u32 number = first_number + step;
    const u64 left = describe_matrix<kRowBytes>(ring.stage(number) + warp / 4 * kSlabs * 64 * kRowBytes);
    const u64 right = describe_matrix<kRowBytes>(ring.stage(number) + kLeftBytes);
    ring.full(number).wait(number / kStages);
    UNROLL for (auto& slab : sums) pin(slab);
    begin_products();
    UNROLL for (int k = 0; k < kRowBytes; k += 32) {
      UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
        multiply(sums[slab], advanced(left, slab * 64 * kRowBytes + k), advanced(right, k), true);
      }
    }
    commit_products();
    watch(ring.stage(number));
    wait_for_products<1>();
    if (step > 0) ring.release(number - 1);
  }
  if (kTakesTurns && threadIdx.x % 32 == 0) ring.turn(turn + 1).arrive();
  wait_for_products<0>();
  if (kPersists && count > 0) ring.release(first_number + count - 1);
  UNROLL for (auto& slab : sums) pin(slab);
}
#endif

#ifdef NORMALIZES
/// Every block gets every block's moments, and merges them in the same order.
INLINE void merge_with_peers(const Ring& ring, int warp, Moments (&moments)[kSlabs]) {
  const int lane = threadIdx.x % 32;
  const auto place = [&](int from, int slab) {
    return ring.exchange() + (((from * kTileWarps + warp) * kSlabs + slab) * 8 + lane / 4) * sizeof(Moments);
  };
  cluster_wait();
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    const auto values = bit_cast<Vector<f32, 4>>(moments[slab]);
    for (int peer = lane % 4; peer < kPeers; peer += 4)
      store_in_block(peer, place(blockIdx.x % kPeers, slab), values.lanes);
  }
  __syncwarp();
  cluster_arrive();
  cluster_wait();
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    Moments parts[kPeers];
    UNROLL for (int from = 0; from < kPeers; ++from) parts[from] = bit_cast<Moments>(load_shared(place(from, slab)));
    moments[slab] = merged(parts);
  }
}
#endif

/// `warp` counts among those of the tile.
INLINE void consume(const Args& args, const Ring& ring, const Tile& tile, u32 turn, int warp) {
  const int first_slab = warp / 4 * kSlabs;
  const auto row_of = [&](int patch) { return tile.first_row + (first_slab + patch % kSlabs) * 64 + warp % 4 * 16; };
  const auto column_of = [&](int patch) { return tile.first_column + patch / kSlabs * kPatchColumns; };
  const auto owner_of = [&](int patch) { return (warp * kPatches + patch) % kSplit; };
  const auto exchanged = [&](int patch, int from, int quarter) {
    const int slot = (warp * kPatches + patch) / kSplit * kSplit + from;
    return ring.exchange() + slot * kWarpPatchBytes + (quarter * 32 + threadIdx.x % 32) * 16;
  };
  Patch<> patches[kPatches];
  const auto fetch = [&](int patch) {
    if (patch < kPatches && owner_of(patch) == tile.rank) {
      patches[patch].fetch(args, tile.batch, row_of(patch), column_of(patch));
    }
  };

  UNROLL for (int patch = 0; patch < kFetchedAhead; ++patch) fetch(patch);

  TileSums sums = {};
#ifdef NORMALIZES_LEFT
  LeftNorm norms[kSlabs];
  multiply_stages(ring, turn * tile.step_count, tile.step_count, warp, turn, sums, [&](u32 stage) {
    UNROLL for (int i = 0; i < kSlabs * kRowBytes / 32; ++i) {
      const int row = (first_slab + i % kSlabs) * 64 + warp % 4 * 16 + threadIdx.x % 16;
      Fragment rows;
      rows.load(stage + swizzled<kRowBytes>(row * kRowBytes + i / kSlabs * 32 + threadIdx.x % 32 / 16 * 16));
      norms[i % kSlabs].add(rows);
    }
  });
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) norms[slab].scale(sums[slab]);
#else
  multiply_stages(ring, turn * tile.step_count, tile.step_count, warp, turn, sums, [](u32 /*stage*/) {});
#endif
  const auto sums_of = [&](int patch) { return &sums[patch % kSlabs][patch / kSlabs * kPatchSums]; };

  if constexpr (kSplit > 1) {
    cluster_wait();
    UNROLL for (int patch = 0; patch < kPatches; ++patch) {
      UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
        store_in_block(owner_of(patch), exchanged(patch, tile.rank, quarter), sums_of(patch) + 4 * quarter);
      }
    }
    cluster_arrive();
    cluster_wait();
  }

  UNROLL for (int patch = 0; patch < kPatches; ++patch) {
    fetch(patch + kFetchedAhead);
    if (owner_of(patch) == tile.rank) {
      UNROLL for (int from = 0; from < (kSplit > 1 ? kSplit : 0); ++from) {
        UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
          const Vector<Sum, 4> part = load_shared<Sum>(exchanged(patch, from, quarter));
          Sum* total = sums_of(patch) + 4 * quarter;
          UNROLL for (int i = 0; i < 4; ++i) total[i] = from == 0 ? part.lanes[i] : total[i] + part.lanes[i];
        }
      }
#ifdef NORMALIZES_LEFT
      patches[patch].finish(args, tile.batch, row_of(patch), column_of(patch), sums_of(patch),
                            norms[patch % kSlabs].shifts);
#else
      patches[patch].finish(args, tile.batch, row_of(patch), column_of(patch), sums_of(patch));
#endif
    }
  }
#ifdef NORMALIZES
  Moments moments[kSlabs];
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) moments[slab] = moments_of(sums[slab]);
  if constexpr (kPeers > 1) merge_with_peers(ring, warp, moments);
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    normalize_rows(args, tile.batch, row_of(slab), tile.first_column, sums[slab], moments[slab]);
  }
#endif
}

/// No block may end while the other can still signal its barriers.
INLINE void leave_with_sharer() {
  if constexpr (kSharers > 1) {
    __syncwarp();
    cluster_arrive_relaxed();
    cluster_wait();
  }
}

extern "C" __global__ void CLUSTER __launch_bounds__(kConsumers + 32 * kProducerWarps, kBlocksPerProcessor)
    gemm_wgmma(const __grid_constant__ Args args) {
  const Ring ring{aligned_shared_memory()};
  const int warp = warp_number();
  if (threadIdx.x == kConsumers) {
    prefetch_map(right_map(args));
    prefetch_map(left_map(args));
  }
  if (kTakesTurns && threadIdx.x < 2) ring.turn(threadIdx.x).init(kTileWarps);
  if (threadIdx.x < kStages) {
    ring.full(threadIdx.x).init(1);
    ring.empty(threadIdx.x).init(kTileWarps * kSharers);
    publish_barriers();
  }
  __syncthreads();
  // No block may write to another before that one has started.
  if (kTileBlocks * kPeers > 1) cluster_arrive_relaxed();
  if (kSharers > 1) cluster_wait();

  if (warp < kConsumers / 32) {
    if constexpr (kProducerWarps > 1) take_registers<kWarpgroups>();
    wait_for_earlier_kernels();
    ROLLED for (u32 turn = kTakesTurns ? warp / 4 : 0;; turn += kTakesTurns ? 2 : 1) {
      const Tile tile(args, turn);
      if (tile.exists) consume(args, ring, tile, turn, warp % kTileWarps);
      if (!kPersists || !tile.exists) break;
    }
    leave_with_sharer();
    return;
  }
  if constexpr (kProducerWarps > 1) give_up_registers<kWarpgroups>();
  if (warp == kConsumers / 32 && elect_one()) produce(args, ring);
  if (kSplit * kPeers > 1) {
    __syncwarp();
    cluster_wait();
    cluster_arrive();
    cluster_wait();
  }
  leave_with_sharer();
}
