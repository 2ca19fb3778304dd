// Greedy non-maximum suppression, with a block for each image and class. It takes the best candidates a batch at a
// time, one for each thread, so it never sorts or compares those that come after it has kept enough.
// Given: what best_keys.cuh needs, kMostCandidates, kEnough, kOrdersCorners, the sizes length, capacity and
// rows_sharing_boxes, the pointers scores, boxes, most_kept, most_overlap, numbers and counts, perhaps HAS_THRESHOLD
// and threshold(args), and perhaps HAS_POOL, kPool and pools(args).
#include "best_keys.cuh"

struct alignas(16) Box {
  f32 left, top, right, bottom;
};

/// Greater for a candidate that comes earlier.
INLINE u64 key_of(f32 score, u32 number) {
  const u32 bits = __float_as_uint(score == 0 ? 0.0f : score);
  return u64(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~number;
}

/// The intrinsics keep products out of fused multiply-adds, whose rounding would keep other boxes than the CPU does.
INLINE bool overlaps(const Box a, const Box b, f32 limit) {
  const f32 width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
  const f32 height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
  if (!(width > 0 && height > 0)) return false;
  const f32 shared = __fmul_rn(width, height);
  const f32 both =
      __fadd_rn(__fmul_rn(a.right - a.left, a.bottom - a.top), __fmul_rn(b.right - b.left, b.bottom - b.top));
  return __fdiv_rn(shared, __fsub_rn(both, shared)) > limit;
}

/// One row's progress. It is the same in every thread.
struct Row {
  const Box* boxes;
  i32* numbers;
  f32 most_overlap;
  u32 most, kept, seen;

  INLINE bool is_done() const { return kept == most || seen == kMostCandidates; }

  INLINE Box box(u32 number) const {
    const Box given = boxes[number];
    const bool mirrors = kOrdersCorners && given.right < given.left, flips = kOrdersCorners && given.bottom < given.top;
    return {mirrors ? given.right : given.left, flips ? given.bottom : given.top, mirrors ? given.left : given.right,
            flips ? given.top : given.bottom};
  }
};

/// The first `count` threads each bring a candidate's number, in order.
INLINE void suppress_batch(Row& row, u32 number, u32 count) {
  __shared__ Box rivals[kThreads];
  __shared__ u32 winners_of[kThreads / 32];
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  bool is_alive = threadIdx.x < count;
  const Box own = is_alive ? row.box(number) : Box{};

  // Against what earlier batches kept.
  ROLLED for (u32 first = 0; first < row.kept; first += kThreads) {
    const u32 loaded = least<u32>(row.kept - first, kThreads);
    __syncthreads();
    if (threadIdx.x < loaded) rivals[threadIdx.x] = row.box(row.numbers[first + threadIdx.x]);
    __syncthreads();
    for (u32 i = 0; i < loaded && is_alive; ++i) is_alive = !overlaps(rivals[i], own, row.most_overlap);
  }

  // Within each warp, before it is known which of its boxes will be left.
  __syncthreads();
  rivals[threadIdx.x] = own;
  __syncthreads();
  u32 threats = 0;
  for (u32 i = 0; i < lane && is_alive; ++i)
    threats |= u32(overlaps(rivals[warp * 32 + i], own, row.most_overlap)) << i;

  // The warps settle in turn, and the later ones drop what the winners overlap.
  ROLLED for (u32 turn = 0; turn * 32 < count; ++turn) {
    if (warp == turn) {
      // A lane depends only on earlier ones, so each round settles one more at least.
      u32 winners = __ballot_sync(kAllLanes, is_alive), before;
      do {
        before = winners;
        winners = __ballot_sync(kAllLanes, is_alive && (threats & before) == 0);
      } while (winners != before);
      const u32 place = row.kept + __popc(winners & ((1u << lane) - 1));
      if ((winners >> lane & 1) != 0 && place < row.most) row.numbers[place] = number;
      if (lane == 0) winners_of[turn] = winners;
    }
    __syncthreads();
    const u32 winners = winners_of[turn];
    row.kept = least(row.kept + __popc(winners), row.most);
    if (row.kept == row.most) break;
    for (u32 left = warp > turn ? winners : 0; left != 0 && is_alive; left &= left - 1) {
      is_alive = !overlaps(rivals[turn * 32 + __ffs(left) - 1], own, row.most_overlap);
    }
  }
}

/// Goes through some keys from the greatest down, until the row is done.
template <class KeyAt>
INLINE void suppress_keys(Row& row, KeySearch& search, const KeyAt& key_at, u32 keys) {
  __shared__ u64 batch[kThreads];
  ROLLED for (u64 end = kBeyondKeys; end != kLeastKey && !row.is_done();) {
    const Taken taken = take_best(search, key_at, keys, end, batch, kThreads);
    const u32 count = least<u32>(taken.count, kMostCandidates - row.seen);
    suppress_batch(row, ~u32(sort_keys(batch, taken.count)), count);
    row.seen += count;
    end = taken.floor;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) nms(const __grid_constant__ Args args) {
  __shared__ KeySearch search;
  const i64 number = blockIdx.x;
  const f32* row_scores = scores(args) + number * length(args);
  wait_for_earlier_kernels();

  Row row{reinterpret_cast<const Box*>(boxes(args)) + i64(blockIdx.x / u32(rows_sharing_boxes(args))) * length(args),
          numbers(args) + number * capacity(args),
          *most_overlap(args),
          u32(greatest<i64>(least<i64>(*most_kept(args), least<i64>(capacity(args), kEnough)), 0)),
          0,
          0};
#ifdef HAS_THRESHOLD
  const auto passes = [limit = *threshold(args)](f32 score) { return score > limit; };
#else
  const auto passes = [](f32 score) { return score == score; };
#endif
  const auto key_at = [&](u32 i) {
    const f32 score = row_scores[i];
    return passes(score) ? key_of(score, i) : u64(0);
  };

#ifdef HAS_POOL
  // A row with less room than kPool has no more candidates than that.
  u64* pool = pools(args) + number * least<i64>(length(args), kPool);
  ROLLED for (u64 end = kBeyondKeys; end != kLeastKey && !row.is_done();) {
    const Taken taken = take_best(search, key_at, length(args), end, pool, kPool);
    suppress_keys(row, search, [&](u32 i) { return pool[i]; }, taken.count);
    end = taken.floor;
  }
#else
  suppress_keys(row, search, key_at, length(args));
#endif

  for (u32 i = row.kept + threadIdx.x; i < capacity(args); i += kThreads) row.numbers[i] = -1;
  if (threadIdx.x == 0) counts(args)[number] = row.kept;
}
