// Flash attention through mma.sync. Each warp takes 16 queries, and every row of Q, K and V may lie anywhere.
// Given: kWarps, kTileKeys, kStages, kHeadSize, Queries, Keys and Values(batch, row, chunk), and what these need:
#include "mma.cuh"
#include "online_softmax.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kTileQueries = 16 * kWarps;
constexpr int kStepKeys = 2 * kRun;
constexpr int kValueSteps = (kValueSize + 15) / 16;
constexpr int kHeadChunks = (kHeadSize + 15) / 16 * 16 / kRun;
constexpr int kValueChunks = kValueSteps * 16 / kRun;
/// 16 bytes of padding spread the rows of an 8×8 matrix over all banks.
constexpr int kHeadBytes = 16 * (kHeadChunks + 1);
constexpr int kValueBytes = 16 * (kValueChunks + 1);
constexpr int kStageBytes = kTileKeys * (kHeadBytes + kValueBytes);
/// Larger heads are read from shared memory for each tile of keys.
constexpr bool kKeepsQueries = kHeadChunks * (kCompensates ? 2 : 1) <= 32;

/// Rows and columns beyond the tensor become zeros.
template <class Operand, int kRows, int kSize, int kChunks>
INLINE void load_rows(const Args& args, u32 tile, Index batch, Index first_row, Index rows) {
  UNROLL for (int step = 0; step < (kRows * kChunks + kThreads - 1) / kThreads; ++step) {
    const int i = step * kThreads + threadIdx.x;
    if (kRows * kChunks % kThreads != 0 && i >= kRows * kChunks) break;
    const int row = i / kChunks, chunk = i % kChunks;
    const auto source = Operand::locate(args, batch, least(first_row + row, rows - 1), least(chunk, kSize / kRun - 1));
    copy_async(tile + (row * (kChunks + 1) + chunk) * 16, source.address,
               source.valid && first_row + row < rows && chunk < kSize / kRun);
  }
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

  const auto load_step = [&](int step) {
    const u32 stage = stages + step % kStages * kStageBytes;
    if (step < range.steps) {
      load_rows<Keys, kTileKeys, kHeadSize, kHeadChunks>(args, stage, batch, range.first_key(step), keys(args));
      load_rows<Values, kTileKeys, kValueSize, kValueChunks>(args, stage + kTileKeys * kHeadBytes, batch,
                                                             range.first_key(step), keys(args));
    }
    commit_copies();
  };
  load_rows<Queries, kTileQueries, kHeadSize, kHeadChunks>(args, query_tile, batch, tile_start, queries(args));
  ROLLED for (int step = 0; step < kStages; ++step) load_step(step);

  Fragment q[kHeadChunks / 2];
  const auto load_queries = [&](int d) {
    q[d].load(query_tile + (16 * warp + lane % 16) * kHeadBytes + d * 32 + lane / 16 * 16);
  };
  Sums<kValueSteps * 8> sums;
  OnlineSoftmax softmax;
  Scoring<kTileKeys> scoring{batch, tile_start + 16 * warp};
  ROLLED for (int step = 0; step < range.steps; ++step) {
    scoring.fetch(args, range.first_key(step));
    wait_for_copies<kStages - 1>();
    __syncthreads();
    if (kKeepsQueries && step == 0) {
      UNROLL for (int d = 0; d < kHeadChunks / 2; ++d) load_queries(d);
    }
    const u32 stage = stages + step % kStages * kStageBytes;
    Sums<kTileKeys / 2> scores;
    UNROLL for (int d = 0; d < kHeadChunks / 2; ++d) {
      if (!kKeepsQueries) load_queries(d);
      UNROLL for (int j = 0; j < kTileKeys / 16; ++j) {
        Fragment k;
        k.load(stage + (16 * j + lane / 16 * 8 + lane % 8) * kHeadBytes + d * 32 + lane / 8 % 2 * 16);
        UNROLL for (int half = 0; half < 2; ++half) scores.add(8 * j + 4 * half, q[d], k, half);
      }
    }
    scores.finish();
    scoring.adjust(args, range.first_key(step), scores.values);
    softmax.update(scores.values);
    softmax.correct(sums.values);
    if (kCompensates) softmax.correct(sums.crosses);

    add_weighted_values(sums, scores.values, stage + kTileKeys * kHeadBytes);
    // The rounding of a few weights does not average out, and multiplying what it left costs next to nothing.
    if constexpr (!kIsWide && kTileKeys == 16) {
      UNROLL for (f32& weight : scores.values) weight -= widen(narrow<Element>(weight));
      add_weighted_values(sums, scores.values, stage + kTileKeys * kHeadBytes);
    }
    if (step + kStages < range.steps) __syncthreads();
    load_step(step + kStages);
  }
  wait_for_copies<0>();
  sums.finish();
  finish_rows(args, batch, scoring.first_query, share, softmax, sums.values);
}
