// The left operand of gemm_mma.cuh for a convolution with stride 1. A tile is 16 pixels wide. Its input is loaded once
// for each block of channels, with its halo, and every tap reads that at a shift. With kPooled, the four rows that a
// thread has in two neighbouring patches are the pixels of one 2×2 square.
// Given: kThreads, kTileM, kTileK, kPooled, kChannels, kTapsDown, kTapsAcross, kDilationDown, kDilationAcross,
// Left(tile, y, x, channel).
#pragma once

#include "tile_copy.cuh"

constexpr int kTaps = kTapsDown * kTapsAcross;

class Halo {
  static constexpr int kWidth = 16 + (kTapsAcross - 1) * kDilationAcross;
  static constexpr int kHeight = kTileM / 16 + (kTapsDown - 1) * kDilationDown;
  static constexpr int kCopies = kChannels > kTileK ? 2 : 1;

  /// The rows of a matrix are neighbouring pixels, or every second one. Each is followed by a chunk of padding.
  struct Layout {
    static constexpr int kChunks = kTileK / kRun;
    static constexpr u32 kApart = kPooled ? 2 : 1;
    static constexpr u32 kLineBytes = 16 * (kWidth * kChunks + (kWidth + kApart - 1) / kApart);
    static INLINE u32 across(u32 x) { return 16 * (x * kChunks + x / kApart); }
    static INLINE u32 at(u32 pixel, u32 chunk) {
      return pixel / kWidth * kLineBytes + across(pixel % kWidth) + 16 * chunk;
    }
  };

 public:
  static constexpr int kBytes = (kCopies * kHeight * Layout::kLineBytes + 127) / 128 * 128;

  INLINE explicit Halo(u32 memory) : memory_(memory) {}

  /// The steps run over the taps of one block of channels after another.
  static INLINE Index first_k(u32 step) { return step % kTaps * kChannels + step / kTaps * kTileK; }

  INLINE void start(const Args& args, u32 step, Index /*batch*/, Index first_row, Index /*rows*/, Index /*first_k*/) {
    if (step % kTaps != 0 || (kCopies == 1 && step != 0)) return;
    // Unrolled, its addresses would stay in registers through the main loop.
    ROLLED for (int first = 0; first < kHeight; first += kLinesAtOnce) {
      TileCopy<Layout, kLinesAtOnce * kWidth, kThreads, 0> copy;
      const int top = least(first, kHeight - kLinesAtOnce);
      copy.start(block(step) + top * Layout::kLineBytes, [&](u32 pixel, int chunk) {
        return Left::locate(args, quotient(first_row, Index(kTileM)), top + pixel / kWidth, pixel % kWidth,
                            step / kTaps * Layout::kChunks + chunk);
      });
    }
  }

  INLINE void land(u32 /*step*/) const {}

  INLINE u32 address(u32 step, int patch, int row, int chunk) const {
    const u32 down = step % kTaps / kTapsAcross * kDilationDown, across = step % kTapsAcross * kDilationAcross;
    const u32 own = kPooled ? row / 8 * Layout::kLineBytes + Layout::across(row % 8 * 2) : Layout::across(row);
    const u32 shift = (down + (kPooled ? patch & ~1 : patch)) * Layout::kLineBytes +
                      Layout::across(across + (kPooled ? patch & 1 : 0));
    return block(step) + shift + own + 16 * chunk;
  }

 private:
  static constexpr int kLinesAtOnce = kHeight % 3 == 0 ? 3 : 2;

  INLINE u32 block(u32 step) const { return memory_ + step / kTaps % kCopies * kHeight * Layout::kLineBytes; }

  u32 memory_;
};
