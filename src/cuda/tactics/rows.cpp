// Reduce, ArgReduce, Softmax, Norm and Scan.
#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kMostHeldElements = 64;

/// A problem over (row, position in the row).
struct Rows {
  ScalarProgram operand;
  ScalarProgram epilogue;
  bool is_interleaved;  ///< Whether neighbours in memory belong to different rows.

  [[nodiscard]] const Expr& count() const { return operand.space[0]; }
  [[nodiscard]] const Expr& length() const { return operand.space[1]; }
  [[nodiscard]] DType dtype() const { return operand.instructions.back().dtype; }
};

Rows rows_of(const plan::Kernel& kernel) {
  const std::vector<int> along = std::visit(
      [](const auto& op) {
        if constexpr (requires { op.axes; }) return op.axes;
        if constexpr (requires { op.axis; }) return std::vector{op.axis};
        return std::vector<int>{};
      },
      kernel.anchor.value_or(ir::Input{}));
  const Shape& space = kernel.operands[0].space;
  std::vector<int> across = axes_between(0, static_cast<int>(space.size()));
  std::erase_if(across, [&](int axis) { return space[axis] == 1 || std::ranges::binary_search(along, axis); });
  const bool is_interleaved = !across.empty() && !along.empty() && across.back() > along.back();
  return {grouped(kernel.operands[0], {across, along}), grouped(kernel.epilogue, {across, along}), is_interleaved};
}

void add_scan(const Problem& problem, const Rows& rows, const ir::Scan& scan, Candidates& candidates) {
  const bool is_serial =
      problem.typical(rows.length()) <= 32 || (rows.is_interleaved && problem.typical(rows.count()) >= 1024);
  const int threads = !is_serial && problem.typical(rows.length()) > 4096 ? 1024 : 128;
  KernelSource(problem, candidates.add(problem, is_serial ? "scan by thread" : "scan by block"))
      .constant("kThreads", threads)
      .constant("kRun", 8)
      .constant("kSerial", is_serial ? 1 : 0)
      .size("rows", rows.count())
      .size("length", rows.length())
      .reduction(scan.combine, rows.dtype())
      .loader("Operand", rows.operand)
      .epilogue(rows.epilogue, 1)
      .launch("scan", is_serial ? ceil_div(rows.count(), threads) : rows.count(), threads);
}

void add_teams(const Problem& problem, const Rows& rows, int width, int team, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  // Interleaved rows need eight neighbours to fill a sector.
  const int threads = std::clamp(team * (rows.is_interleaved ? 8 : 1), 128, 1024);
  const std::int64_t per_thread = ceil_div(rows.length() / width, team).upper();
  const int held = per_thread <= kMostHeldElements / width / (threads > 512 ? 2 : 1) ? static_cast<int>(per_thread) : 0;
  KernelSource source(problem, candidates.add(problem, fmt::format("rows team {} x{}", team, width)));
  source.constant("kThreads", threads)
      .constant("kTeam", team)
      .constant("kInterleaved", rows.is_interleaved ? 1 : 0)
      .constant("kHeld", held)
      .size("rows", rows.count())
      .size("length", rows.length())
      .loader("Operand", rows.operand, width);
  const Expr blocks = ceil_div(rows.count(), threads / team);

  if (const auto* reduce = kernel.anchored_by<ir::Reduce>()) {
    source.reduction(reduce->combine, rows.dtype())
        .epilogue(flattened(rows.epilogue), 1)
        .launch("reduce", blocks, threads);
  } else if (const auto* search = kernel.anchored_by<ir::ArgReduce>()) {
    source.constant("kLast", search->last ? 1 : 0)
        .reduction(search->largest ? ir::ScalarOp::max : ir::ScalarOp::min, rows.dtype())
        .epilogue(flattened(rows.epilogue), 1)
        .launch("arg_reduce", blocks, threads);
  } else {
    const auto* softmax = kernel.anchored_by<ir::Softmax>();
    const auto* norm = kernel.anchored_by<ir::Norm>();
    source.constant("kSoftmax", softmax != nullptr ? 1 : 0)
        .constant("kLog", softmax != nullptr && softmax->log ? 1 : 0)
        .constant("kCentred", norm != nullptr && norm->centred ? 1 : 0)
        .real("kEpsilon", norm != nullptr ? norm->epsilon : 0)
        .constant("kFetchesEarly",
                  held > 0 && held * width <= 24 && problem.typical(blocks) <= 4 * problem.processors() ? 1 : 0)
        .epilogue(rows.epilogue, width)
        .launch("normalize", blocks, threads);
  }
}

}  // namespace

void add_rows(const Problem& problem, Candidates& candidates) {
  const Rows rows = rows_of(problem.kernel);
  if (const auto* scan = problem.kernel.anchored_by<ir::Scan>()) {
    add_scan(problem, rows, *scan, candidates);
    return;
  }
  const int width = rows.is_interleaved ? 1 : widest_vector(rows.length(), preferred_width(problem, rows.operand));
  const auto vectors = static_cast<std::uint64_t>(std::max<std::int64_t>(problem.typical(rows.length()) / width, 1));
  const std::uint64_t largest = rows.is_interleaved ? 128 : 1024;
  // Small teams waste less on exchanges, and large ones fill the GPU where rows are few.
  std::set<int> tried;
  for (const std::uint64_t each :
       rows.is_interleaved ? std::array{8, 32, 2} : (width == 1 ? std::array{8, 16, 2} : std::array{2, 4, 1})) {
    const auto team = static_cast<int>(std::min(std::bit_ceil((vectors + each - 1) / each), largest));
    if (tried.insert(team).second) add_teams(problem, rows, width, team, candidates);
  }
}

}  // namespace tiercel::cuda
