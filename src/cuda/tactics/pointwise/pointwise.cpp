#include "cuda/tactics/pointwise/pointwise.h"

#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"
#include "plan/program_writer.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kThreads = 256;

/// Vectors pay only where there are threads enough without them.
int width_for(const Problem& problem, const ScalarProgram& program) {
  const Expr count = product(program.space);
  int width = widest_vector(count, preferred_width(problem, program));
  while (width > 1 && problem.typical(count) / width < 4096) width /= 2;
  return width;
}

/// An axis other than the last along which some large tensor is contiguous.
std::optional<int> crossing_axis(const ScalarProgram& program) {
  const int last = static_cast<int>(program.space.size()) - 1;
  for (const plan::Address& address : addresses_of(program)) {
    if (last < 1 || !address.offset.uses_index(last)) continue;
    for (int axis = last - 1; axis >= 0; --axis) {
      if (plan::stride_along(address.offset, program.space, axis) == Expr(1)) return axis;
    }
  }
  return std::nullopt;
}

/// Runs of `run` elements along the last axis, and then steps along `axis`: a warp fills whole sectors both ways.
ScalarProgram in_strips(const ScalarProgram& program, int axis, int run) {
  Shape space = program.space;
  space.back() = space.back() / run;
  space.emplace_back(run);
  const int last = static_cast<int>(program.space.size()) - 1;
  std::vector<Expr> indices = indices_of(space);
  indices[last] = indices[last] * run + indices.back();
  std::vector<int> order = axes_between(0, last + 1);
  order.erase(order.begin() + axis);
  order.insert(order.end(), {axis, last + 1});
  return grouped(program.reindexed(space, indices), {order});
}

}  // namespace

void launch_flat(const Problem& problem, Tactic& tactic, const ScalarProgram& flat, int width) {
  const Expr vectors = flat.space[0] / width;
  KernelSource(problem, tactic)
      .constant("kThreads", kThreads)
      .size("vectors", vectors)
      .epilogue(flat, width, 0)
      .launch("pointwise", ceil_div(vectors, kThreads), kThreads);
}

void launch_pointwise(const Problem& problem, Tactic& tactic, const ScalarProgram& program) {
  launch_flat(problem, tactic, flattened(program), widest_vector(product(program.space), 8));
}

void add_pointwise(const Problem& problem, Candidates& candidates) {
  const ScalarProgram& program = problem.kernel.epilogue;
  const int width = width_for(problem, program);
  launch_flat(problem, candidates.add(problem, fmt::format("pointwise x{}", width)), flattened(program), width);

  const std::optional<int> axis = crossing_axis(program);
  if (const int run = axis ? widest_vector(program.space.back(), 4 * width) : 0; width > 1 && run >= width) {
    launch_flat(problem, candidates.add(problem, fmt::format("pointwise strips x{}", width)),
                in_strips(program, *axis, run), width);
    candidates.prefer_last();
  }
  add_layout_changes(problem, candidates);
}

}  // namespace tiercel::cuda
