// A team merges the `count` summaries of a row in a fixed order, and finishes it. It is part of a warp, or the block.
// Given: what summary.cuh needs, kThreads, kTeam, rows(args), count(args), summaries(args).
#include "summary.cuh"

static_assert(kTeam <= 32 || kTeam == kThreads);

extern "C" __global__ void __launch_bounds__(kThreads) merge_summaries(const __grid_constant__ Args args) {
  const Index row = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
  const int member = threadIdx.x % kTeam;
  const Summary* all = reinterpret_cast<const Summary*>(summaries(args));
  wait_for_earlier_kernels();

  constexpr int kInFlight = 4;
  Summary summary = of_nothing();
  ROLLED for (Index first = member; row < rows(args) && first < count(args); first += kInFlight * kTeam) {
    Summary loaded[kInFlight];
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = of_nothing();
      if (first + i * kTeam < count(args)) loaded[i] = all[row * count(args) + first + i * kTeam];
    }
    summary = merge(summary, merge_all<kInFlight>(loaded));
  }
  summary = merge_lanes<1, (kTeam < 32 ? kTeam : 32)>(summary);
  if constexpr (kTeam > 32) {
    __shared__ Summary warps[kThreads / 32];
    if (member % 32 == 0) warps[member / 32] = summary;
    __syncthreads();
    summary = merge_all<kThreads / 32>(warps);
  }
  if (member == 0 && row < rows(args)) finish_rows<Epilogue>(args, row, &summary);
}
