// A convolution of very few channels, such as a network's first. A block reads the pixels under its tile once, from
// any layout and type, and lays them out with kPixel elements each. One row of a window is then a run of 16-byte
// chunks, which tensor cores read in place. A block keeps its weights for all its tiles, which are 16 pixels wide.
// Given: kLines, kTileN, kBlocksPerProcessor, kTapsDown, kTapsAcross, kStrideDown, kStrideAcross, tiles(args),
// weights(args) as [column, tap, kPixel], Image(tile, y, x, channel), and what these need, with a tile for a batch:
#include "mma.cuh"
#include "patch.cuh"
#include "stem_halo.cuh"
#include "tile_copy.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kPatchesDown = kLines / kWarps;
constexpr int kPatchesAcross = kTileN / kPatchColumns;
constexpr int kPixelBytes = kPixel * sizeof(Element);
constexpr int kRowChunks = (kTapsAcross * kPixelBytes + 15) / 16;  ///< Of one row of a window.
constexpr int kRowPixels = 16 * kRowChunks / kPixelBytes;
constexpr int kChunks = kTapsDown * kRowChunks;
constexpr int kInstructions = (kChunks + 1) / 2;
/// The last window's last chunk may reach beyond the pixels that matter.
constexpr int kLineBytes = (15 * kStrideAcross + kRowPixels) * kPixelBytes;
using WeightRows = PaddedRows<2 * kInstructions>;
using Pixel = Vector<u32, kPixelBytes / 4>;

INLINE void load_weights(const Args& args, u32 memory, Index first_column) {
  constexpr int kPixelsEach = 32 * kInstructions / kPixelBytes;
#pragma unroll 16
  for (u32 i = threadIdx.x; i < kTileN * kPixelsEach; i += kThreads) {
    const u32 place = i / kPixelsEach, down = i % kPixelsEach / kRowPixels, across = i % kPixelsEach % kRowPixels;
    const Index column = least(first_column + column_in_place(place), columns(args) - 1);
    const auto* taps = reinterpret_cast<const u32*>(weights(args) + column * (kTapsDown * kTapsAcross * kPixel));
    *shared_pointer<Pixel>(memory + WeightRows::at(place, 0) + i % kPixelsEach * kPixelBytes) =
        load<kPixelBytes / 4>(taps + (down * kTapsAcross + across) * (kPixelBytes / 4),
                              down < kTapsDown && across < kTapsAcross)
            .data;
  }
}

/// Two chunks of the windows of a line's 16 pixels. What lies beyond a window is cleared: it may be infinite.
INLINE void load_windows(Fragment& windows, u32 line, int instruction) {
  constexpr int kLastChunkBytes = kTapsAcross * kPixelBytes - 16 * (kRowChunks - 1);
  const auto offset_of = [](int chunk) {
    return least(chunk, kChunks - 1) / kRowChunks * kLineBytes + least(chunk, kChunks - 1) % kRowChunks * 16;
  };
  const int lane = threadIdx.x % 32;
  load_matrices(windows.high, line + lane % 16 * (kStrideAcross * kPixelBytes) +
                                  (lane < 16 ? offset_of(2 * instruction) : offset_of(2 * instruction + 1)));
  UNROLL for (int i = 0; i < 4; ++i) {
    const int chunk = 2 * instruction + i / 2;
    const int bytes = chunk >= kChunks ? 0 : chunk % kRowChunks == kRowChunks - 1 ? kLastChunkBytes : 16;
    if (bytes < 16 && lane % 4 * 4 >= bytes) windows.high[i] = 0;
  }
  windows.prepare();
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    conv_stem(const __grid_constant__ Args args) {
  extern __shared__ __align__(16) u8 memory[];
  const u32 filters = shared_address(memory), halo = filters + kTileN * WeightRows::kRowBytes;
  const u32 across = (columns(args) + kTileN - 1) / kTileN;
  const Index first_column = blockIdx.x % across * kTileN;
  const int lane = threadIdx.x % 32, first_line = threadIdx.x / 32 * kPatchesDown;
  load_weights(args, filters, first_column);
  wait_for_earlier_kernels();

  ROLLED for (u32 position = blockIdx.x / across; position < tiles(args); position += gridDim.x / across) {
    const Index tile = in_direction(args, position, tiles(args));
    read_halo<Image>(args, tile, [&](u32 y, u32 x, const auto* values) {
      store<kPixel>(shared_pointer<Element>(halo + y * kLineBytes + x * kPixelBytes), values);
    });
    __syncthreads();

    Sums<kPatchesAcross * kPatchSums> sums[kPatchesDown];
    UNROLL for (int k = 0; k < kInstructions; ++k) {
      Fragment windows[kPatchesDown];
      UNROLL for (int i = 0; i < kPatchesDown; ++i) {
        load_windows(windows[i], halo + (first_line + i) * (kStrideDown * kLineBytes), k);
      }
      UNROLL for (int j = 0; j < 2 * kPatchesAcross; ++j) {
        Fragment right;
        right.load(filters + WeightRows::at(16 * j + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
        UNROLL for (int i = 0; i < kPatchesDown; ++i) {
          UNROLL for (int half = 0; half < 2; ++half) sums[i].add(8 * j + 4 * half, windows[i], right, half);
        }
      }
    }
    __syncthreads();

    UNROLL for (int i = 0; i < kPatchesDown; ++i) sums[i].finish();
    UNROLL for (int j = 0; j < kPatchesAcross; ++j) {
      const Index column = first_column + j * kPatchColumns;
      Patch<> patches[kPatchesDown];
      UNROLL for (int i = 0; i < kPatchesDown; ++i) patches[i].fetch(args, tile, 16 * (first_line + i), column);
      UNROLL for (int i = 0; i < kPatchesDown; ++i) {
        patches[i].finish(args, tile, 16 * (first_line + i), column, &sums[i].values[j * kPatchSums]);
      }
    }
  }
}
