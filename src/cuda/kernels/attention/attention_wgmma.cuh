// Flash attention on Hopper, for short runs. Each warpgroup takes 64 queries, and computes one tile's softmax while the
// tensor cores multiply the tile before it by V. No warp is set aside for the copies, so that blocks stay small.
// With several kRings, the warpgroups take the same queries and a share of the keys each, through rings of their own.
// Given: kWarpgroups, kRings, kStages, kBlocksPerProcessor, and what this needs:
#include "attention_tiles.cuh"

constexpr int kRingWarps = 4 * kWarpgroups / kRings;
constexpr int kStageBytes = kKeyBytes + kValueBytes;
constexpr int kRingBytes = kQueryBytes + kStages * kStageBytes;

/// Adds the other warpgroups' sums to the first's, through the shared memory that they have finished with.
INLINE void join_rings(int ring, OnlineSoftmax& softmax, f32 (&sums)[kValueColumns / 2]) {
  const auto place_in = [](int ring) {
    return static_cast<f32*>(__cvta_shared_to_generic(aligned_shared_memory() + ring * kRingBytes)) + threadIdx.x % 128;
  };
  if (ring > 0) {
    f32* mine = place_in(ring);
    sync_warpgroup(ring);
    UNROLL for (int i = 0; i < 4; ++i) mine[128 * i] = i < 2 ? softmax.peaks[i % 2] : softmax.totals[i % 2];
    UNROLL for (int i = 0; i < kValueSize / 2; ++i) mine[128 * (4 + i)] = sums[i];
  }
  __syncthreads();
  if (ring > 0) return;
  UNROLL for (int half = 0; half < 2; ++half) {
    f32 peak = softmax.peaks[half];
    UNROLL for (int from = 1; from < kRings; ++from) peak = fmaxf(peak, place_in(from)[128 * half]);
    const auto weight_of = [&](f32 x) {
      return x == -infinity() ? 0 : exp2_approximate((x - peak) * (score_unit() * kLog2OfE));
    };
    UNROLL for (int from = 1; from < kRings; ++from) {
      const f32* theirs = place_in(from);
      const f32 own = from == 1 ? weight_of(softmax.peaks[half]) : 1, other = weight_of(theirs[128 * half]);
      softmax.totals[half] = softmax.totals[half] * own + theirs[128 * (2 + half)] * other;
      UNROLL for (int i = 0; i < kValueSize / 2; ++i) {
        if (half_of(i) == half) sums[i] = sums[i] * own + theirs[128 * (4 + i)] * other;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups, kBlocksPerProcessor)
    attention_wgmma(const __grid_constant__ Args args) {
  const int ring = warp_number() / kRingWarps, warp = warp_number() % kRingWarps;
  const u32 query_tile = aligned_shared_memory() + ring * kRingBytes;
  const u32 barriers = aligned_shared_memory() + kRings * kRingBytes + ring * kStages * 24;
  const auto stage = [&](int step) { return query_tile + kQueryBytes + step % kStages * kStageBytes; };
  const auto keys_full = [&](int step) { return Barrier{barriers + step % kStages * 24}; };
  const auto values_full = [&](int step) { return Barrier{keys_full(step).address + 8}; };
  const auto empty = [&](int step) { return Barrier{keys_full(step).address + 16}; };
  const u32 query_tiles = (queries(args) + kTileQueries - 1) / kTileQueries;
  const Index tile_start = block_number(args) % query_tiles * kTileQueries, batch = block_number(args) / query_tiles;

  if (const int lane = threadIdx.x % 32; warp == 0 && lane < kStages) {
    keys_full(lane).init(1);
    values_full(lane).init(1);
    empty(lane).init(kRingWarps);
    publish_barriers();
  }
  if (threadIdx.x == 32) prefetch_maps(args);
  __syncthreads();
  wait_for_earlier_kernels();
  const KeyRange<kTileKeys, kRings> range(args, batch, tile_start + kTileQueries, ring);
  const auto load_step = [&](int step) {
    keys_full(step).arrive_expecting(kKeyBytes + (step == 0 ? kQueryBytes : 0));
    load_keys(args, stage(step), batch, range.first_key(step), keys_full(step));
    if (step == 0) load_queries(args, query_tile, batch, tile_start, keys_full(step));
    values_full(step).arrive_expecting(kValueBytes);
    load_values(args, stage(step) + kKeyBytes, batch, range.first_key(step), values_full(step));
  };
  if (warp == 0 && elect_one()) {
    ROLLED for (int step = 0; step < least(range.steps, kStages); ++step) load_step(step);
  }

  QueryGroup group(query_tile, batch, tile_start, warp);
  const auto start_scores = [&](int step) {
    group.scoring.fetch(args, range.first_key(step));
    keys_full(step).wait(step / kStages);
    group.start_scores(stage(step));
  };
  const auto start_sums = [&](int step) {
    values_full(step).wait(step / kStages);
    group.start_sums(stage(step) + kKeyBytes);
  };
  if (range.steps > 0) {
    start_scores(0);
    wait_for_products<0>();
    group.take_softmax(args, range.first_key(0));
    group.make_weights();
    ROLLED for (int step = 1; step < range.steps; ++step) {
      start_scores(step);
      start_sums(step - 1);
      // The stage that was freed in the last round is refilled now, when the slower warpgroup has left it too.
      if (warp == 0 && step >= 2 && step - 2 + kStages < range.steps) {
        empty(step - 2).wait((step - 2) / kStages);
        if (elect_one()) load_step(step - 2 + kStages);
      }
      wait_for_products<1>();
      group.take_softmax(args, range.first_key(step));
      group.wait_for_sums();
      if (threadIdx.x % 32 == 0) empty(step - 1).arrive();
      group.softmax.correct(group.sums);
      group.make_weights();
    }
    start_sums(range.steps - 1);
    group.wait_for_sums();
  }
  if (kRings > 1) join_rings(ring, group.softmax, group.sums);
  if (ring == 0) finish_rows(args, batch, group.scoring.first_query, 0, group.softmax, group.sums);
}
