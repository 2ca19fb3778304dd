#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

/// Each stage keeps k of every chunk of candidates, until few enough are left to be ranked against each other.
class Stages {
 public:
  Stages(const Problem& problem, Tactic& tactic)
      : problem_(&problem),
        tactic_(&tactic),
        top_k_(problem.kernel.anchored_by<ir::TopK>()),
        values_(by_rows(problem.kernel.operands[0])) {}

  [[nodiscard]] const Expr& rows() const { return values_.space[0]; }
  [[nodiscard]] const Expr& candidates() const { return values_.space[1]; }

  void select(int threads, int run) {
    const std::int64_t chunk = std::int64_t{threads} * run;
    const Expr whole_chunks = candidates() / chunk;
    const Shape kept{rows(), whole_chunks * top_k_->k + min(top_k_->k, candidates() % chunk)};
    const DType dtype = values_.instructions.back().dtype;
    const int values = tactic_->add_workspace(dtype, product(kept));
    const int positions = tactic_->add_workspace(DType::int64, product(kept));
    KernelSource source = common(widest_vector(candidates(), 4));
    source.constant("kThreads", threads)
        .constant("kRun", run)
        .size("survivors", kept[1])
        .pointer("kept_values", values)
        .pointer("kept_positions", positions)
        .launch("top_k_select", rows() * ceil_div(candidates(), chunk), threads);
    values_ = load_of(dense_address(values, kept), kept, dtype);
    positions_ = positions;
  }

  void rank() {
    constexpr int kThreads = 256;
    const int team = problem_->typical(candidates()) >= 256 ? 32 : 1;
    KernelSource source = common(1);
    source.constant("kThreads", kThreads)
        .constant("kTeam", team)
        .size("rows", rows())
        .epilogue(by_rows(problem_->kernel.epilogue), 1, 2)
        .launch("top_k_rank", ceil_div(rows() * candidates(), kThreads / team), kThreads);
  }

 private:
  static ScalarProgram by_rows(const ScalarProgram& program) {
    const int last = static_cast<int>(program.space.size()) - 1;
    return grouped(program, {axes_between(0, last), {last}});
  }

  KernelSource common(int width) {
    KernelSource source(*problem_, *tactic_);
    source.constant("kLargest", top_k_->largest ? 1 : 0)
        .constant("kFirstStage", positions_ ? 0 : 1)
        .size("candidates", candidates())
        .size("k", top_k_->k)
        .loader("Operand", values_, width);
    if (positions_) source.pointer("earlier_positions", *positions_);
    return source;
  }

  const Problem* problem_;
  Tactic* tactic_;
  const ir::TopK* top_k_;
  ScalarProgram values_;
  std::optional<int> positions_;
};

}  // namespace

void add_top_k(const Problem& problem, Candidates& candidates) {
  const Expr& k = problem.kernel.anchored_by<ir::TopK>()->k;
  const int run = item_size(problem.kernel.operands[0].instructions.back().dtype) == 8 ? 8 : 16;
  // Ranking is quadratic. This many comparisons take about as long as one more stage.
  constexpr double kComparisonsForAStage = 4e7;
  Stages stages(problem, candidates.add(problem, "select and rank"));
  for (int stage = 0; stage < 6; ++stage) {
    // A size with no useful bound may be far larger than the one that is tuned for.
    const std::int64_t typical = problem.typical(stages.candidates());
    const std::int64_t count = std::min(stages.candidates().upper(), std::max<std::int64_t>(typical, 1 << 17));
    const auto comparisons = static_cast<double>(problem.typical(stages.rows())) * count * count;
    const auto threads =
        static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil<std::uint64_t>((count + run - 1) / run), 32, 1024));
    const bool shrinks = 2 * problem.typical(k) <= std::min<std::int64_t>(count, std::int64_t{threads} * run);
    if (comparisons < kComparisonsForAStage || !shrinks || (stage >= 2 && typical < count)) break;
    stages.select(threads, run);
  }
  stages.rank();
}

}  // namespace tiercel::cuda
