// A matrix product or an implicit convolution on Hopper. One warp feeds a ring of stages through TMA, and warpgroups
// multiply them. The kSplit blocks of a cluster share out the depth, and add their sums in a fixed order. Or its
// kSharers blocks take neighbouring rows, and each loads half of the right operand for both.
// Or its kPeers blocks have the same rows, and exchange what a norm needs to know of them.
// With kTakesTurns each warpgroup has a tile of its own, so that one multiplies while the other runs its epilogue.
// Given: kBlocksPerProcessor, kProducerWarps, kFetchedAhead, multiply(sums, a, b, adds), and what these need:
#include "mma.cuh"
#include "wgmma_ring.cuh"
#ifdef NORMALIZES
#include "row_norm.cuh"
#endif
#ifdef NORMALIZES_LEFT
#include "left_norm.cuh"
#endif

using TileSums = Sum[kSlabs][kTileN / 2];

#ifdef COMPENSATES
/// The left operand passes through registers, to be split. See operands.cuh.
template <class Watch>
INLINE void multiply_stages(const Args& args, const Ring& ring, u32 first_number, int count, int warp, u32 /*turn*/,
                            TileSums& sums, Watch /*watch*/) {
  constexpr int kInstructions = kRowBytes / 32;
  const int lane = threadIdx.x % 32;
  f32 large[kTileN / 2] = {}, crosses[kTileN / 2] = {};
  ROLLED for (u32 number = first_number; number < first_number + count; ++number) {
    const u64 high = describe_matrix<kRowBytes>(ring.stage(number) + kLeftBytes), low = advanced(high, kRightBytes);
    ring.full(number).wait(number / kStages);
    Fragment left[kInstructions];
    UNROLL for (int k = 0; k < kInstructions; ++k) {
      const u32 row = ring.left(args, number) + (2 * warp + lane / 8 % 2) * kLineBytes + lane % 8 * kRowBytes;
      left[k].load(swizzled<kRowBytes>(row + 32 * k + lane / 16 * 16));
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
INLINE void multiply_stages(const Args& args, const Ring& ring, u32 first_number, int count, int warp, u32 turn,
                            TileSums& sums, Watch watch) {
  if (kTakesTurns && turn > 0) ring.turn(turn).wait((turn - 1) / 2);
  ROLLED for (int step = 0; step < count; ++step) {
    const u32 number = first_number + step;
    // The swizzle follows the address, so a matrix may begin at any row.
    const u64 left =
        describe_matrix<kRowBytes>(ring.left(args, number) + warp / 4 * kSlabs * 8 * kLineBytes, kLineBytes);
    const u64 right = describe_matrix<kRowBytes>(ring.stage(number) + kLeftBytes);
    ring.full(number).wait(number / kStages);
    UNROLL for (auto& slab : sums) pin(slab);
    begin_products();
    UNROLL for (int k = 0; k < kRowBytes; k += 32) {
      UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
        multiply(sums[slab], advanced(left, slab * 8 * kLineBytes + k), advanced(right, k), true);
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
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    const auto values = bit_cast<Vector<f32, 4>>(moments[slab]);
    for (int peer = lane % 4; peer < kPeers; peer += 4)
      send_to_block(peer, place(blockIdx.x % kPeers, slab), values.lanes, ring.exchanged());
  }
  ring.exchanged().wait_for_cluster();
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
  multiply_stages(args, ring, turn * tile.step_count, tile.step_count, warp, turn, sums, [&](u32 stage) {
    UNROLL for (int i = 0; i < kSlabs * kRowBytes / 32; ++i) {
      const int row = (first_slab + i % kSlabs) * 64 + warp % 4 * 16 + threadIdx.x % 16;
      Fragment rows;
      rows.load(stage + swizzled<kRowBytes>(row * kRowBytes + i / kSlabs * 32 + threadIdx.x % 32 / 16 * 16));
      norms[i % kSlabs].add(rows);
    }
  });
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) norms[slab].scale(sums[slab]);
#else
  multiply_stages(args, ring, turn * tile.step_count, tile.step_count, warp, turn, sums, [](u32 /*stage*/) {});
#endif
  const auto sums_of = [&](int patch) { return &sums[patch % kSlabs][patch / kSlabs * kPatchSums]; };

  if constexpr (kSplit > 1) {
    UNROLL for (int patch = 0; patch < kPatches; ++patch) {
      UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
        send_to_block(owner_of(patch), exchanged(patch, tile.rank, quarter), sums_of(patch) + 4 * quarter,
                      ring.exchanged());
      }
    }
    ring.exchanged().wait_for_cluster();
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
  NormalizedRows<kTileN / 2> normalized[kSlabs];
  Moments moments[kSlabs];
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    normalized[slab].fetch(args, tile.batch, row_of(slab), tile.first_column);
    moments[slab] = moments_of(sums[slab]);
  }
  if constexpr (kPeers > 1) merge_with_peers(ring, warp, moments);
  UNROLL for (int slab = 0; slab < kSlabs; ++slab) {
    normalized[slab].finish(args, tile.batch, row_of(slab), tile.first_column, sums[slab], moments[slab]);
  }
#endif
}

/// What the other blocks of the cluster, and this one, send to this one.
INLINE int bytes_to_receive() {
  const int patches = (4 * kWarpgroups * kPatches - blockIdx.x % kSplit + kSplit - 1) / kSplit;
  return kSplit > 1 ? patches * kSplit * kWarpPatchBytes : kExchangeBytes;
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
  if (kExchangeBytes > 0 && threadIdx.x == 0) {
    ring.exchanged().init(1);
    ring.exchanged().arrive_expecting(bytes_to_receive());
  }
  if (threadIdx.x < kStages) {
    ring.full(threadIdx.x).init(1);
    ring.empty(threadIdx.x).init(kTileWarps * kSharers);
    publish_barriers();
  }
  __syncthreads();
  // No block may write to another before that one has started.
  if (kTileBlocks * kPeers > 1) cluster_arrive_relaxed();
  if (kSharers > 1 || (kExchangeBytes > 0 && warp < kConsumers / 32)) cluster_wait();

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
  if (kExchangeBytes > 0) {
    __syncwarp();
    cluster_wait();
  }
  leave_with_sharer();
}
