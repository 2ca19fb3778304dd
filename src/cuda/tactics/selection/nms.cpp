#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

// There is one way for each shape: timing on random data would say nothing about real boxes.
void add_nms(const Problem& problem, Candidates& candidates) {
  // A longer row's best candidates are first copied to a pool, so that each batch of them need not search it all.
  constexpr std::int64_t kPool = 1 << 14;
  constexpr std::int64_t kLongestRun = 10;
  const plan::Kernel& kernel = problem.kernel;
  const ir::Nms& op = *kernel.anchored_by<ir::Nms>();
  const std::vector<int> slots = kernel.arguments();
  const Shape& scores = kernel.operands[ir::Nms::kScores].space;
  const Expr rows = scores[0] * scores[1];
  const Expr& length = scores[2];
  // Small blocks share a multiprocessor, where large ones would queue for it.
  const std::uint64_t most_threads = problem.typical(rows) > std::int64_t{2} * problem.processors() ? 256 : 1024;
  const auto threads = static_cast<int>(std::bit_ceil(std::clamp<std::uint64_t>(length.upper(), 64, most_threads)));
  const std::int64_t run = (std::min(length.upper(), kLongestRun * threads) + threads - 1) / threads;

  Tactic& tactic = candidates.add(problem, fmt::format("nms with {} threads", threads));
  KernelSource source(problem, tactic);
  source.constant("kThreads", threads)
      .constant("kRun", std::max<std::int64_t>(run, 1))
      .constant("kMostCandidates", op.most_candidates)
      .constant("kEnough", op.enough)
      .truth("kOrdersCorners", op.orders_corners)
      .size("length", length)
      .size("capacity", op.capacity(length))
      .size("rows_sharing_boxes", kernel.operands[ir::Nms::kBoxes].space[1] == 1 ? scores[1] : 1)
      .pointer("scores", slots[ir::Nms::kScores])
      .pointer("boxes", slots[ir::Nms::kBoxes])
      .pointer("most_kept", slots[ir::Nms::kMostKept])
      .pointer("most_overlap", slots[ir::Nms::kMostOverlap])
      .pointer("numbers", slots[kernel.operands.size()])
      .pointer("counts", slots[kernel.operands.size() + 1]);
  if (kernel.operands.size() > ir::Nms::kThreshold) {
    source.flag("HAS_THRESHOLD").pointer("threshold", slots[ir::Nms::kThreshold]);
  }
  if (length.upper() > kPool) {
    const int pools = tactic.add_workspace(DType::uint64, rows * min(length, kPool));
    source.flag("HAS_POOL").constant("kPool", kPool).pointer("pools", pools);
  }
  source.launch("nms", rows, threads);
}

}  // namespace tiercel::cuda
