// A convolution with stride 1 on Hopper, for layers whose weights fit in shared memory. A block keeps the weights of
// 64 output channels, and walks over tiles of pixels 8 wide. Each tile comes once, with its halo, and every tap
// reads it through a shifted descriptor. The weights are the left operand, so that each instruction is a wide one.
// Two warpgroups take turns: one multiplies while the other stores. With kPooled, each 2×2 square gives its maximum.
// Given: Element, kTileHeight, kTapsDown, kTapsAcross, kDilationDown, kDilationAcross, kChannels, kTileK, kStages,
// kPooled, kFilters, images(args), height(args) and width(args) of the result, weight_map, image_box(image, y, x,
// channel) for the corner of a halo, multiply(sums, a, b, adds), Epilogue(image, y, x, vector).
#pragma once

#include "hopper.cuh"

constexpr int kTileWidth = 8;
constexpr int kTileFilters = 64;
constexpr int kFilterGroups = (kFilters + kTileFilters - 1) / kTileFilters;
constexpr int kRowBytes = sizeof(Element) * kTileK;
constexpr int kSteps = kChannels / kTileK;
constexpr int kTaps = kTapsDown * kTapsAcross;
constexpr int kHaloWidth = kTileWidth + (kTapsAcross - 1) * kDilationAcross;
constexpr int kHaloBytes = (kTileHeight + (kTapsDown - 1) * kDilationDown) * kHaloWidth * kRowBytes;
constexpr int kStageBytes = (kHaloBytes + 1023) / 1024 * 1024;
constexpr int kTapBytes = kTileFilters * kRowBytes;
constexpr int kWeightBytes = kSteps * kTaps * kTapBytes;
constexpr int kShrink = kPooled ? 2 : 1;
/// The sums pass through shared memory, 16 pixels at a time, to give each thread 8 channels of one pixel.
constexpr int kRoundPixels = 16;
constexpr int kRoundRows = kRoundPixels * kShrink / kTileWidth;
constexpr int kPixelPitch = kTileFilters + 4;
constexpr int kRoundBytes = kRoundPixels * kPixelPitch * 4;

struct Layout {
  u32 weights;

  INLINE u32 stage(int step) const { return weights + kWeightBytes + step % kStages * kStageBytes; }
  INLINE u32 round(int warpgroup) const { return stage(0) + kStages * kStageBytes + warpgroup * kRoundBytes; }
  INLINE Barrier weights_full() const { return {round(2)}; }
  INLINE Barrier turn(int warpgroup) const { return {round(2) + 8 + 8 * warpgroup}; }
  INLINE Barrier full(int step) const { return {round(2) + 24 + step % kStages * 16}; }
  INLINE Barrier empty(int step) const { return {full(step).address + 8}; }

  /// A stage is full after so many arrivals.
  INLINE void init_barriers(int fillers) const {
    weights_full().init(1);
    UNROLL for (int warpgroup = 0; warpgroup < 2; ++warpgroup) turn(warpgroup).init(4);
    UNROLL for (int step = 0; step < kStages; ++step) {
      full(step).init(fillers);
      empty(step).init(4);
    }
    publish_barriers();
  }
};

/// The block's tiles, in the result's pixels.
class Tiles {
 public:
  struct Place {
    Index image, y, x;
  };

  INLINE explicit Tiles(const Args& args)
      : args_(args),
        across_((width(args) * kShrink + kTileWidth - 1) / kTileWidth),
        down_((height(args) * kShrink + kTileHeight - 1) / kTileHeight) {}

  INLINE bool has(int i) const { return number(i) < total(); }
  INLINE Place operator[](int i) const {
    const u32 n = in_direction(args_, number(i), total());
    return {Index(n / across_ / down_), Index(n / across_ % down_ * (kTileHeight / kShrink)),
            Index(n % across_ * (kTileWidth / kShrink))};
  }

 private:
  INLINE u32 total() const { return images(args_) * down_ * across_; }
  INLINE u32 number(int i) const { return blockIdx.x / kFilterGroups + i * (gridDim.x / kFilterGroups); }

  const Args& args_;
  u32 across_, down_;
};

INLINE int first_filter() { return blockIdx.x % kFilterGroups * kTileFilters; }

INLINE void load_weights(const Args& args, const Layout& layout) {
  layout.weights_full().arrive_expecting(kWeightBytes);
  ROLLED for (int i = 0; i < kSteps * kTaps; ++i) {
    load_box(layout.weights + i * kTapBytes, weight_map(args),
             {i % kTaps * kChannels + i / kTaps * kTileK, first_filter(), 0, 0, 0}, layout.weights_full());
  }
}

/// A thread has two neighbouring pixels of each of the tile's rows, for two channels.
INLINE void finish(const Args& args, Sum* round, int warpgroup, Tiles::Place at, const Sum (&sums)[4 * kTileHeight]) {
  const int thread = threadIdx.x % 128, quad = thread % 4, channel = thread / 32 * 16 + thread % 32 / 4;
  const int pixel = thread / 8, vector = first_filter() / 8 + thread % 8;
  constexpr int kWidth = kTileWidth / kShrink;
  UNROLL for (int first_row = 0; first_row < kTileHeight / kShrink; first_row += kRoundRows) {
    const Index y = at.y + first_row + pixel / kWidth, x = at.x + pixel % kWidth;
    const bool exists = y < height(args) && x < width(args) && vector < kFilters / 8;
    Epilogue::Inputs inputs;
    if (exists) inputs = Epilogue::fetch(args, at.image, y, x, vector);
    sync_warpgroup(warpgroup);
    UNROLL for (int row = 0; row < kRoundRows; ++row) {
      UNROLL for (int half = 0; half < 2; ++half) {
        const Sum* pair = &sums[4 * kShrink * (first_row + row) + 2 * half];
        Sum* out = round + (row * kWidth + quad * 2 / kShrink) * kPixelPitch + channel + 8 * half;
        if constexpr (kPooled) {
          out[0] = op::max(op::max(pair[0], pair[1]), op::max(pair[4], pair[5]));
        } else {
          out[0] = pair[0];
          out[kPixelPitch] = pair[1];
        }
      }
    }
    sync_warpgroup(warpgroup);
    const auto values = load<8>(round + pixel * kPixelPitch + thread % 8 * 8);
    if (exists) Epilogue::finish(args, inputs, at.image, y, x, vector, values.data.lanes);
  }
}

INLINE void consume(const Args& args, const Layout& layout, int warpgroup) {
  const Tiles tiles(args);
  const bool signals = threadIdx.x % 32 == 0;
  Sum sums[4 * kTileHeight] = {};
  wait_for_earlier_kernels();
  layout.weights_full().wait(0);
  ROLLED for (int tile = warpgroup; tiles.has(tile); tile += 2) {
    if (tile > 0) layout.turn(warpgroup).wait((tile - 1) / 2);
    ROLLED for (int block = 0; block < kSteps; ++block) {
      const int step = tile * kSteps + block;
      const u64 weights = describe_matrix<kRowBytes>(layout.weights + block * kTaps * kTapBytes);
      const u64 pixels = describe_matrix<kRowBytes>(layout.stage(step), kHaloWidth * kRowBytes);
      layout.full(step).wait(step / kStages);
      pin(sums);
      begin_products();
      UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        // The swizzle follows the address, so a matrix may begin at any row.
        const int shift = tap / kTapsAcross * kDilationDown * kHaloWidth + tap % kTapsAcross * kDilationAcross;
        UNROLL for (int k = 0; k < kRowBytes; k += 32) {
          multiply(sums, advanced(weights, tap * kTapBytes + k), advanced(pixels, shift * kRowBytes + k),
                   tap > 0 || k > 0 || block > 0);
        }
      }
      commit_products();
      if (signals && block == kSteps - 1) layout.turn(1 - warpgroup).arrive();
      wait_for_products<0>();
      if (signals) layout.empty(step).arrive();
    }
    pin(sums);
    finish(args, static_cast<Sum*>(__cvta_shared_to_generic(layout.round(warpgroup))), warpgroup, tiles[tile], sums);
  }
}
