// Two linear layers back to back through mma.sync, with the hidden activations never leaving the registers. A block
// keeps its rows in shared memory, and takes the hidden channels 32 at a time: each warp computes them for its rows,
// applies their epilogue, and adds their share of the second product.
// Given: kWarps, kPatchesDown, kStages, kDepth, kHidden, kTileN, kHiddenFault, Left(batch, row, k),
// First(batch, hidden, k), Second(batch, column, hidden), Hidden(batch, row, vector), and what these need:
#include "mma.cuh"
#include "patch.cuh"
#include "tile_copy.cuh"

constexpr int kThreads = 32 * kWarps;
constexpr int kTileM = 16 * kPatchesDown * kWarps;
constexpr int kTileHidden = 32;
constexpr int kSteps = kHidden / kTileHidden;
using DeepRows = Rows<kDepth / kRun>;
using HiddenRows = Rows<kTileHidden / kRun>;
constexpr int kFirstBytes = kTileHidden * DeepRows::kRowBytes;
constexpr int kStageBytes = kFirstBytes + kTileN * HiddenRows::kRowBytes;

/// 16 lines of weights, as two right operands.
template <class Layout>
INLINE Fragment load_weights(u32 tile, int patch, int k) {
  const int lane = threadIdx.x % 32;
  Fragment b;
  b.load(tile + 16 * patch * Layout::kRowBytes + Layout::at(lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
  return b;
}

/// The hidden channels of 16 rows after their epilogue, as left operands.
INLINE void activate(const Args& args, Index first_row, int step, f32 (&hidden)[kTileHidden / 2],
                     Fragment (&packed)[kTileHidden / 16]) {
  UNROLL for (int i = 0; i < kTileHidden / 4; ++i) {
    const Index row = least(first_row + Index(threadIdx.x % 32 / 4) + i % 2 * 8, rows(args) - 1);
    Hidden::run(args, 0, row, step * (kTileHidden / 2) + i / 2 * 4 + threadIdx.x % 4, &hidden[2 * i]);
    packed[i / 4].high[i % 4] = pack<Element>(hidden[2 * i], hidden[2 * i + 1]);
  }
  check_range<kTileHidden / 2, kHiddenFault>(args, hidden);
}

extern "C" __global__ void __launch_bounds__(kThreads) gemm_twice_mma(const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 memory[];
  const u32 left_tile = shared_address(memory);
  const auto stage = [&](u32 step) { return left_tile + kTileM * DeepRows::kRowBytes + step % kStages * kStageBytes; };
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16 * kPatchesDown;
  const Index tile_start = Index(block_number(args)) * kTileM, first_row = tile_start + warp_row;

  TileCopy<DeepRows, kTileHidden, kThreads, 4> first;
  TileCopy<HiddenRows, kTileN, kThreads, 4> second;
  const auto start = [&](int step) {
    first.start(stage(step),
                [&](int line, int chunk) { return First::locate(args, 0, step * kTileHidden + line, chunk); });
    second.start(stage(step) + kFirstBytes, [&](int line, int chunk) {
      return Second::locate(args, 0, column_in_place(line), step * HiddenRows::kChunks + chunk);
    });
  };
  const auto land = [&](int step) {
    first.land(stage(step));
    second.land(stage(step) + kFirstBytes);
  };

  UNROLL for (int step = 0; step < kStages - 1 && step < kSteps; ++step) start(step), land(step);
  wait_for_earlier_kernels();
  TileCopy<DeepRows, kTileM, kThreads, 0>().start(left_tile, [&](int row, int chunk) {
    return Left::locate(args, 0, least(tile_start + row, rows(args) - 1), chunk);
  });
  UNROLL for (int step = 0; step < kStages - 1; ++step) commit_copies();

  Sums<kTileN / 2> sums[kPatchesDown];
  ROLLED for (int step = 0; step < kSteps; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    const int ahead = step + kStages - 1;
    if (ahead < kSteps) start(ahead);
    commit_copies();

    Sums<kTileHidden / 2> hidden[kPatchesDown];
    UNROLL for (int k = 0; k < kDepth / 16; ++k) {
      Fragment a[kPatchesDown];
      UNROLL for (int i = 0; i < kPatchesDown; ++i) {
        a[i].load(left_tile + (warp_row + 16 * i) * DeepRows::kRowBytes + DeepRows::at(lane % 16, 2 * k + lane / 16));
      }
      UNROLL for (int j = 0; j < kTileHidden / 16; ++j) {
        const Fragment b = load_weights<DeepRows>(stage(step), j, k);
        UNROLL for (int i = 0; i < 2 * kPatchesDown; ++i) hidden[i / 2].add(8 * j + i % 2 * 4, a[i / 2], b, i % 2);
      }
    }
    Fragment packed[kPatchesDown][kTileHidden / 16];
    UNROLL for (int i = 0; i < kPatchesDown; ++i) activate(args, first_row + 16 * i, step, hidden[i].values, packed[i]);
    UNROLL for (int k = 0; k < kTileHidden / 16; ++k) {
      UNROLL for (int j = 0; j < kTileN / 16; ++j) {
        const Fragment b = load_weights<HiddenRows>(stage(step) + kFirstBytes, j, k);
        UNROLL for (int i = 0; i < 2 * kPatchesDown; ++i) sums[i / 2].add(8 * j + i % 2 * 4, packed[i / 2][k], b,
                                                                          i % 2);
      }
    }
    if (ahead < kSteps) land(ahead);
  }

  UNROLL for (int j = 0; j < kTileN / kPatchColumns; ++j) {
    UNROLL for (int i = 0; i < kPatchesDown; ++i) {
      Patch<> patch;
      patch.fetch(args, 0, first_row + 16 * i, j * kPatchColumns);
      patch.finish(args, 0, first_row + 16 * i, j * kPatchColumns, &sums[i].values[j * kPatchSums]);
    }
  }
}
