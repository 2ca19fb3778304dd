// A convolution of very few channels and the 3×3 max pool of stride 2 after it, on Hopper. A block computes 15×16
// pixels of 64 channels, and keeps their 7×7 maxima. Neighbouring windows begin 16 bytes apart in its halo, so wgmma
// reads them in place, as the right operand. A window's last 16 bytes come from a second copy of the halo, in which
// what lies beyond the window is cleared: it may be infinite. Given: Element, Sum, kBlocksPerProcessor, kFilters,
// kTapsDown, kTapsAcross, kStrideDown, tiles(args), weights(args) as [column, tap, kPixel], multiply(sums, a, b, adds),
// identity(), room(tile) with how many pixels the convolution has before and from the tile's corner, down and then
// across, Image(tile, y, x, channel), Stem(channel), Epilogue(tile, pixel, vector), and what these need:
#include "plain_matrices.cuh"
#include "stem_halo.cuh"

constexpr int kSide = 7;  ///< Of the tile of maxima.
constexpr int kLines = 2 * kSide + 1;
constexpr int kSums = 4 * (kLines + kSame<Sum, i32>);  ///< For integers, wgmma has no width of 8 × 15.
constexpr int kTileFilters = 64;
constexpr int kFilterGroups = (kFilters + kTileFilters - 1) / kTileFilters;
constexpr int kPixelBytes = kPixel * sizeof(Element);
constexpr int kChunkPixels = 16 / kPixelBytes;
constexpr int kEarlyChunks = (kTapsAcross - 1) / kChunkPixels;  ///< Of one row of a window: all but the last.
constexpr int kChunks = kTapsDown * (kEarlyChunks + 1);
constexpr int kInstructions = (kChunks + 1) / 2;
constexpr int kLineBytes = 16 * (16 + kEarlyChunks);
constexpr int kCopyBytes = kHaloHeight * kLineBytes;
constexpr int kCopies = 2 + kChunks % 2;  ///< An odd chunk is paired with zeros.
constexpr int kChunkWeightBytes = 16 * kTileFilters;
constexpr int kPixelPitch = kTileFilters + 4;

/// Where 16 bytes of a window lie. They are ordered by copy, since an instruction's second chunk must follow its first.
struct Chunk {
  INLINE explicit Chunk(int number) {
    const int late = number - kTapsDown * kEarlyChunks;
    copy = late < 0 ? 0 : 1 + late / kTapsDown;
    down = late < 0 ? number / greatest(kEarlyChunks, 1) : late % kTapsDown;
    across = late < 0 ? number % greatest(kEarlyChunks, 1) : kEarlyChunks;
  }
  INLINE u32 offset() const { return copy * kCopyBytes + down * kLineBytes + 16 * across; }

  int copy, down, across;
};

INLINE int first_filter() { return blockIdx.x % kFilterGroups * kTileFilters; }

INLINE void start_weights(const Args& args, u32 memory) {
  ROLLED for (u32 i = threadIdx.x; i < kTileFilters * kChunkPixels; i += kThreads) {
    const int filter = least<int>(first_filter() + i / kChunkPixels, kFilters - 1), pixel = i % kChunkPixels;
    const Element* taps = weights(args) + filter * (kTapsDown * kTapsAcross * kPixel);
    UNROLL for (int number = 0; number < 2 * kInstructions; ++number) {
      const Chunk chunk(number);
      const int across = chunk.across * kChunkPixels + pixel;
      const bool exists = number < kChunks && across < kTapsAcross;
      asm volatile(
          "cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(memory + number * kChunkWeightBytes + i * kPixelBytes),
          "l"(taps + (chunk.down * kTapsAcross + (exists ? across : 0)) * kPixel), "n"(kPixelBytes),
          "r"(exists ? kPixelBytes : 0)
          : "memory");
    }
  }
}

/// `sums` holds the left and the right 8 pixels of each line. Of those, a thread has two neighbours, for two channels.
INLINE void keep_maxima(const Args& args, Index tile, Sum (&sums)[2][kSums], Sum* maxima) {
  const int quad = threadIdx.x % 4, next_lane = threadIdx.x % 32 - quad + (quad + 1) % 4;
  const Coordinates around = room(args, tile);
  UNROLL for (int half = 0; half < 2; ++half) {
    const int channel = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
    const int filter = least(first_filter() + channel, kFilters - 1);
    const Stem::Inputs inputs = Stem::fetch(args, filter);
    UNROLL for (int i = 0; i < 4 * kLines; ++i) {
      Stem::finish(args, inputs, filter, &sums[i % 2][i / 4 * 4 + 2 * half + i / 2 % 2]);
    }
    UNROLL for (int row = 0; row < kSide; ++row) {
      Sum best[4];
      UNROLL for (int i = 0; i < 4; ++i) {
        best[i] = identity();
        UNROLL for (int y = 2 * row; y < 2 * row + 3; ++y) {
          if (y >= -around.c0 && y < around.c1) best[i] = op::max(best[i], sums[i / 2][4 * y + 2 * half + i % 2]);
        }
        const int x = i / 2 * 8 + 2 * quad + i % 2;
        if (x < -around.c2 || x >= around.c3) best[i] = identity();
      }
      const Sum thirds[2] = {__shfl_sync(kAllLanes, quad == 0 ? best[2] : best[0], next_lane),
                             __shfl_sync(kAllLanes, best[2], next_lane)};
      UNROLL for (int side = 0; side < 2; ++side) {
        if (const int x = 4 * side + quad; x < kSide) {
          maxima[(row * kSide + x) * kPixelPitch + channel] =
              op::max(op::max(best[2 * side], best[2 * side + 1]), thirds[side]);
        }
      }
    }
  }
}

INLINE void finish(const Args& args, Index tile, const Sum* maxima) {
  constexpr int kRounds = (8 * kSide * kSide + kThreads - 1) / kThreads;
  const int vector = first_filter() / 8 + threadIdx.x % 8;
  const auto pixel_of = [](int round) { return round * (kThreads / 8) + int(threadIdx.x / 8); };
  if (vector >= kFilters / 8) return;
  Epilogue::Inputs inputs[kRounds];
  UNROLL for (int round = 0; round < kRounds; ++round) {
    inputs[round] = Epilogue::fetch(args, tile, least(pixel_of(round), kSide * kSide - 1), vector);
  }
  UNROLL for (int round = 0; round < kRounds; ++round) {
    if (pixel_of(round) >= kSide * kSide) break;
    const auto values = load<8>(maxima + pixel_of(round) * kPixelPitch + threadIdx.x % 8 * 8);
    Epilogue::finish(args, inputs[round], tile, pixel_of(round), vector, values.data.lanes);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    conv_stem_pool(const __grid_constant__ Args args) {
  const u32 filters = aligned_shared_memory(), halo = filters + 2 * kInstructions * kChunkWeightBytes;
  Sum* maxima = shared_pointer<Sum>(halo + kCopies * kCopyBytes);
  start_weights(args, filters);
  for (u32 i = kCopyBytes + 16 * threadIdx.x; i < kCopies * kCopyBytes; i += 16 * kThreads) {
    *shared_pointer<Vector<u32, 4>>(halo + i) = {};
  }
  __syncthreads();
  wait_for_earlier_kernels();

  ROLLED for (u32 position = blockIdx.x / kFilterGroups; position < tiles(args);
              position += gridDim.x / kFilterGroups) {
    const Index tile = in_direction(args, position, tiles(args));
    read_halo<Image>(args, tile, [&](u32 y, u32 x, const auto* values) {
      const u32 place = halo + y * kLineBytes + x * kPixelBytes;
      store<kPixel>(shared_pointer<Element>(place), values);
      if (x % kChunkPixels <= (kTapsAcross - 1) % kChunkPixels)
        store<kPixel>(shared_pointer<Element>(place + kCopyBytes), values);
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
    publish_matrices();
    __syncthreads();

    Sum sums[2][kSums];
    begin_products();
    UNROLL for (int k = 0; k < kInstructions; ++k) {
      const u32 first = Chunk(2 * k).offset(), second = Chunk(2 * k + 1).offset();
      UNROLL for (int side = 0; side < 2; ++side) {
        multiply(
            sums[side], advanced(describe_plain_matrix(filters, kChunkWeightBytes, 128), 2 * k * kChunkWeightBytes),
            advanced(describe_plain_matrix(halo, second - first, kStrideDown * kLineBytes), first + 128 * side), k > 0);
      }
    }
    commit_products();
    wait_for_products<0>();
    UNROLL for (auto& side : sums) pin(side);
    keep_maxima(args, tile, sums, maxima);
    __syncthreads();
    finish(args, tile, maxima);
  }
}
