// Two products back to back on Hopper, as in an MLP or from one bottleneck to the next: the second takes the hidden
// activations from the registers. A warpgroup keeps its 64 rows in shared memory, and takes the hidden channels 64 at a
// time: it computes them, runs their epilogue, and adds their share of the second product.
// The rows and the first weights are stored as panels of kPanel columns. The first weights' rows are shuffled as in
// patch.cuh, and the second weights' columns to match. A ring with a stage for every step is filled only once.
// Given: Element, Sum, kWarpgroups, kStages, kBlocksPerProcessor, kDepth, kPanel, kHidden, kTileN, kHiddenFault,
// expand(sums, a, b, adds), contract(sums, a, b), row_map, first_map, second_map, Hidden(batch, row, vector), and what
// patch.cuh needs.
#include "hopper.cuh"
#include "patch.cuh"

constexpr int kTileHidden = 64;
constexpr int kSteps = kHidden / kTileHidden;
constexpr bool kKeepsWeights = kStages == kSteps;
constexpr int kRowBytes = sizeof(Element) * kPanel;
constexpr int kDepthBytes = sizeof(Element) * kDepth;
constexpr int kHiddenBytes = sizeof(Element) * kTileHidden;
constexpr int kLeftBytes = 64 * kDepthBytes;  ///< Of one warpgroup.
constexpr int kFirstBytes = kTileHidden * kDepthBytes;
constexpr int kStageBytes = kFirstBytes + kTileN * kHiddenBytes;

/// Steps are numbered on from one of the block's tiles to the next.
struct Layout {
  u32 memory;

  INLINE u32 left(int warpgroup) const { return memory + warpgroup * kLeftBytes; }
  INLINE u32 stage(u32 number) const { return left(kWarpgroups) + number % kStages * kStageBytes; }
  INLINE Barrier left_full(int warpgroup) const { return {stage(0) + kStages * kStageBytes + 8 * warpgroup}; }
  INLINE Barrier full(u32 number) const { return {left_full(kWarpgroups).address + number % kStages * 16}; }
  INLINE Barrier empty(u32 number) const { return {full(number).address + 8}; }

  INLINE void load_weights(const Args& args, u32 number) const {
    const int first_hidden = number % kSteps * kTileHidden;
    full(number).arrive_expecting(kStageBytes);
    UNROLL for (int panel = 0; panel < kDepth / kPanel; ++panel) {
      load_box(stage(number) + panel * kTileHidden * kRowBytes, first_map(args),
               {panel * kPanel, 0, 0, 0, first_hidden / kPatchColumns}, full(number));
    }
    load_box(stage(number) + kFirstBytes, second_map(args), {first_hidden, 0, 0, 0, 0}, full(number));
  }

  INLINE void load_rows(const Args& args, int warpgroup, Index first_row) const {
    left_full(warpgroup).arrive_expecting(kLeftBytes);
    UNROLL for (int panel = 0; panel < kDepth / kPanel; ++panel) {
      load_box(left(warpgroup) + panel * 64 * kRowBytes, row_map(args), {panel * kPanel, i32(first_row), 0, 0, 0},
               left_full(warpgroup));
    }
  }
};

/// The epilogue of a warp's hidden activations for one step. A thread has four vectors: two patches of two rows.
class HiddenTile {
 public:
  INLINE void fetch(const Args& args, Index first_row, int step) {
    UNROLL for (int i = 0; i < 4; ++i) {
      inputs_[i] = Hidden::fetch(args, 0, least(row_of(first_row, i), rows(args) - 1), vector_of(step, i));
    }
  }

  /// Leaves the results in `packed`, as the left operand of the second product.
  INLINE void finish(const Args& args, Index first_row, int step, const Sum* sums, u32* packed) const {
    constexpr int kWords = 2 * sizeof(Element);
    UNROLL for (int i = 0; i < 4; ++i) {
      Sum values[8];
      UNROLL for (int j = 0; j < 8; ++j) values[j] = sums[i / 2 * kPatchSums + j / 2 * 4 + i % 2 * 2 + j % 2];
      if (const Index row = row_of(first_row, i); row < rows(args)) {
        Hidden::finish(args, inputs_[i], 0, row, vector_of(step, i), values);
      }
      check(args, values);
      UNROLL for (int j = 0; j < kWords; ++j) packed[2 * (i / 2 * kWords + j) + i % 2] = word_of(values, j);
    }
  }

 private:
  static INLINE Index row_of(Index first_row, int i) { return first_row + threadIdx.x % 32 / 4 + i % 2 * 8; }
  static INLINE Index vector_of(int step, int i) { return 8 * step + i / 2 * 4 + threadIdx.x % 4; }
  static INLINE void check(const Args& args, const f32* values) { check_range<8, kHiddenFault>(args, values); }
  static INLINE void check(const Args& /*args*/, const i32* /*codes*/) {}
  static INLINE u32 word_of(const f32* values, int i) { return pack<Element>(values[2 * i], values[2 * i + 1]); }
  static INLINE u32 word_of(const i32* codes, int i) { return codes[i]; }

  Hidden::Inputs inputs_[4];
};

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups, kBlocksPerProcessor)
    gemm_twice(const __grid_constant__ Args args) {
  const Layout layout{aligned_shared_memory()};
  const int warp = warp_number(), warpgroup = warp / 4;
  const u32 tiles = (rows(args) + 64 * kWarpgroups - 1) / (64 * kWarpgroups);
  const u32 turns = (tiles - blockIdx.x + gridDim.x - 1) / gridDim.x;
  const auto first_row_of = [&](u32 turn) {
    return Index(in_direction(args, blockIdx.x + turn * gridDim.x, tiles)) * (64 * kWarpgroups) + 16 * warp;
  };

  if (threadIdx.x < kWarpgroups) layout.left_full(threadIdx.x).init(1);
  if (threadIdx.x < kStages) {
    layout.full(threadIdx.x).init(1);
    layout.empty(threadIdx.x).init(4 * kWarpgroups);
  }
  if (threadIdx.x == 32) prefetch_map(row_map(args));
  publish_barriers();
  __syncthreads();
  if (warp == 0 && elect_one()) {
    ROLLED for (int number = 0; number < kStages; ++number) layout.load_weights(args, number);
  }
  wait_for_earlier_kernels();
  if (warp % 4 == 0 && elect_one()) layout.load_rows(args, warpgroup, first_row_of(0));

  const u64 left = describe_matrix<kRowBytes>(layout.left(warpgroup));
  HiddenTile tile;
  tile.fetch(args, first_row_of(0), 0);
  ROLLED for (u32 turn = 0, number = 0; turn < turns; ++turn) {
    const Index first_row = first_row_of(turn), next_row = turn + 1 < turns ? first_row_of(turn + 1) : first_row;
    Sum hidden[kTileHidden / 2] = {};
    Sum sums[kTileN / 2] = {};
    u32 packed[kHiddenBytes / 8] = {};
    layout.left_full(warpgroup).wait(turn);
    ROLLED for (int step = 0; step < kSteps; ++step, ++number) {
      const u64 first = describe_matrix<kRowBytes>(layout.stage(number));
      layout.full(number).wait(kKeepsWeights ? 0 : number / kStages);
      pin(hidden);
      begin_products();
      UNROLL for (int k = 0; k < kDepthBytes; k += 32) {
        const int offset = k / kRowBytes * 64 * kRowBytes + k % kRowBytes;
        expand(hidden, advanced(left, offset), advanced(first, offset), k > 0);
      }
      commit_products();
      // The stage that was freed in the last round is refilled now, when the slower warpgroups have left it too.
      if (!kKeepsWeights && warp == 0 && number >= 2 && number - 2 + kStages < turns * kSteps) {
        layout.empty(number - 2).wait((number - 2) / kStages);
        if (elect_one()) layout.load_weights(args, number - 2 + kStages);
      }
      wait_for_products<0>();
      pin(hidden);
      pin(packed);
      if (!kKeepsWeights && number > 0 && threadIdx.x % 32 == 0) layout.empty(number - 1).arrive();
      const bool is_last = step == kSteps - 1;
      if (is_last && turn + 1 < turns) {
        sync_warpgroup(warpgroup);
        if (warp % 4 == 0 && elect_one()) layout.load_rows(args, warpgroup, next_row);
      }

      tile.finish(args, first_row, step, hidden, packed);
      const u64 second = describe_matrix<kHiddenBytes>(layout.stage(number) + kFirstBytes);
      pin(packed);
      begin_products();
      UNROLL for (int k = 0; k < kHiddenBytes; k += 32) contract(sums, &packed[k / 8], advanced(second, k));
      commit_products();
      tile.fetch(args, is_last ? next_row : first_row, is_last ? 0 : step + 1);
    }

    Patch<> patches[kTileN / kPatchColumns];
    wait_for_products<0>();
    pin(sums);
    pin(packed);
    patches[0].fetch(args, 0, first_row, 0);
    UNROLL for (int i = 0; i < kTileN / kPatchColumns; ++i) {
      if (i + 1 < kTileN / kPatchColumns) patches[i + 1].fetch(args, 0, first_row, (i + 1) * kPatchColumns);
      patches[i].finish(args, 0, first_row, i * kPatchColumns, &sums[i * kPatchSums]);
    }
  }
}
