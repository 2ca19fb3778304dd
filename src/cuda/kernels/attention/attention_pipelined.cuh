// Flash attention on Hopper, for long runs. One block stays on each multiprocessor and takes job after job. A producer
// keeps TMA ahead, across jobs too, and hands its registers to the warpgroups. Those take turns at starting products,
// so that one's softmax runs beside another's multiplication.
// Given: kWarpgroups, kStages, kQueryStages, batches(args), and what this needs:
#include "attention_tiles.cuh"

constexpr int kConsumerWarps = 4 * kWarpgroups;

/// Tiles are numbered on from one job to the next.
template <int kDepth, int kBytes>
struct Queue {
  u32 memory, barriers;

  INLINE u32 tile(u32 number) const { return memory + number % kDepth * kBytes; }
  INLINE Barrier full(u32 number) const { return {barriers + number % kDepth * 16}; }
  INLINE Barrier empty(u32 number) const { return {full(number).address + 8}; }

  INLINE void init() const {
    if (threadIdx.x >= kDepth) return;
    full(threadIdx.x).init(1);
    empty(threadIdx.x).init(kConsumerWarps);
  }
  INLINE Barrier reserve(u32 number) const {
    if (number >= kDepth) empty(number).wait(number / kDepth - 1);
    full(number).arrive_expecting(kBytes);
    return full(number);
  }
  INLINE u32 wait(u32 number) const {
    full(number).wait(number / kDepth);
    return tile(number);
  }
  INLINE void release(u32 number) const {
    if (threadIdx.x % 32 == 0) empty(number).arrive();
  }
};

struct Queues {
  INLINE explicit Queues(u32 memory) {
    const u32 barriers = memory + kQueryStages * kQueryBytes + kStages * (kKeyBytes + kValueBytes);
    q = {memory, barriers};
    k = {q.memory + kQueryStages * kQueryBytes, q.barriers + kQueryStages * 16};
    v = {k.memory + kStages * kKeyBytes, k.barriers + kStages * 16};
  }

  Queue<kQueryStages, kQueryBytes> q;
  Queue<kStages, kKeyBytes> k;
  Queue<kStages, kValueBytes> v;
};

/// Calls `work(batch, tile_start, share, range)` for each of the block's jobs.
template <class Work>
INLINE void for_each_job(const Args& args, Work work) {
  const u32 query_tiles = (queries(args) + kTileQueries - 1) / kTileQueries, lanes = batches(args) * kSplit;
  ROLLED for (u32 position = blockIdx.x; position < lanes * query_tiles; position += gridDim.x) {
    // Neighbours share their keys in the cache. Under a causal mask it matters more that the longest jobs come first.
    const u32 job = in_direction(args, position, lanes * query_tiles);
    const u32 tile = kIsCausal ? query_tiles - 1 - position / lanes : job % query_tiles;
    const u32 lane = kIsCausal ? position % lanes : job / query_tiles;
    const Index batch = lane / kSplit, tile_start = Index(tile) * kTileQueries;
    work(batch, tile_start, lane % kSplit,
         KeyRange<kTileKeys, kSplit>(args, batch, tile_start + kTileQueries, lane % kSplit));
  }
}

INLINE void produce(const Args& args, const Queues& queues) {
  u32 jobs = 0, tiles = 0;
  for_each_job(args, [&](Index batch, Index tile_start, int /*share*/, const auto& range) {
    if (range.steps == 0) return;
    if (threadIdx.x % 32 == 0) {
      load_queries(args, queues.q.tile(jobs), batch, tile_start, queues.q.reserve(jobs));
      // Values are used one step after their keys.
      ROLLED for (int step = 0; step <= range.steps; ++step) {
        const u32 number = tiles + step;
        if (step < range.steps)
          load_keys(args, queues.k.tile(number), batch, range.first_key(step), queues.k.reserve(number));
        if (step > 0)
          load_values(args, queues.v.tile(number - 1), batch, range.first_key(step - 1), queues.v.reserve(number - 1));
      }
    }
    __syncwarp();
    ++jobs;
    tiles += range.steps;
  });
}

INLINE void wait_for_turn(int warpgroup) { asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory"); }
INLINE void pass_turn(int warpgroup) {
  asm volatile("bar.arrive %0, 256;" ::"r"(1 + (warpgroup + 1) % kWarpgroups) : "memory");
}

INLINE void consume(const Args& args, const Queues& queues, int warp) {
  const int warpgroup = warp / 4;
  u32 jobs = 0, tiles = 0;
  if (warpgroup == kWarpgroups - 1) pass_turn(warpgroup);
  for_each_job(args, [&](Index batch, Index tile_start, int share, const auto& range) {
    QueryGroup group(queues.q.tile(jobs), batch, tile_start, warp);
    const auto start_scores = [&](int step) {
      group.scoring.fetch(args, range.first_key(step));
      const u32 tile = queues.k.wait(tiles + step);
      wait_for_turn(warpgroup);
      group.start_scores(tile);
    };
    const auto take_softmax = [&](int step) {
      queues.k.release(tiles + step);
      if (step + 1 == range.steps) queues.q.release(jobs);
      group.take_softmax(args, range.first_key(step));
    };
    if (range.steps > 0) {
      queues.q.wait(jobs);
      start_scores(0);
      pass_turn(warpgroup);
      wait_for_products<0>();
      take_softmax(0);
      group.make_weights();
      ROLLED for (int step = 1; step < range.steps; ++step) {
        start_scores(step);
        group.start_sums(queues.v.wait(tiles + step - 1));
        pass_turn(warpgroup);
        wait_for_products<1>();
        take_softmax(step);
        group.wait_for_sums();
        queues.v.release(tiles + step - 1);
        group.softmax.correct(group.sums);
        group.make_weights();
      }
      tiles += range.steps;
      ++jobs;
      group.start_sums(queues.v.wait(tiles - 1));
      group.wait_for_sums();
      queues.v.release(tiles - 1);
    }
    finish_rows(args, batch, group.scoring.first_query, share, group.softmax, group.sums);
  });
  if (warpgroup == 0) wait_for_turn(warpgroup);
}

extern "C" __global__ void __launch_bounds__(128 * (kWarpgroups + 1), 1)
    attention_pipelined(const __grid_constant__ Args args) {
  const Queues queues(aligned_shared_memory());
  const int warp = warp_number();
  if (warp == 0) {
    queues.q.init();
    queues.k.init();
    queues.v.init();
    publish_barriers();
  }
  if (threadIdx.x == 32 * kConsumerWarps) prefetch_maps(args);
  __syncthreads();
  wait_for_earlier_kernels();
  if (warp < kConsumerWarps) {
    take_registers<kWarpgroups, 24>();
    consume(args, queues, warp);
  } else {
    give_up_registers<kWarpgroups, 24>();
    if (warp == kConsumerWarps) produce(args, queues);
  }
}
