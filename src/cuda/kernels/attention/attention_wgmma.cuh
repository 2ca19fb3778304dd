// Flash attention on Hopper, for short runs. Each warpgroup takes 64 queries, and computes one tile's softmax while the
// tensor cores multiply the tile before it by V. No warp is set aside for the copies, so that blocks stay small.
// With several kRings, the warpgroups take the same queries and a share of the keys each, through rings of their own.
// Given: kWarpgroups, kRings, kStages, kBlocksPerProcessor, and what this needs:
#include "attention_tiles.cuh"

constexpr int kRingWarps = 4 * kWarpgroups / kRings;
constexpr int kStageBytes = kKeyBytes + kValueBytes;
constexpr int kRingBytes = kStages * kStageBytes;

INLINE u32 start_of_ring(int ring) { return aligned_shared_memory() + kQueryBytes + ring * kRingBytes; }

/// Adds the other warpgroups' sums to the first's, through the shared memory that they have finished with.
INLINE void join_rings(int ring, OnlineSoftmax& softmax, f32 (&sums)[kValueColumns / 2]) {
  const auto place_in = [](int ring) {
    return static_cast<f32*>(__cvta_shared_to_generic(start_of_ring(ring))) + threadIdx.x % 128;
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
  const u32 query_tile = aligned_shared_memory();
  const Barrier queries_full{start_of_ring(kRings)};
  const u32 barriers = queries_full.address + 8 + ring * kStages * 24;
  const auto stage = [&](int step) { return start_of_ring(ring) + step % kStages * kStageBytes; };
  const auto keys_full = [&](int step) { return Barrier{barriers + step % kStages * 24}; };
  const auto values_full = [&](int step) { return Barrier{keys_full(step).address + 8}; };
  // The end of a step frees its keys, and the values of the step before.
  const auto ended = [&](int step) { return Barrier{keys_full(step).address + 16}; };
  const u32 query_tiles = (queries(args) + kTileQueries - 1) / kTileQueries;
  const Index tile_start = block_number(args) % query_tiles * kTileQueries, batch = block_number(args) / query_tiles;

  if (const int lane = threadIdx.x % 32; warp == 0 && lane < kStages) {
    keys_full(lane).init(1);
    values_full(lane).init(1);
    ended(lane).init(kRingWarps);
    if (threadIdx.x == 0) queries_full.init(1);
    publish_barriers();
  }
  if (threadIdx.x == 32) prefetch_maps(args);
  __syncthreads();
  wait_for_earlier_kernels();
  const KeyRange<kTileKeys, kRings> range(args, batch, tile_start + kTileQueries, ring);
  const auto load_step = [&](int step, bool with_keys, bool with_values) {
    if (with_keys && step < range.steps) {
      keys_full(step).arrive_expecting(kKeyBytes);
      load_keys(args, stage(step), batch, range.first_key(step), keys_full(step));
    }
    if (with_values && step <= range.steps) {
      values_full(step - 1).arrive_expecting(kValueBytes);
      load_values(args, stage(step - 1) + kKeyBytes, batch, range.first_key(step - 1), values_full(step - 1));
    }
  };
  if (warp == 0 && elect_one()) {
    if (ring == 0) {
      queries_full.arrive_expecting(kQueryBytes);
      load_queries(args, query_tile, batch, tile_start, queries_full);
    }
    ROLLED for (int step = 0; step <= kStages; ++step) load_step(step, step < kStages, step > 0);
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
  queries_full.wait(0);
  if (range.steps > 0) {
    start_scores(0);
    wait_for_products<0>();
    if (threadIdx.x % 32 == 0) ended(0).arrive();
    group.take_softmax(args, range.first_key(0));
    group.make_weights();
    ROLLED for (int step = 1; step < range.steps; ++step) {
      start_scores(step);
      start_sums(step - 1);
      // What the last step freed is refilled now, when the slower warpgroup has left it too.
      if (warp == 0 && step - 1 + kStages <= range.steps) {
        ended(step - 1).wait((step - 1) / kStages);
        if (elect_one()) load_step(step - 1 + kStages, true, step > 1);
      }
      wait_for_products<1>();
      group.take_softmax(args, range.first_key(step));
      group.wait_for_sums();
      if (threadIdx.x % 32 == 0) ended(step).arrive();
      group.softmax.correct(group.sums);
      group.make_weights();
    }
    start_sums(range.steps - 1);
    group.wait_for_sums();
  }
  if (kRings > 1) join_rings(ring, group.softmax, group.sums);
  if (ring == 0) finish_rows(args, batch, group.scoring.first_query, 0, group.softmax, group.sums);
}
