// Tiles in shared memory, and how a block's threads copy them there in chunks of 16 bytes.
#pragma once

constexpr bool kCopiesAsync = __CUDA_ARCH__ >= 800;

/// Ends a group of copies.
INLINE void commit_copies() {
  if constexpr (kCopiesAsync) asm volatile("cp.async.commit_group;" ::: "memory");
}
template <int kStillPending>
INLINE void wait_for_copies() {
  if constexpr (kCopiesAsync) asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

template <class T>
INLINE T* shared_pointer(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// Spreads the rows of each 8×8 matrix over all banks with a chunk of padding.
template <int kRowChunks>
struct PaddedRows {
  static constexpr int kChunks = kRowChunks;
  static constexpr int kRowBytes = 16 * (kChunks + 1);
  static INLINE u32 at(u32 row, u32 chunk) { return row * kRowBytes + chunk * 16; }
};

/// The same, but by a swizzle where a row's length allows one. It repeats every 8 rows.
template <int kRowChunks>
struct Rows {
  static constexpr int kChunks = kRowChunks;
  static constexpr bool kSwizzles = kChunks % 8 == 0 || kChunks == 4 || kChunks == 2;
  static constexpr int kRowBytes = 16 * (kChunks + (kSwizzles ? 0 : 1));
  static INLINE u32 at(u32 row, u32 chunk) {
    return row * kRowBytes + (kSwizzles ? chunk ^ (row % 8 / (kChunks < 8 ? 8 / kChunks : 1)) : chunk) * 16;
  }
};

/// The tile is whole after `land`, a wait for its group of copies, and a barrier. Without asynchronous copies, up to
/// kMostHeld chunks wait in each thread's registers until `land`, and more than that are stored at once.
template <class Layout, int kRows, int kThreads, int kMostHeld = 8>
class TileCopy {
 public:
  /// `locate(row, chunk)` gives an `address`, and whether it is `valid`. The other chunks become zeros.
  template <class Locate>
  INLINE void start(u32 tile, Locate locate) {
    for_each_chunk([&](int round, int row, int chunk) {
      const auto source = locate(row, chunk);
      if constexpr (kCopiesAsync) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tile + Layout::at(row, chunk)),
                     "l"(source.address), "r"(source.valid ? 16 : 0)
                     : "memory");
      } else {
        held_[round] = load<4>(reinterpret_cast<const u32*>(source.address), source.valid).data;
      }
    });
    if (kRounds > kMostHeld) store_held(tile);
  }

  INLINE void land(u32 tile) const {
    if (kRounds <= kMostHeld) store_held(tile);
  }

 private:
  static constexpr int kChunks = Layout::kChunks;
  static constexpr int kRounds = (kRows * kChunks + kThreads - 1) / kThreads;

  template <class Visit>
  static INLINE void for_each_chunk(Visit visit) {
    UNROLL for (int round = 0; round < kRounds; ++round) {
      const u32 i = round * kThreads + threadIdx.x;
      if ((round + 1) * kThreads > kRows * kChunks && i >= kRows * kChunks) break;
      // Said this way, the compiler sees that a thread has the same chunk of every row.
      if constexpr (kThreads % kChunks == 0) {
        visit(round, round * (kThreads / kChunks) + threadIdx.x / kChunks, threadIdx.x % kChunks);
      } else {
        visit(round, i / kChunks, i % kChunks);
      }
    }
  }

  INLINE void store_held(u32 tile) const {
    if constexpr (!kCopiesAsync) {
      for_each_chunk([&](int round, int row, int chunk) {
        *shared_pointer<Vector<u32, 4>>(tile + Layout::at(row, chunk)) = held_[round];
      });
    }
  }

  Vector<u32, 4> held_[kRounds];
};
