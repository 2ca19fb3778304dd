// The convolution of halo_tiles.cuh, with one thread that loads the tiles through TMA.
// Given: image_map, and what this needs:
#include "halo_tiles.cuh"

INLINE void produce(const Args& args, const Layout& layout) {
  load_weights(args, layout);
  wait_for_earlier_kernels();
  const Tiles tiles(args);
  ROLLED for (int step = 0; tiles.has(step / kSteps); ++step) {
    const Tiles::Place at = tiles[step / kSteps];
    if (step >= kStages) layout.empty(step).wait(step / kStages - 1);
    layout.full(step).arrive_expecting(kHaloBytes);
    load_box(layout.stage(step), image_map(args),
             image_box(args, at.image, at.y * kShrink, at.x * kShrink, step % kSteps * kTileK), layout.full(step));
  }
}

extern "C" __global__ void __launch_bounds__(2 * 128 + 32, 1) conv_halo(const __grid_constant__ Args args) {
  const Layout layout{aligned_shared_memory()};
  const int warp = warp_number();
  if (threadIdx.x == 0) layout.init_barriers(1);
  __syncthreads();
  if (warp < 8) {
    consume(args, layout, warp / 4);
  } else if (elect_one()) {
    produce(args, layout);
  }
}
