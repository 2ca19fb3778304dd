// Reduce, ArgReduce, Softmax and Norm on rows that are long or interleaved. They are seen as the columns of a matrix
// that is contiguous across them. Blocks summarise parts of the columns, the summaries merge in a fixed order, and for
// Softmax and Norm one more launch rescales the elements.
#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/rows/rows.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kColumnThreads = 256;
/// With four loads of 16 bytes in flight for each thread, this many blocks on a multiprocessor saturate the memory.
constexpr int kResidentBlocks = 4;
/// A longer run is worth reading as a row of its own, which leaves fewer summaries.
constexpr std::int64_t kMostMembers = 128;

int power_of_two_for(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(count, 1, most))));
}

bool takes_turns(const Rows& rows) {
  return rows.neighbours != 1 && rows.members.is_constant() && rows.members != 0 &&
         rows.members.constant() <= kMostMembers;
}

class Columns {
 public:
  Columns(const Problem& problem, const Rows& rows) : problem_(&problem), rows_(&rows) {
    const int most = std::min(preferred_width(problem, rows.operand), value_bytes() > 4 ? 4 : 8);
    const bool in_turns = takes_turns(rows);
    const Expr line = in_turns ? rows.neighbours * rows.members : widest_vector(rows.length(), most);
    width_ = widest_vector(line, most);
    members_ = in_turns ? rows.members.constant() : width_;
    group_ = widest_vector(members_, width_);
    space_ = {rows.length() / members_, rows.count() * members_};

    each_ = static_cast<int>(std::clamp<std::int64_t>(height().upper(), 1, width_ >= 4 ? 4 : 8));
    // A strip is a cache line or two wide, and wider where the columns are too short for the threads.
    const int wide_enough = width_ < 4 ? 32 : (line.is_multiple_of(16 * width_) ? 16 : 8);
    // Threads share a column only as far as it takes to fill the GPU.
    const std::int64_t spare = wave() * kColumnThreads / std::max<std::int64_t>(problem.typical(vectors()), 1);
    const int levels = power_of_two_for(std::min(problem.typical(ceil_div(height(), each_)), spare), kColumnThreads);
    lanes_ = std::max(power_of_two_for(problem.typical(line) / width_, wide_enough), kColumnThreads / levels);
  }

  [[nodiscard]] int width() const { return width_; }

  void launch(Tactic& tactic) const {
    const plan::Kernel& kernel = problem_->kernel;
    if (kernel.anchored_by<ir::Softmax>() == nullptr && kernel.anchored_by<ir::Norm>() == nullptr) {
      summarize(tactic, flattened(rows_->epilogue), 1);
      return;
    }
    const int shifts = tactic.add_workspace(rows_->partial_type(), rows_->count());
    const int factors = tactic.add_workspace(rows_->partial_type(), rows_->count());
    summarize(tactic, stores_to({shifts, factors}, {rows_->count()}, rows_->partial_type()), 2);
    rescale(tactic, shifts, factors);
  }

 private:
  [[nodiscard]] const Expr& height() const { return space_[0]; }
  [[nodiscard]] Expr vectors() const { return space_[1] / width_; }
  [[nodiscard]] Expr strips() const { return ceil_div(vectors(), lanes_); }
  [[nodiscard]] Expr slabs() const { return ceil_div(height(), kColumnThreads / lanes_ * each_); }
  [[nodiscard]] std::int64_t wave() const { return std::int64_t{kResidentBlocks} * problem_->processors(); }
  [[nodiscard]] int value_bytes() const { return static_cast<int>(item_size(rows_->partial_type())); }
  [[nodiscard]] int summary_bytes() const { return value_bytes() > 4 ? 32 : 16; }

  [[nodiscard]] ScalarProgram in_columns(const ScalarProgram& program) const {
    const Expr column = Expr::index(1, space_[1]);
    return program.reindexed(space_, Shape{column / members_, Expr::index(0, height()) * members_ + column % members_});
  }

  /// What `summary.cuh` is given.
  [[nodiscard]] KernelSource summary_source(Tactic& tactic) const {
    const plan::Kernel& kernel = problem_->kernel;
    KernelSource source(*problem_, tactic);
    ir::ScalarOp combine = ir::ScalarOp::add;
    if (const auto* reduce = kernel.anchored_by<ir::Reduce>()) {
      combine = reduce->combine;
      source.flag("SUMMARY_TOTAL");
    } else if (const auto* search = kernel.anchored_by<ir::ArgReduce>()) {
      combine = search->largest ? ir::ScalarOp::max : ir::ScalarOp::min;
      source.flag("SUMMARY_POSITION")
          .constant("kLargest", search->largest ? 1 : 0)
          .constant("kLast", search->last ? 1 : 0);
    } else if (const auto* norm = kernel.anchored_by<ir::Norm>()) {
      source.flag("SUMMARY_MOMENTS").constant("kCentred", norm->centred ? 1 : 0).real("kEpsilon", norm->epsilon);
    } else {
      source.flag("SUMMARY_SOFTMAX").constant("kLog", kernel.anchored_by<ir::Softmax>()->log ? 1 : 0);
    }
    source.constant("kThreads", kColumnThreads)
        .constant("kSummaryBytes", summary_bytes())
        .size("length", rows_->length())
        .reduction(combine, rows_->dtype());
    return source;
  }

  /// `epilogue` is over the rows.
  void summarize(Tactic& tactic, const ScalarProgram& epilogue, int results) const {
    const int strands = width_ / group_;
    const bool needs_no_parts = slabs().upper() <= 2 || strips().lower() >= wave() / 2;
    const Expr parts = needs_no_parts ? 1 : max(min(slabs(), wave() / max(strips(), 1)), 1);
    KernelSource source = summary_source(tactic);
    source.constant("kResident", kResidentBlocks / (summary_bytes() * strands > 64 ? 2 : 1))
        .constant("kLanes", lanes_)
        .constant("kEach", each_)
        .constant("kGroup", group_)
        .size("height", height())
        .size("vectors", vectors())
        .size("parts", parts)
        .loader("Operand", in_columns(rows_->operand), width_);
    if (needs_no_parts && members_ == group_) {
      source.flag("FINISHES")
          .epilogue(epilogue, strands, results)
          .launch("summarize_columns", strips(), kColumnThreads);
      return;
    }
    const Expr count = parts * (members_ / group_);
    // The second bound says that the most parts and the most rows do not come together.
    const Expr all = min(rows_->count() * count, max(strips(), wave()) * lanes_ * strands);
    const int summaries = tactic.add_workspace(DType::uint8, all * summary_bytes());
    source.pointer("summaries", summaries).launch("summarize_columns", strips() * parts, kColumnThreads);

    const std::int64_t typical = problem_->typical(count);
    const int team = typical > 128 ? kColumnThreads : power_of_two_for(typical / 2, 32);
    summary_source(tactic)
        .constant("kTeam", team)
        .size("rows", rows_->count())
        .size("count", count)
        .pointer("summaries", summaries)
        .epilogue(epilogue, 1, results)
        .launch("merge_summaries", ceil_div(rows_->count(), kColumnThreads / team), kColumnThreads);
  }

  void rescale(Tactic& tactic, int shifts, int factors) const {
    const auto by_column = [&](int slot) {
      return load_of({slot, Expr::index(0, space_[1]) / members_, {}, {}}, {space_[1]}, rows_->partial_type());
    };
    const auto* softmax = problem_->kernel.anchored_by<ir::Softmax>();
    KernelSource(*problem_, tactic)
        .constant("kThreads", kColumnThreads)
        .constant("kLanes", lanes_)
        .constant("kEach", each_)
        .constant("kSoftmax", softmax != nullptr ? 1 : 0)
        .constant("kLog", softmax != nullptr && softmax->log ? 1 : 0)
        .size("height", height())
        .size("vectors", vectors())
        .loader("Operand", in_columns(rows_->operand), width_)
        .loader("Shift", by_column(shifts), width_)
        .loader("Factor", by_column(factors), width_)
        .epilogue(in_columns(rows_->epilogue), width_)
        .launch("rescale_columns", strips() * slabs(), kColumnThreads);
  }

  const Problem* problem_;
  const Rows* rows_;
  Shape space_;           ///< The matrix's height and columns.
  std::int64_t members_;  ///< A row's columns.
  int width_;             ///< A thread's columns.
  int group_;             ///< How many of those surely belong to one row.
  int each_;              ///< The vectors that a thread loads at a time.
  int lanes_;             ///< A block's vectors, side by side.
};

}  // namespace

void add_columns(const Problem& problem, const Rows& rows, Candidates& candidates) {
  const std::int64_t count = problem.typical(rows.count());
  const std::int64_t length = problem.typical(rows.length());
  const Columns columns(problem, rows);
  const bool in_turns = takes_turns(rows);
  const bool is_long = length >= (in_turns ? 2048 : 8192) && count < (in_turns ? 32 : 4) * problem.processors();
  const bool gains_vectors = in_turns && columns.width() > 1 && count * length >= 1 << 14;
  if (!is_long && !gains_vectors) return;
  columns.launch(candidates.add(problem, fmt::format("columns x{}", columns.width())));
  // More launches cost a few microseconds, which a small tensor does not win back.
  if (count * length >= 1 << 18 && (in_turns || length >= 1 << 15)) candidates.prefer_last();
}

}  // namespace tiercel::cuda
