// A matrix product or an implicit convolution through mma.sync. Every thread both loads and multiplies, and reads its
// next fragments while the tensor cores have the last. kSlices sets of warps share out each stage's depth. kSplit
// blocks share out the steps, and their epilogue takes each share for a batch of its own. Where one stage holds the
// whole depth, a block keeps its right operand for kTurns tiles of rows.
// Given: kTileM, kTileN, kTileK, kWarpsDown, kWarpsAcross, kSlices, kSplit, kStages, kTurns, kBlocksPerProcessor,
// kPooled, kRightIsConstant, kLeftFault, depth(args), Left(batch, row, k), Right(batch, column, k), and what these
// need:
#include "mma.cuh"
#include "patch.cuh"

constexpr int kSliceThreads = 32 * kWarpsDown * kWarpsAcross;
constexpr int kThreads = kSliceThreads * kSlices;
constexpr int kPatchesDown = kTileM / kWarpsDown / 16;
constexpr int kPatchesAcross = kTileN / kWarpsAcross / kPatchColumns;
constexpr int kInstructions = kTileK / kRun / 2 / kSlices;  ///< Along the depth of a stage, for each warp.
constexpr int kAhead = kStages > 1 ? kStages - 1 : 1;

#include "mma_ring.cuh"
#ifdef NORMALIZES
#include "row_norm.cuh"
#endif
#ifdef NORMALIZES_LEFT
#include "left_norm.cuh"
#endif
#ifdef HALO
#include "mma_halo.cuh"
using LeftTiles = Halo;
INLINE Index first_k_of(int step) { return Halo::first_k(step); }
#else
using LeftTiles = Ring<Left, kTileM, false, kLeftFault>;
INLINE Index first_k_of(int step) { return Index(step) * kTileK; }
#endif
using RightTiles = Ring<Right, kTileN, true>;
using WarpSums = Sums<kPatchesAcross * kPatchSums>[kPatchesDown];

/// A warp's place in the tile, in patches of 16 lines and chunks of 16 bytes.
struct Warp {
  INLINE Warp() {
    const int number = threadIdx.x % kSliceThreads / 32;
    down = kWarpsDown > 1 ? number / kWarpsAcross * kPatchesDown : 0;
    across = number % kWarpsAcross * 2 * kPatchesAcross;
    slice = kSlices > 1 ? threadIdx.x / kSliceThreads : 0;
  }

  INLINE void load(Fragment (&a)[kPatchesDown], const LeftTiles& left, int step, int k) const {
    const int lane = threadIdx.x % 32, chunk = 2 * (slice * kInstructions + k) + lane / 16;
    UNROLL for (int i = 0; i < kPatchesDown; ++i) {
      // The halo tells a pair of patches apart, which the compiler sees only if the warp's own start is even.
      a[i].load(left.address(step, (kPatchesDown % 2 == 0 ? down & ~1 : down) + i, lane % 16, chunk));
    }
  }
  INLINE void load(Fragment& b, const RightTiles& right, int step, int k, int j) const {
    const int lane = threadIdx.x % 32, chunk = 2 * (slice * kInstructions + k) + lane / 8 % 2;
    b.load(right.address(step, across + j, lane / 16 * 8 + lane % 8, chunk));
  }

  int down, across, slice;
};

/// Leaves the total with the first slice, through the memory of the stages.
INLINE void add_slices(WarpSums& sums, u32 memory, int slice) {
  constexpr int kVectors = kPatchesAcross * kPatchSums / 4;
  const auto place = [&](int from, int patch, int vector) {
    const int number = ((from - 1) * kPatchesDown + patch) * kVectors + vector;
    return shared_pointer<Sum>(memory + (number * kSliceThreads + threadIdx.x % kSliceThreads) * 16);
  };
  __syncthreads();
  UNROLL for (int i = 0; i < kPatchesDown * kVectors; ++i) {
    if (slice > 0) store<4>(place(slice, i / kVectors, i % kVectors), &sums[i / kVectors].values[i % kVectors * 4]);
  }
  __syncthreads();
  if (slice > 0) return;
  UNROLL for (int from = 1; from < kSlices; ++from) {
    UNROLL for (int i = 0; i < kPatchesDown * kVectors; ++i) {
      const auto part = load<4>(place(from, i / kVectors, i % kVectors));
      UNROLL for (int j = 0; j < 4; ++j) sums[i / kVectors].values[i % kVectors * 4 + j] += part[j];
    }
  }
}

/// A warp's epilogue, for one column of patches at a time. Where it pools, two patches give the upper half of one.
class Results {
 public:
  INLINE Results(Index batch, Index first_row, Index first_column)
      : batch_(batch), row_(kPooled ? quotient(first_row, Index(4)) : first_row), column_(first_column) {}

  INLINE void fetch(const Args& args, int j) {
    UNROLL for (int i = 0; i < kCount; ++i) patches_[i].fetch(args, batch_, row_of(i), column_ + j * kPatchColumns);
  }

  template <class... Norm>
  INLINE void finish(const Args& args, int j, WarpSums& sums, const Norm*... norms) const {
    UNROLL for (int i = 0; i < kCount; ++i) {
      Sum* own = &sums[kPooled ? 2 * i : i].values[j * kPatchSums];
      UNROLL for (int n = 0; n < (kPooled ? kPatchSums : 0); ++n) {
        const Sum* next = &sums[2 * i + 1].values[j * kPatchSums];
        if (n % 4 < 2) own[n] = op::max(op::max(own[n], own[n + 2]), op::max(next[n], next[n + 2]));
      }
      patches_[i].finish(args, batch_, row_of(i), column_ + j * kPatchColumns, own, norms[i].shifts...);
    }
  }

  INLINE Index row_of(int i) const { return row_ + (kPooled ? 8 : 16) * i; }

 private:
  static constexpr int kCount = kPatchesDown / (kPooled ? 2 : 1);

  Index batch_, row_, column_;
  Patch<Epilogue, kPooled ? 1 : 2> patches_[kCount];
};

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    gemm_mma(const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 memory[];
  constexpr int kBlockRows = kTurns * kTileM;
  // Few sums leave registers in which the epilogue's inputs can wait.
  constexpr bool kFetchesAhead = kStages > 1 && kPatchesDown * kPatchesAcross <= 2;
  const u32 across = (columns(args) + kTileN - 1) / kTileN, down = (rows(args) + kBlockRows - 1) / kBlockRows;
  const u32 share = block_number(args) / across / down;
  const Index batch = share / kSplit, first_column = block_number(args) % across * kTileN;
  Index first_row = block_number(args) / across % down * kBlockRows;
  const int all_steps = (depth(args) + kTileK - 1) / kTileK;
  const int first_step = all_steps * (share % kSplit) / kSplit;
  const int steps = all_steps * (share % kSplit + 1) / kSplit - first_step;
  const Warp warp;

  LeftTiles left(shared_address(memory));
  RightTiles right(shared_address(memory) + LeftTiles::kBytes);
  const auto start_left = [&](int step) {
    if (step < steps) left.start(args, step, batch, first_row, rows(args), first_k_of(first_step + step));
  };
  const auto start_right = [&](int step) {
    if (step < steps) right.start(args, step, batch, first_column, columns(args), first_k_of(first_step + step));
  };

  if (!kRightIsConstant) wait_for_earlier_kernels();
  UNROLL for (int step = 0; step < kAhead; ++step) {
    start_right(step);
    if (step + 1 < kAhead && step < steps) right.land(step);
  }
  if (kRightIsConstant) wait_for_earlier_kernels();
  ROLLED for (int turn = 0; turn < kTurns && first_row < rows(args); ++turn, first_row += kTileM) {
    if (turn > 0) __syncthreads();
    UNROLL for (int step = 0; step < kAhead; ++step) {
      start_left(step);
      if (step < steps) left.land(step);
      commit_copies();
    }
    if (turn == 0 && kAhead <= steps) right.land(kAhead - 1);
    Results results(share, first_row + 16 * warp.down, first_column + 16 * warp.across);
    if (kFetchesAhead && warp.slice == 0) results.fetch(args, 0);
    wait_for_copies<kAhead - 1>();
    __syncthreads();

    WarpSums sums;
#ifdef NORMALIZES_LEFT
    LeftNorm norms[kPatchesDown];
#endif
    Fragment a[kPatchesDown], next_a[kPatchesDown], b, next_b;
    warp.load(next_a, left, 0, 0);
    warp.load(next_b, right, 0, 0, 0);
    ROLLED for (int step = 0; step < steps; ++step) {
      if constexpr (kStages > 1) {
        start_left(step + kAhead);
        start_right(step + kAhead);
        commit_copies();
      }
      UNROLL for (int k = 0; k < kInstructions; ++k) {
        UNROLL for (int i = 0; i < kPatchesDown; ++i) a[i] = next_a[i];
#ifdef NORMALIZES_LEFT
        UNROLL for (int i = 0; i < kPatchesDown; ++i) norms[i].add(a[i]);
#endif
        UNROLL for (int j = 0; j < 2 * kPatchesAcross; ++j) {
          b = next_b;
          if (j + 1 < 2 * kPatchesAcross) {
            warp.load(next_b, right, step, k, j + 1);
          } else if (k + 1 < kInstructions) {
            warp.load(next_a, left, step, k + 1);
            warp.load(next_b, right, step, k + 1, 0);
          } else if (kStages > 1) {
            // The stage has been read to its end, so this one barrier also frees it for the next step's copies.
            if (step + kAhead < steps) left.land(step + kAhead), right.land(step + kAhead);
            wait_for_copies<kAhead - 1>();
            __syncthreads();
            warp.load(next_a, left, step + 1, 0);
            warp.load(next_b, right, step + 1, 0, 0);
          }
          UNROLL for (int i = 0; i < kPatchesDown; ++i) {
            UNROLL for (int half = 0; half < 2; ++half) sums[i].add(8 * j + 4 * half, a[i], b, half);
          }
        }
      }
    }
    UNROLL for (int i = 0; i < kPatchesDown; ++i) sums[i].finish();
    if constexpr (kSlices > 1) {
      add_slices(sums, shared_address(memory), warp.slice);
      if (warp.slice > 0) return;
    }

    UNROLL for (int j = 0; j < kPatchesAcross; ++j) {
      if (j > 0 || !kFetchesAhead) results.fetch(args, j);
#ifdef NORMALIZES_LEFT
      UNROLL for (int i = 0; i < (j == 0 ? kPatchesDown : 0); ++i) norms[i].scale(sums[i].values);
      results.finish(args, j, sums, norms);
#else
      results.finish(args, j, sums);
#endif
    }
#ifdef NORMALIZES
    UNROLL for (int i = 0; i < kPatchesDown; ++i) {
      NormalizedRows<sizeof(sums[i].values) / sizeof(f32)> normalized;
      normalized.fetch(args, batch, results.row_of(i), 0);
      normalized.finish(args, batch, results.row_of(i), 0, sums[i].values, moments_of(sums[i].values));
    }
#endif
  }
}
