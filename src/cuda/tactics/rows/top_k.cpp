#include <algorithm>
#include <bit>
#include <limits>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

ScalarProgram by_rows(const ScalarProgram& program) {
  const int last = static_cast<int>(program.space.size()) - 1;
  return grouped(program, {axes_between(0, last), {last}});
}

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

  /// Sorts chunks, and merges them eight at a time. The last merge takes all that are left, so any size is right.
  void sort() {
    constexpr int kThreads = 256;
    constexpr int kWays = 8;
    // A size with no useful bound may be far larger than the one that is tuned for.
    const std::int64_t count =
        std::min(candidates().upper(), std::max<std::int64_t>(problem_->typical(candidates()), 1 << 20));
    std::int64_t span =
        std::clamp<std::int64_t>(static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count)), 64, 2048);
    const auto runs = [&] { return ceil_div(candidates(), span); };
    const auto kept = [&] { return rows() * runs() * min(top_k_->k, span); };
    const ScalarProgram epilogue = by_rows(problem_->kernel.epilogue);
    int keys = 0;
    int positions = 0;
    const auto give_results = [&](KernelSource& source, bool finishes) {
      if (finishes) {
        source.flag("FINISHES").epilogue(epilogue, 1, 2);
        return;
      }
      const bool has_long_keys = item_size(values_.instructions.back().dtype) == 8;
      const bool has_short_positions = candidates().upper() <= std::numeric_limits<std::int32_t>::max();
      keys = tactic_->add_workspace(has_long_keys ? DType::uint64 : DType::uint32, kept());
      positions = tactic_->add_workspace(has_short_positions ? DType::int32 : DType::int64, kept());
      source.pointer("kept_keys", keys).pointer("kept_positions", positions);
    };

    bool is_done = candidates().upper() <= span;
    KernelSource chunks = common(1);
    give_results(chunks, is_done);
    chunks.constant("kThreads", span / 2).launch("sort_chunks", rows() * runs(), static_cast<int>(span / 2));
    while (!is_done) {
      KernelSource merge = common(1);
      merge.constant("kThreads", kThreads)
          .constant("kWays", kWays)
          .size("rows", rows())
          .size("span", span)
          .size("runs", runs())
          .pointer("run_keys", keys)
          .pointer("run_positions", positions);
      const Expr blocks = ceil_div(kept(), kThreads);
      span *= kWays;
      is_done = span >= count;
      give_results(merge, is_done);
      merge.launch("merge_runs", blocks, kThreads);
    }
  }

 private:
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

/// Gives the comparisons that are left for the ranking.
double add_selection(const Problem& problem, Candidates& candidates) {
  const Expr& k = problem.kernel.anchored_by<ir::TopK>()->k;
  const int run = item_size(problem.kernel.operands[0].instructions.back().dtype) == 8 ? 8 : 16;
  // Ranking is quadratic. This many comparisons take about as long as one more stage.
  constexpr double kComparisonsForAStage = 5e6;
  Stages stages(problem, candidates.add(problem, "select and rank"));
  for (int stage = 0; stage < 6; ++stage) {
    // A size with no useful bound may be far larger than the one that is tuned for.
    const std::int64_t typical = problem.typical(stages.candidates());
    const std::int64_t count = std::min(stages.candidates().upper(), std::max<std::int64_t>(typical, 1 << 17));
    const auto comparisons = static_cast<double>(problem.typical(stages.rows())) * count * count;
    const auto threads =
        static_cast<int>(std::clamp<std::uint64_t>(std::bit_ceil<std::uint64_t>((count + run - 1) / run), 32, 1024));
    const bool shrinks = 2 * problem.typical(k) <= std::min<std::int64_t>(count, std::int64_t{threads} * run);
    if (comparisons < kComparisonsForAStage || !shrinks || (stage >= 3 && typical < count)) break;
    stages.select(threads, run);
  }
  stages.rank();
  const auto left = static_cast<double>(problem.typical(stages.candidates()));
  return static_cast<double>(problem.typical(stages.rows())) * left * left;
}

}  // namespace

void add_top_k(const Problem& problem, Candidates& candidates) {
  // Selection cannot shrink a row to less than k, and ranking more than this would be too slow even to time.
  constexpr std::int64_t kMostRanked = 8192;
  constexpr std::int64_t kShortestSorted = 128;
  constexpr double kComparisonsForASort = 2e8;
  const Expr& length = problem.kernel.operands[0].space.back();
  const bool can_select =
      problem.kernel.anchored_by<ir::TopK>()->k.upper() <= kMostRanked / 2 || length.upper() <= kMostRanked;
  const double comparisons = can_select ? add_selection(problem, candidates) : 0;
  if (can_select && problem.typical(length) < kShortestSorted) return;
  Stages(problem, candidates.add(problem, "sort and merge")).sort();
  if (comparisons > kComparisonsForASort) candidates.prefer_last();
}

}  // namespace tiercel::cuda
