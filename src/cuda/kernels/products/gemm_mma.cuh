// A matrix product or an implicit convolution through mma.sync, for sm_80 and later. Its operands lie anywhere:
// one whose runs of 16 bytes are aligned in memory is copied asynchronously, and any other is gathered through
// registers. Where one stage holds the whole depth, a block keeps its right operand for kTurns tiles of rows. Given:
// Element, kCompensates, kTileM, kTileN, kTileK, kWarpsDown, kWarpsAcross, kStages, kTurns, kRightIsConstant,
// kLeftFault, depth(args), Left(batch, row, k), Right(batch, column, k), and what patch.cuh needs.
#include "mma.cuh"
#include "patch.cuh"

constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross;
constexpr int kPatchesDown = kTileM / kWarpsDown / 16;
constexpr int kPatchesAcross = kTileN / kWarpsAcross / kPatchColumns;
constexpr int kChunks = kTileK / kRun;
/// One chunk of padding spreads the rows of an 8×8 matrix over all banks.
constexpr int kRowBytes = (kChunks + 1) * 16;
constexpr int kStageBytes = (kTileM + kTileN) * kRowBytes;

template <class Operand, int kLines, bool kShuffled, int kFault = -1>
INLINE void load_tile(const Args& args, u8* tile, Index batch, Index first_line, Index lines, Index first_k) {
  UNROLL for (int step = 0; step < (kLines * kChunks + kThreads - 1) / kThreads; ++step) {
    const int i = step * kThreads + threadIdx.x;
    if (kLines * kChunks % kThreads != 0 && i >= kLines * kChunks) break;
    // A gather gives each thread a line, so that k is a constant and neighbouring threads read neighbouring pixels.
    const int place = Operand::kIsContiguous ? i / kChunks : kLines == kThreads ? threadIdx.x : i % kLines;
    const int chunk = Operand::kIsContiguous ? i % kChunks : kLines == kThreads ? step : i / kLines;
    const Index line = least(first_line + (kShuffled ? column_in_place(place) : place), lines - 1);
    const Index k = first_k + chunk * kRun;
    u8* destination = tile + place * kRowBytes + chunk * 16;
    if constexpr (Operand::kIsContiguous) {
      const bool inside = k < depth(args);
      const auto source = Operand::locate(args, batch, line, inside ? k / kRun : 0);
      copy_async(shared_address(destination), source.address, inside && source.valid);
    } else {
      f32 values[kRun] = {};
      UNROLL for (int lane = 0; lane < kRun; ++lane) {
        if (k + lane < depth(args)) Operand::read(args, batch, line, k + lane, &values[lane]);
      }
      store<kRun>(reinterpret_cast<Element*>(destination), values);
      check_range<kRun, kFault>(args, values);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kStages == 1 ? (kIsWide ? 2 : 4) : 1)
    gemm_mma(const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 stages[];
  constexpr int kBlockRows = kTurns * kTileM;
  const Index tiles_across = (columns(args) + kTileN - 1) / kTileN,
              blocks_down = (rows(args) + kBlockRows - 1) / kBlockRows;
  const Index first_column = block_number(args) % tiles_across * kTileN;
  const Index batch = block_number(args) / tiles_across / blocks_down;
  Index first_row = block_number(args) / tiles_across % blocks_down * kBlockRows;
  const int steps = (depth(args) + kTileK - 1) / kTileK;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int warp_row = warp / kWarpsAcross * kPatchesDown * 16;
  const int warp_column = warp % kWarpsAcross * kPatchesAcross * kPatchColumns;

  const auto load_left = [&](int step) {
    u8* tile = stages + step % kStages * kStageBytes;
    if (step < steps)
      load_tile<Left, kTileM, false, kLeftFault>(args, tile, batch, first_row, rows(args), step * kTileK);
  };
  const auto load_right = [&](int step) {
    u8* tile = stages + step % kStages * kStageBytes + kTileM * kRowBytes;
    if (step < steps) load_tile<Right, kTileN, true>(args, tile, batch, first_column, columns(args), step * kTileK);
  };

  constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;
  if (!kRightIsConstant) wait_for_earlier_kernels();
  UNROLL for (int step = 0; step < kAhead; ++step) load_right(step);
  if (kRightIsConstant) wait_for_earlier_kernels();
  ROLLED for (int turn = 0; turn < kTurns && first_row < rows(args); ++turn, first_row += kTileM) {
    if (turn > 0) __syncthreads();
    UNROLL for (int step = 0; step < kAhead; ++step) {
      load_left(step);
      commit_copies();
    }

    Sums<kPatchesAcross * kPatchSums> sums[kPatchesDown];
    ROLLED for (int step = 0; step < steps; ++step) {
      wait_for_copies<kAhead - 1>();
      __syncthreads();
      if constexpr (kStages > 1) {
        load_left(step + kAhead);
        load_right(step + kAhead);
        commit_copies();
      }
      const u32 stage = shared_address(stages) + step % kStages * kStageBytes;
      const u32 left = stage + (warp_row + lane % 16) * kRowBytes + lane / 16 * 16;
      const u32 right = stage + (kTileM + warp_column + lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
      UNROLL for (int k = 0; k < kChunks / 2; ++k) {
        Fragment a[kPatchesDown], b;
        UNROLL for (int i = 0; i < kPatchesDown; ++i) a[i].load(left + i * 16 * kRowBytes + k * 32);
        UNROLL for (int j = 0; j < 2 * kPatchesAcross; ++j) {
          b.load(right + j * 16 * kRowBytes + k * 32);
          UNROLL for (int i = 0; i < kPatchesDown; ++i) {
            UNROLL for (int half = 0; half < 2; ++half) sums[i].add(8 * j + 4 * half, a[i], b, half);
          }
        }
      }
    }
    UNROLL for (auto& row : sums) row.finish();

    UNROLL for (int j = 0; j < kPatchesAcross; ++j) {
      const Index row = first_row + warp_row, column = first_column + warp_column + j * kPatchColumns;
      Patch<> patches[kPatchesDown];
      UNROLL for (int i = 0; i < kPatchesDown; ++i) patches[i].fetch(args, batch, row + 16 * i, column);
      UNROLL for (int i = 0; i < kPatchesDown; ++i) {
        patches[i].finish(args, batch, row + 16 * i, column, &sums[i].values[j * kPatchSums]);
      }
    }
  }
}
