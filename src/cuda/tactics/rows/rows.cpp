// Reduce, ArgReduce, Softmax and Norm, with a team of threads for each row.
#include "cuda/tactics/rows/rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kMostHeldElements = 64;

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
  Rows rows{grouped(kernel.operands[0], {across, along}), grouped(kernel.epilogue, {across, along})};
  int axis = static_cast<int>(space.size()) - 1;
  const auto take_run = [&](const std::vector<int>& axes) {
    Expr extent = 1;
    for (; axis >= 0 && (space[axis] == 1 || std::ranges::binary_search(axes, axis)); --axis) {
      extent = extent * space[axis];
    }
    return extent;
  };
  const Expr members = take_run(along);
  const Expr neighbours = take_run(across);
  if (axis >= 0) {
    rows.is_interleaved = members == 1;
    rows.neighbours = neighbours;
    rows.members = members;
  }
  return rows;
}

int threads_for(const Rows& rows, int team) {
  // Interleaved rows need eight neighbours to fill a sector.
  return std::clamp(team * (rows.is_interleaved ? 8 : 1), 128, 1024);
}

int held_vectors(const Rows& rows, int width, int team) {
  const std::int64_t per_thread = ceil_div(rows.length() / width, team).upper();
  const int most = kMostHeldElements / width / (threads_for(rows, team) > 512 ? 2 : 1);
  return per_thread <= most ? static_cast<int>(per_thread) : 0;
}

KernelSource team_source(const Problem& problem, Tactic& tactic, const Rows& rows, int width, int team) {
  KernelSource source(problem, tactic);
  source.constant("kThreads", threads_for(rows, team))
      .constant("kTeam", team)
      .constant("kInterleaved", rows.is_interleaved ? 1 : 0)
      .constant("kHeld", held_vectors(rows, width, team))
      .size("rows", rows.count())
      .size("length", rows.length())
      .loader("Operand", rows.operand, width);
  return source;
}

void add_teams(const Problem& problem, const Rows& rows, int width, int team, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  Tactic& tactic = candidates.add(problem, fmt::format("rows team {} x{}", team, width));
  if (const auto* reduce = kernel.anchored_by<ir::Reduce>()) {
    launch_reduce(problem, tactic, rows, reduce->combine, width, team);
    return;
  }
  const int threads = threads_for(rows, team);
  const int held = held_vectors(rows, width, team);
  const Expr blocks = ceil_div(rows.count(), threads / team);
  KernelSource source = team_source(problem, tactic, rows, width, team);
  if (const auto* search = kernel.anchored_by<ir::ArgReduce>()) {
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

ScalarProgram stores_to(const std::vector<int>& slots, const Shape& space, DType dtype) {
  ScalarProgram program{space, {}, {}};
  program.instructions.resize(slots.size());
  for (int result = 0; result < std::ssize(slots); ++result) {
    program.instructions[result] = {plan::AnchorResult{result}, dtype};
    program.stores.push_back({dense_address(slots[result], space), result, std::nullopt});
  }
  return program;
}

void launch_reduce(const Problem& problem, Tactic& tactic, const Rows& rows, ir::ScalarOp combine, int width,
                   int team) {
  const int threads = threads_for(rows, team);
  team_source(problem, tactic, rows, width, team)
      .reduction(combine, rows.dtype())
      .epilogue(flattened(rows.epilogue), 1)
      .launch("reduce", ceil_div(rows.count(), threads / team), threads);
}

void add_rows(const Problem& problem, Candidates& candidates) {
  const Rows rows = rows_of(problem.kernel);
  if (problem.kernel.anchored_by<ir::Scan>() != nullptr) {
    add_scans(problem, rows, candidates);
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
  add_columns(problem, rows, candidates);
}

}  // namespace tiercel::cuda
