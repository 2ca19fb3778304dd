#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

// There is one way for each length: timing on random data would say nothing about real masks.
void add_compact(const Problem& problem, Candidates& candidates) {
  constexpr std::int64_t kFlagsOfAThread = 16;
  // One block is through this many flags before a second kernel would have started.
  constexpr std::int64_t kMostForOneBlock = 1 << 15;
  // Every block adds up the counts of all.
  constexpr std::int64_t kMostBlocks = 1024;
  const std::vector<int> slots = problem.kernel.arguments();
  const Expr& length = problem.kernel.operands[0].space[0];
  const bool is_alone = length.upper() <= kMostForOneBlock;
  const int threads = is_alone && length.upper() > 256 * kFlagsOfAThread ? 1024 : 256;
  const Expr blocks = is_alone ? 1 : max(min(ceil_div(length, threads * kFlagsOfAThread), kMostBlocks), 1);
  Tactic& tactic = candidates.add(problem, is_alone ? "compact in one block" : "count and compact");
  const auto common = [&] {
    KernelSource source(problem, tactic);
    source.constant("kThreads", threads).size("length", length).pointer("mask", slots[0]);
    return source;
  };

  KernelSource write = common();
  if (!is_alone) {
    const int counts = tactic.add_workspace(DType::int64, blocks);
    common().pointer("block_counts", counts).launch("count_flags", blocks, threads);
    write.flag("SHARES_THE_WORK").pointer("block_counts", counts);
  }
  write.pointer("positions", slots[1]).pointer("count", slots[2]).launch("compact", blocks, threads);
}

}  // namespace tiercel::cuda
