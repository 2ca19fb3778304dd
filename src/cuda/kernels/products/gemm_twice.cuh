// Two linear layers back to back on Hopper, with the hidden activations never leaving the registers. A block keeps its
// rows in shared memory, and takes the hidden channels 64 at a time: it computes them, applies their epilogue, and adds
// their share of the second product. The rows and the first weights are stored as panels of kPanel columns.
// Given: Element, kWarpgroups, kStages, kBlocksPerProcessor, kDepth, kPanel, kHidden, kTileN, kHiddenFault,
// expand(sums, a, b, adds), contract(sums, a, b), row_map, first_map, second_map, second_box(hidden), Hidden(batch,
// row, vector), and what patch.cuh needs.
#include "hopper.cuh"
#include "patch.cuh"

constexpr int kTileM = 64 * kWarpgroups;
constexpr int kTileHidden = 64;
constexpr int kSteps = kHidden / kTileHidden;
constexpr int kRowBytes = 2 * kPanel;
constexpr int kLeftBytes = kTileM * kDepth * 2;
constexpr int kFirstBytes = kTileHidden * kDepth * 2;
constexpr int kStageBytes = kFirstBytes + kTileN * kTileHidden * 2;

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups, kBlocksPerProcessor)
    gemm_twice(const __grid_constant__ Args args) {
  const u32 left_tile = aligned_shared_memory();
  const auto stage = [&](int step) { return left_tile + kLeftBytes + step % kStages * kStageBytes; };
  const Barrier left_full{left_tile + kLeftBytes + kStages * kStageBytes};
  const auto full = [&](int step) { return Barrier{left_full.address + 8 + step % kStages * 16}; };
  const auto empty = [&](int step) { return Barrier{full(step).address + 8}; };
  const int warp = warp_number();
  const Index tile_start = Index(block_number(args)) * kTileM, first_row = tile_start + 16 * warp;

  const auto load_step = [&](int step) {
    full(step).arrive_expecting(kStageBytes);
    UNROLL for (int k = 0; k < kDepth; k += kPanel) {
      load_box(stage(step) + k * 2 * kTileHidden, first_map(args), {k, step * kTileHidden, 0, 0, 0}, full(step));
    }
    load_box(stage(step) + kFirstBytes, second_map(args), second_box(args, step * kTileHidden), full(step));
  };

  if (threadIdx.x == 0) {
    left_full.init(1);
    UNROLL for (int step = 0; step < kStages; ++step) {
      full(step).init(1);
      empty(step).init(4 * kWarpgroups);
    }
    publish_barriers();
  }
  __syncthreads();
  if (warp == 0 && elect_one()) {
    ROLLED for (int step = 0; step < least(kSteps, kStages); ++step) load_step(step);
  }
  wait_for_earlier_kernels();
  if (warp == 0 && elect_one()) {
    left_full.arrive_expecting(kLeftBytes);
    UNROLL for (int k = 0; k < kDepth; k += kPanel) {
      load_box(left_tile + k * 2 * kTileM, row_map(args), {k, i32(tile_start), 0, 0, 0}, left_full);
    }
  }

  f32 hidden[kTileHidden / 2] = {};
  f32 sums[kTileN / 2] = {};
  u32 packed[kTileHidden / 4] = {};
  const u64 left = describe_matrix<kRowBytes>(left_tile + warp / 4 * 64 * kRowBytes);
  left_full.wait(0);
  ROLLED for (int step = 0; step < kSteps; ++step) {
    const u64 first = describe_matrix<kRowBytes>(stage(step));
    full(step).wait(step / kStages);
    pin(hidden);
    begin_products();
    UNROLL for (int k = 0; k < kDepth; k += 16) {
      const int panel = k / kPanel * kRowBytes, within = k % kPanel * 2;
      expand(hidden, advanced(left, panel * kTileM + within), advanced(first, panel * kTileHidden + within), k > 0);
    }
    commit_products();
    // The stage that was freed in the last round is refilled now, when the slower warpgroup has left it too.
    if (warp == 0 && step >= 2 && step - 2 + kStages < kSteps) {
      empty(step - 2).wait((step - 2) / kStages);
      if (elect_one()) load_step(step - 2 + kStages);
    }
    wait_for_products<0>();
    pin(hidden);
    pin(packed);
    if (step > 0 && threadIdx.x % 32 == 0) empty(step - 1).arrive();

    f32 values[kTileHidden / 2];
    UNROLL for (int i = 0; i < kTileHidden / 4; ++i) {
      const Index row = least(first_row + Index(threadIdx.x % 32 / 4) + i % 2 * 8, rows(args) - 1);
      values[2 * i] = hidden[2 * i];
      values[2 * i + 1] = hidden[2 * i + 1];
      Hidden::run(args, 0, row, step * (kTileHidden / 2) + i / 2 * 4 + threadIdx.x % 4, &values[2 * i]);
      packed[i] = pack<Element>(values[2 * i], values[2 * i + 1]);
    }
    check_range<kTileHidden / 2, kHiddenFault>(args, values);
    const u64 second = describe_matrix<2 * kTileHidden>(stage(step) + kFirstBytes);
    pin(packed);
    begin_products();
    UNROLL for (int k = 0; k < kTileHidden / 16; ++k) contract(sums, &packed[4 * k], advanced(second, k * 32));
    commit_products();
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
