// The tiles of Hopper's attention kernels in shared memory, and one warpgroup's work on them.
// A tile is stored as panels, each as wide as a swizzled row, and TMA pads heads with zeros up to whole panels.
// Tensor cores can transpose only 16-bit elements, so wide values come transposed, in the order of `pack_weights`.
// Given: kTileQueries, kTileKeys, kHeadPanels, kHeadRowBytes, kValueColumns, kValueRowBytes, score(scores, q, k, adds),
// weigh(sums, weights, v), query_map, key_map, value_map, query_box, key_box and value_box(batch, row, column),
// and what these need:
#pragma once

#include "hopper.cuh"
#include "online_softmax.cuh"
#include "operands.cuh"

constexpr int kQueryBytes = kTileQueries * kHeadPanels * kHeadRowBytes;
constexpr int kKeyBytes = kTileKeys * kHeadPanels * kHeadRowBytes;
constexpr int kValueBytes = kTileKeys * kValueColumns * sizeof(Element);
constexpr int kValuePanelBytes = (kIsWide ? kValueColumns : kTileKeys) * kValueRowBytes;
constexpr int kStepKeys = 2 * kRun;

INLINE void prefetch_maps(const Args& args) {
  prefetch_map(query_map(args));
  prefetch_map(key_map(args));
  prefetch_map(value_map(args));
}

INLINE void load_queries(const Args& args, u32 tile, Index batch, Index first_query, Barrier done) {
  UNROLL for (int panel = 0; panel < kHeadPanels; ++panel) {
    load_box(tile + panel * kTileQueries * kHeadRowBytes, query_map(args),
             query_box(args, batch, first_query, panel * kHeadRowBytes / sizeof(Element)), done);
  }
}
INLINE void load_keys(const Args& args, u32 tile, Index batch, Index first_key, Barrier done) {
  UNROLL for (int panel = 0; panel < kHeadPanels; ++panel) {
    load_box(tile + panel * kTileKeys * kHeadRowBytes, key_map(args),
             key_box(args, batch, first_key, panel * kHeadRowBytes / sizeof(Element)), done);
  }
}
INLINE void load_values(const Args& args, u32 tile, Index batch, Index first_key, Barrier done) {
  UNROLL for (int panel = 0; panel < kValueBytes / kValuePanelBytes; ++panel) {
    const int along = panel * kValueRowBytes / sizeof(Element);
    load_box(tile + panel * kValuePanelBytes, value_map(args),
             kIsWide ? value_box(args, batch, 0, first_key + along) : value_box(args, batch, first_key, along), done);
  }
}

/// A warpgroup's 64 queries.
struct QueryGroup {
  INLINE QueryGroup(u32 query_tile, Index batch, Index tile_start, int warp)
      : q(describe_matrix<kHeadRowBytes>(query_tile + warp / 4 * 64 * kHeadRowBytes)),
        scoring{batch, tile_start + 16 * warp} {}

  INLINE void start_scores(u32 key_tile) {
    const u64 k = describe_matrix<kHeadRowBytes>(key_tile);
    pin(scores);
    begin_products();
    UNROLL for (int d = 0; d < kHeadSize * sizeof(Element); d += 32) {
      const int panel = d / kHeadRowBytes * kHeadRowBytes, within = d % kHeadRowBytes;
      score(scores, advanced(q, panel * kTileQueries + within), advanced(k, panel * kTileKeys + within), d > 0);
    }
    commit_products();
  }

  INLINE void take_softmax(const Args& args, Index first_key) {
    pin(scores);
    scoring.adjust(args, first_key, scores);
    softmax.update(scores);
  }

  INLINE void make_weights() {
    UNROLL for (int j = 0; j < kTileKeys / kStepKeys; ++j) pack_weights(scores + j * kStepKeys / 2, weights + 4 * j);
    // Half a step turns the tensor cores' cut to tf32 into a rounding.
    UNROLL for (int i = 0; i < 4 * kTileKeys / kStepKeys; ++i) weights[i] += kIsWide ? 0x1000 : 0;
  }

  INLINE void start_sums(u32 value_tile) {
    const u64 v = describe_matrix<kValueRowBytes>(value_tile, 8 * kValueRowBytes, kIsWide ? 16 : kValuePanelBytes);
    pin(sums);
    pin(weights);
    begin_products();
    UNROLL for (int j = 0; j < kTileKeys / kStepKeys; ++j) {
      const int transposed = 32 * j / kValueRowBytes * kValuePanelBytes + 32 * j % kValueRowBytes;
      weigh(sums, &weights[4 * j], advanced(v, kIsWide ? transposed : j * kStepKeys * kValueRowBytes));
    }
    commit_products();
  }

  INLINE void wait_for_sums() {
    wait_for_products<0>();
    pin(sums);
    pin(weights);
  }

  u64 q;
  Scoring<kTileKeys> scoring;
  OnlineSoftmax softmax;
  f32 scores[kTileKeys / 2] = {};
  f32 sums[kValueColumns / 2] = {};
  u32 weights[4 * kTileKeys / kStepKeys];
};
