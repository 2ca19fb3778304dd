// Sorts by counting: a team of threads finds how many candidates rank before one of them.
// Given: what top_k.cuh needs, kThreads, kTeam, rows(args), Epilogue(row, rank).
#include "top_k.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) top_k_rank(const __grid_constant__ Args args) {
  const Index team = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
  const bool exists = team < rows(args) * candidates(args);
  const Index row = exists ? team / candidates(args) : 0, candidate = exists ? team % candidates(args) : 0;
  wait_for_earlier_kernels();

  Value value;
  Operand::read(args, row, candidate, &value);
  const Key key = key_of(value);
  Index rank = 0;
#pragma unroll 8
  for (Index i = threadIdx.x % kTeam; i < candidates(args); i += kTeam) {
    Value other;
    Operand::read(args, row, i, &other);
    rank += key_of(other) > key || (key_of(other) == key && i < candidate);
  }
  UNROLL for (int distance = kTeam / 2; distance > 0; distance /= 2) rank += shuffle_xor(rank, distance);
  if (exists && threadIdx.x % kTeam == 0 && rank < k(args)) {
    const i64 position = position_of(args, row, candidate);
    Epilogue::run(args, row, rank, &value, &position);
  }
}
