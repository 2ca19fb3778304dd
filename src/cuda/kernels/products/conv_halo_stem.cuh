// The convolution of halo_tiles.cuh straight after a stem, whose result never reaches memory. Further warpgroups
// compute each halo from a patch of the image, in slabs of 64 pixels, where TMA would have loaded it.
// Given: kStemThreads, kStemChannels, kStemTapsDown, kStemTapsAcross, kStemStrideDown, kStemStrideAcross,
// kPatchHeight, kPatchWidth, kLeftFault, kStemFault, stem_height(args) and stem_width(args) of its result,
// stem_weights(args), multiply_stem(sums, a, b, adds), Stem(vector), Image(image, y, x, channel) in which the patch of
// the tile at (y, x) begins at those times the strides, and what this needs:
#include "halo_tiles.cuh"
#include "plain_matrices.cuh"

constexpr int kHaloPixels = kHaloBytes / kRowBytes;
constexpr int kStemDepth = kStemTapsDown * kStemTapsAcross * kStemChannels;
constexpr int kStemInstructions = (kStemDepth + 15) / 16;
constexpr int kStemVectors = kChannels / 32;  ///< Of 8 channels, that a thread has of each of its pixels.
constexpr int kPlane = kPatchHeight * kPatchWidth;
constexpr int kPatchElements = kStemChannels * kPlane;

/// The stem's weights and two patches, after the barriers.
struct StemLayout {
  INLINE explicit StemLayout(const Layout& layout) : weights(layout.weights_full().address + 256) {}
  INLINE Element* patch(int tile) const {
    return shared_pointer<Element>(weights + 32 * kStemInstructions * kChannels) + tile % 2 * kPatchElements;
  }

  u32 weights;
};

/// In the order that gives each thread neighbouring channels.
INLINE void load_stem_weights(const Args& args, const StemLayout& stem, int thread) {
#pragma unroll 8
  for (int i = thread; i < 16 * kStemInstructions * kChannels; i += kStemThreads) {
    const int place = i / 8 % kChannels, k = i / 8 / kChannels * 8 + i % 8;
    const int channel = place % 8 / 2 * (kChannels / 4) + place / 8 * 2 + place % 2;
    shared_pointer<Element>(stem.weights)[i] =
        k < kStemDepth ? stem_weights(args)[channel * kStemDepth + k] : Element{};
  }
  publish_matrices();
}

/// A thread's share of a patch, on its way to shared memory.
struct PatchShare {
  static constexpr int kRounds = (kPatchElements + kStemThreads - 1) / kStemThreads;

  INLINE void read(const Args& args, Tiles::Place at, int thread) {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const u32 i = least(round * kStemThreads + thread, kPatchElements - 1);
      Image::read(args, at.image, at.y * (kShrink * kStemStrideDown) + i % kPlane / kPatchWidth,
                  at.x * (kShrink * kStemStrideAcross) + i % kPatchWidth, i / kPlane, &values[round]);
    }
  }

  INLINE void keep(const Args& args, Element* patch, int thread) const {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      if (const int i = round * kStemThreads + thread; i < kPatchElements) store<1>(patch + i, &values[round]);
    }
    check_range<kRounds, kLeftFault>(args, values);
  }

  f32 values[kRounds];
};

/// A thread's part of the windows of two pixels, as the tensor cores want their left operand.
class Windows {
 public:
  INLINE Windows() {
    UNROLL for (int i = 0; i < 4 * kStemInstructions; ++i) {
      const u32 k = depth_of(i), tap = k / kStemChannels;
      offsets_[i] = k % kStemChannels * kPlane + tap / kStemTapsAcross * kPatchWidth + tap % kStemTapsAcross;
    }
  }

  INLINE void gather(const Element* patch, u32 pixel, int half, u32* packed) const {
    const Element* corner =
        patch + pixel / kHaloWidth * (kStemStrideDown * kPatchWidth) + pixel % kHaloWidth * kStemStrideAcross;
    const auto at = [&](int i) { return depth_of(i) < kStemDepth ? u32(corner[offsets_[i]].bits) : 0; };
    UNROLL for (int i = 0; i < 2 * kStemInstructions; ++i) packed[2 * i + half] = at(2 * i) | at(2 * i + 1) << 16;
  }

 private:
  static INLINE u32 depth_of(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  u32 offsets_[4 * kStemInstructions];
};

/// Runs the stem's epilogue for one pixel of a halo. Beyond the stem's result lies the next convolution's padding.
INLINE void keep_pixel(const Args& args, const Stem::Inputs* inputs, u32 halo, Coordinates corner, u32 pixel,
                       const f32* sums) {
  const bool is_inside = u32(corner.c2 + pixel / kHaloWidth) < u32(stem_height(args)) &&
                         u32(corner.c1 + pixel % kHaloWidth) < u32(stem_width(args));
  f32 values[8 * kStemVectors];
  UNROLL for (int i = 0; i < 8 * kStemVectors; ++i) values[i] = sums[i / 2 * 4 + i % 2];
  UNROLL for (int i = 0; i < kStemVectors; ++i) {
    const int vector = threadIdx.x % 4 * kStemVectors + i;
    Stem::finish(args, inputs[i], vector, values + 8 * i);
    Vector<u32, 4> words;
    store<8>(reinterpret_cast<Element*>(&words), values + 8 * i);
    UNROLL for (u32& word : words.lanes) word = is_inside ? word : 0;
    if (pixel < kHaloPixels)
      *shared_pointer<Vector<u32, 4>>(swizzled<kRowBytes>(halo + pixel * kRowBytes + 16 * vector)) = words;
  }
  if (is_inside && pixel < kHaloPixels) check_range<8 * kStemVectors, kStemFault>(args, values);
}

INLINE void produce(const Args& args, const Layout& layout, int warp) {
  const int thread = threadIdx.x - 2 * 128;
  const StemLayout stem(layout);
  const u64 weights = describe_plain_matrix(stem.weights, 16 * kChannels, 128);
  const Tiles tiles(args);
  const Windows windows;
  if (warp == 0 && elect_one()) load_weights(args, layout);
  load_stem_weights(args, stem, thread);
  wait_for_earlier_kernels();
  Stem::Inputs inputs[kStemVectors];
  UNROLL for (int i = 0; i < kStemVectors; ++i) inputs[i] = Stem::fetch(args, thread % 4 * kStemVectors + i);
  PatchShare share;
  share.read(args, tiles[0], thread);

  ROLLED for (int tile = 0; tiles.has(tile); ++tile) {
    const Tiles::Place at = tiles[tile];
    const Coordinates corner = image_box(args, at.image, at.y * kShrink, at.x * kShrink, 0);
    share.keep(args, stem.patch(tile), thread);
    asm volatile("bar.sync 3, %0;" ::"n"(kStemThreads) : "memory");
    if (tiles.has(tile + 1)) share.read(args, tiles[tile + 1], thread);
    if (tile >= kStages) layout.empty(tile).wait(tile / kStages - 1);
    ROLLED for (u32 first = warp / 4 * 64; first < kHaloPixels; first += kStemThreads / 2) {
      const auto pixel_of = [&](int half) { return first + warp % 4 * 16 + thread % 32 / 4 + 8 * half; };
      u32 packed[4 * kStemInstructions];
      UNROLL for (int half = 0; half < 2; ++half) {
        windows.gather(stem.patch(tile), least<u32>(pixel_of(half), kHaloPixels - 1), half, packed);
      }
      f32 sums[kChannels / 2];
      pin(packed);
      begin_products();
      UNROLL for (int k = 0; k < kStemInstructions; ++k) {
        multiply_stem(sums, packed + 4 * k, advanced(weights, 32 * k * kChannels), k > 0);
      }
      commit_products();
      wait_for_products<0>();
      pin(sums);
      pin(packed);
      UNROLL for (int half = 0; half < 2; ++half) {
        keep_pixel(args, inputs, layout.stage(tile), corner, pixel_of(half), sums + 2 * half);
      }
    }
    publish_matrices();
    __syncwarp();
    if (thread % 32 == 0) layout.full(tile).arrive();
  }
}

extern "C" __global__ void __launch_bounds__(2 * 128 + kStemThreads, 1)
    conv_halo_stem(const __grid_constant__ Args args) {
  const Layout layout{aligned_shared_memory()};
  const int warp = warp_number();
  if (threadIdx.x == 0) layout.init_barriers(kStemThreads / 32);
  __syncthreads();
  if (warp < 8) {
    consume(args, layout, warp / 4);
  } else {
    produce(args, layout, warp - 8);
  }
}
