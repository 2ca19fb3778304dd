// Flash attention through mma.sync. Each warp takes 16 queries, and every row of Q, K and V may lie anywhere.
// Given: kWarps, kTileKeys, kStages, kHeadSize, Queries, Keys and Values(batch, row, chunk), and what these need:
#include "mma.cuh"
#include "online_softmax.cuh"
#include "tile_copy.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kTileQueries = 16 * kWarps;
constexpr int kStepKeys = 2 * kRun;
constexpr int kValueSteps = (kValueSize + 15) / 16;
constexpr int kHeadChunks = (kHeadSize + 15) / 16 * 16 / kRun;
constexpr int kValueChunks = kValueSteps * 16 / kRun;
constexpr int kHeadBytes = PaddedRows<kHeadChunks>::kRowBytes;
constexpr int kValueBytes = PaddedRows<kValueChunks>::kRowBytes;
constexpr int kStageBytes = kTileKeys * (kHeadBytes + kValueBytes);
/// Larger heads are read from shared memory for each tile of keys.
constexpr bool kKeepsQueries = kHeadChunks * (kCompensates ? 2 : 1) <= 32;

/// Rows and columns beyond the tensor become zeros.
template <class Operand, int kSize, class Copy>
INLINE void start_rows(const Args& args, Copy& copy, u32 tile, Index batch, Index first_row, Index rows) {
  copy.start(tile, [&](int row, int chunk) {
    auto source = Operand::locate(args, batch, least(first_row + row, rows - 1), least(chunk, kSize / kRun - 1));
    source.valid = source.valid && first_row + row < rows && chunk < kSize / kRun;
    return source;
  });
}

/// 16 columns of kStepKeys rows, as two right operands.
INLINE Fragment load_values(u32 corner) {
  const int lane = threadIdx.x % 32;
  Fragment v;
  if constexpr (kIsWide) {
    UNROLL for (int i = 0; i < 4; ++i) {
      const u32 address = corner + (lane % 4 * 2 + i % 2) * kValueBytes + (i / 2 * 8 + lane / 4) * 4;
      v.high[i] = *static_cast<const u32*>(__cvta_shared_to_generic(address));
    }
  } else {
    load_matrices_transposed(v.high, corner + lane % 16 * kValueBytes + lane / 16 * 16);
  }
  v.prepare();
  return v;
}

INLINE void add_weighted_values(Sums<kValueSteps * 8>& sums, const f32 (&weights)[kTileKeys / 2], u32 values) {
  UNROLL for (int j = 0; j < kTileKeys / kStepKeys; ++j) {
    Fragment p;
    pack_weights(weights + j * kStepKeys / 2, p.high);
    p.prepare();
    UNROLL for (int d = 0; d < kValueSteps; ++d) {
      const Fragment v = load_values(values + j * kStepKeys * kValueBytes + d * 16 * sizeof(Element));
      UNROLL for (int half = 0; half < 2; ++half) sums.add(8 * d + 4 * half, p, v, half);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) attention_mma(const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 dynamic_shared[];
  const u32 query_tile = shared_address(dynamic_shared), stages = query_tile + kTileQueries * kHeadBytes;
  const Index query_tiles = (queries(args) + kTileQueries - 1) / kTileQueries;
  const int share = block_number(args) % kSplit;
  const Index tile_start = block_number(args) / kSplit % query_tiles * kTileQueries,
              batch = block_number(args) / kSplit / query_tiles;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  wait_for_earlier_kernels();
  const KeyRange<kTileKeys, kSplit> range(args, batch, tile_start + kTileQueries, share);

  // Without asynchronous copies, the next tile waits in registers while this one is used.
  constexpr int kMostHeld = kStages > 1 ? 4 : 0;
  TileCopy<PaddedRows<kHeadChunks>, kTileQueries, kThreads, 0> query_copy;
  TileCopy<PaddedRows<kHeadChunks>, kTileKeys, kThreads, kMostHeld> key_copy;
  TileCopy<PaddedRows<kValueChunks>, kTileKeys, kThreads, kMostHeld> value_copy;
  const auto keys_of = [&](u32 step) { return stages + step % kStages * kStageBytes; };
  const auto values_of = [&](u32 step) { return keys_of(step) + kTileKeys * kHeadBytes; };
  const auto start_step = [&](int step) {
    if (step < range.steps) {
      start_rows<Keys, kHeadSize>(args, key_copy, keys_of(step), batch, range.first_key(step), keys(args));
      start_rows<Values, kValueSize>(args, value_copy, values_of(step), batch, range.first_key(step), keys(args));
    }
    commit_copies();
  };
  const auto land_step = [&](int step) {
    if (step < range.steps) key_copy.land(keys_of(step)), value_copy.land(values_of(step));
  };
  start_rows<Queries, kHeadSize>(args, query_copy, query_tile, batch, tile_start, queries(args));
  start_step(0);
  land_step(0);

  Fragment q[kHeadChunks / 2];
  const auto load_queries = [&](int d) {
    q[d].load(query_tile + (16 * warp + lane % 16) * kHeadBytes + d * 32 + lane / 16 * 16);
  };
  Sums<kValueSteps * 8> sums;
  OnlineSoftmax softmax;
  Scoring<kTileKeys> scoring{batch, tile_start + 16 * warp};
  ROLLED for (int step = 0; step < range.steps; ++step) {
    scoring.fetch(args, range.first_key(step));
    // With two stages, this barrier also frees the other.
    wait_for_copies<0>();
    __syncthreads();
    if (kStages > 1) start_step(step + 1);
    if (kKeepsQueries && step == 0) {
      UNROLL for (int d = 0; d < kHeadChunks / 2; ++d) load_queries(d);
    }
    Sums<kTileKeys / 2> scores;
    UNROLL for (int d = 0; d < kHeadChunks / 2; ++d) {
      if (!kKeepsQueries) load_queries(d);
      UNROLL for (int j = 0; j < kTileKeys / 16; ++j) {
        Fragment k;
        k.load(keys_of(step) + (16 * j + lane / 16 * 8 + lane % 8) * kHeadBytes + d * 32 + lane / 8 % 2 * 16);
        UNROLL for (int half = 0; half < 2; ++half) scores.add(8 * j + 4 * half, q[d], k, half);
      }
    }
    scores.finish();
    scoring.adjust(args, range.first_key(step), scores.values);
    softmax.update(scores.values);
    softmax.correct(sums.values);
    if (kCompensates) softmax.correct(sums.crosses);

    add_weighted_values(sums, scores.values, values_of(step));
    // The rounding of a few weights does not average out, and multiplying what it left costs next to nothing.
    if constexpr (!kIsWide && kTileKeys == 16) {
      UNROLL for (int i = 0; i < kTileKeys / 2; ++i) scores.values[i] -= widen(narrow<Element>(scores.values[i]));
      add_weighted_values(sums, scores.values, values_of(step));
    }
    if (kStages == 1 && step + 1 < range.steps) {
      __syncthreads();
      start_step(step + 1);
    }
    land_step(step + 1);
  }
  wait_for_copies<0>();
  sums.finish();
  finish_rows(args, batch, scoring.first_query, share, softmax, sums.values);
}
