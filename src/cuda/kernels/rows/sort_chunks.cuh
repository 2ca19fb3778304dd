// Sorts each chunk of a row in shared memory, with a bitonic network, and keeps its first k as a run.
// Given: what top_k.cuh needs, kThreads, and for a row of one chunk FINISHES and Epilogue(row, rank), or else
// kept_keys(args) and kept_positions(args), which get [row, run, rank].
#include "top_k.cuh"

constexpr int kChunk = 2 * kThreads;

extern "C" __global__ void __launch_bounds__(kThreads) sort_chunks(const __grid_constant__ Args args) {
  __shared__ Key keys[kChunk];
  __shared__ u32 places[kChunk];
  const u32 chunks = (candidates(args) + kChunk - 1) / kChunk;
  const Index row = blockIdx.x / chunks, first = Index(blockIdx.x % chunks) * kChunk;
  wait_for_earlier_kernels();

  // Missing candidates have the least key and the last places, so they come last.
  UNROLL for (int half = 0; half < 2; ++half) {
    const int i = half * kThreads + threadIdx.x;
    Value value;
    Operand::read(args, row, least(first + i, candidates(args) - 1), &value);
    keys[i] = first + i < candidates(args) ? key_of(value) : 0;
    places[i] = i;
  }
  __syncthreads();
  ROLLED for (u32 size = 2; size <= kChunk; size *= 2) {
    ROLLED for (u32 distance = size / 2; distance > 0; distance /= 2) {
      const u32 low = 2 * threadIdx.x - (threadIdx.x & (distance - 1)), high = low + distance;
      const Key low_key = keys[low], high_key = keys[high];
      const u32 low_place = places[low], high_place = places[high];
      const bool high_is_first = high_key > low_key || (high_key == low_key && high_place < low_place);
      if (high_is_first == ((low & size) == 0)) {
        keys[low] = high_key;
        keys[high] = low_key;
        places[low] = high_place;
        places[high] = low_place;
      }
      __syncthreads();
    }
  }

  const Index pitch = least<Index>(k(args), kChunk);
  for (int rank = threadIdx.x; rank < least(pitch, candidates(args) - first); rank += kThreads) {
    const i64 position = first + places[rank];
#ifdef FINISHES
    Value value;
    Operand::read(args, row, position, &value);
    Epilogue::run(args, row, rank, &value, &position);
#else
    kept_keys(args)[Index(blockIdx.x) * pitch + rank] = keys[rank];
    kept_positions(args)[Index(blockIdx.x) * pitch + rank] = position;
#endif
  }
}
