// Pooling, and convolutions with so few channels in a group that they are windows too.
#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/pointwise/pointwise.h"
#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kWindowThreads = 128;

std::int64_t unrolled(const Expr& terms) {
  constexpr std::int64_t kMostUnrolledTerms = 49;
  return terms.upper() <= kMostUnrolledTerms ? std::max<std::int64_t>(terms.upper(), 1) : 4;
}

/// `term` is over (term, flat result).
void add_window_kernel(const Problem& problem, const ScalarProgram& term, ir::ScalarOp combine,
                       Candidates& candidates) {
  const ScalarProgram epilogue = flattened(problem.kernel.epilogue);
  const Expr& terms = term.space[0];
  const int widest = widest_vector(problem.kernel.epilogue.space.back(), preferred_width(problem, term));
  for (int width = widest; width >= std::max(widest / 2, 1); width /= 2) {
    const Expr vectors = epilogue.space[0] / width;
    KernelSource(problem, candidates.add(problem, fmt::format("window x{}", width)))
        .constant("kThreads", kWindowThreads)
        .constant("kUnrolled", unrolled(terms))
        .size("vectors", vectors)
        .size("terms", terms)
        .reduction(combine, term.instructions.back().dtype)
        .loader("Term", term, width)
        .epilogue(epilogue, width)
        .launch("window", ceil_div(vectors, kWindowThreads), kWindowThreads);
  }
}

/// `term` is over (term, flat result), and guarded against the padding.
void add_code_pool(const Problem& problem, const ScalarProgram& term, Candidates& candidates) {
  const DType dtype = term.instructions.back().dtype;
  if ((dtype != DType::int8 && dtype != DType::uint8) || !is_copyable(problem.slots, term, dtype)) return;
  const Expr& terms = term.space[0];
  const Expr vectors = term.space[1] / kRunBytes;
  KernelSource(problem, candidates.add(problem, "packed pool"))
      .type("Code", dtype)
      .constant("kThreads", kWindowThreads)
      .constant("kUnrolled", unrolled(terms))
      .size("vectors", vectors)
      .size("terms", terms)
      .locator("Term", term)
      .epilogue(flattened(problem.kernel.epilogue), 8)
      .launch("code_pool", ceil_div(vectors, kWindowThreads), kWindowThreads);
  candidates.prefer_last();
}

void add_separable_pool(const Problem& problem, const ir::WindowReduce& pool, Candidates& candidates) {
  const ScalarProgram& operand = problem.kernel.operands[0];
  const Shape& result = problem.kernel.epilogue.space;
  std::vector<int> outer = axes_between(0, static_cast<int>(result.size()));
  const auto is_plain = [&](int axis) { return pool.windows[axis] == ir::Window{1, 1, 1, 0, operand.space[axis]}; };
  std::erase_if(outer, [&](int axis) { return result[axis] == 1 && is_plain(axis); });
  if (pool.combine != ir::ScalarOp::max || outer.size() < 2) return;
  const int x_axis = outer.back();
  const int y_axis = outer[outer.size() - 2];
  outer.resize(outer.size() - 2);
  const auto slides = [](const ir::Window& w) {
    return w.size > 1 && w.size <= 17 && w.stride == 1 && w.dilation == 1;
  };
  const ir::Window& down = pool.windows[y_axis];
  const ir::Window& across = pool.windows[x_axis];
  if (!slides(down) || !slides(across) || !std::ranges::all_of(outer, is_plain)) return;
  const DType dtype = operand.instructions.back().dtype;
  if (item_size(dtype) > 4) return;

  const ScalarProgram planes = grouped(operand, {outer, {y_axis}, {x_axis}});
  const Shape halo{planes.space[0], down.output + down.size - 1, ceil_div(across.output + across.size - 1, 4) * 4};
  ir::IndexMap position{{Expr::index(0, halo[0])}, {}};
  add_window_axis(position, down, planes.space[1], Expr::index(1, halo[1]), 0);
  add_window_axis(position, across, planes.space[2], Expr::index(2, halo[2]), 0);
  constexpr int kTileHeight = 32;
  constexpr int kTileWidth = 64;
  constexpr int kPoolThreads = 256;
  KernelSource(problem, candidates.add(problem, "separable pool"))
      .constant("kThreads", kPoolThreads)
      .constant("kTileHeight", kTileHeight)
      .constant("kTileWidth", kTileWidth)
      .constant("kWindowHeight", down.size)
      .constant("kWindowWidth", across.size)
      .size("height", down.output)
      .size("width", across.output)
      .reduction(pool.combine, dtype)
      .loader("Padded", operand_at(planes, halo, position, lowest(dtype)), 4)
      .epilogue(grouped(problem.kernel.epilogue, {outer, {y_axis}, {x_axis}}), widest_vector(across.output, 4))
      .launch("separable_pool", halo[0] * ceil_div(down.output, kTileHeight) * ceil_div(across.output, kTileWidth),
              kPoolThreads);
  candidates.prefer_last();
}

}  // namespace

void add_windows(const Problem& problem, Candidates& candidates) {
  const auto& pool = *problem.kernel.anchored_by<ir::WindowReduce>();
  const ScalarProgram& operand = problem.kernel.operands[0];
  Shape taps;
  for (const ir::Window& window : pool.windows) taps.emplace_back(window.size);
  const Shape space{product(taps), product(problem.kernel.epilogue.space)};
  const std::vector<Expr> tap = unflatten(Expr::index(0, space[0]), taps);
  const std::vector<Expr> output = unflatten(Expr::index(1, space[1]), problem.kernel.epilogue.space);
  ir::IndexMap position;
  for (std::size_t axis = 0; axis < taps.size(); ++axis) {
    add_window_axis(position, pool.windows[axis], operand.space[axis], output[axis], tap[axis]);
  }
  const Scalar identity = ir::identity_of(pool.combine, operand.instructions.back().dtype);
  add_window_kernel(problem, operand_at(operand, space, position, identity), pool.combine, candidates);
  add_separable_pool(problem, pool, candidates);
  if (pool.combine == ir::ScalarOp::max) {
    add_code_pool(problem, guarded(operand.reindexed(space, position.coordinates), position.guards), candidates);
  }
}

void add_direct_convolution(const Problem& problem, const Product& product, Candidates& candidates) {
  const Shape space{product.depth(), tiercel::product(problem.kernel.epilogue.space)};
  const Expr k = Expr::index(0, space[0]);
  const std::vector<Expr> at =
      unflatten(Expr::index(1, space[1]), Shape{product.rows(), product.batch(), product.columns()});
  ScalarProgram term = product.left.reindexed(space, Shape{at[1], at[0], k});
  term.instructions.push_back(product.right.reindexed(space, Shape{at[1], at[2], k}).instructions[0]);
  // Constant weights are stored again with the channels innermost, as the image has them.
  Problem with_weights = problem;
  std::optional<int> transposed;
  const plan::Address& weights = *product.right.as_load();
  const Slot& slot = problem.slots[weights.buffer];
  if (slot.is_constant() && is_dense(weights, product.right.space) &&
      slot.elements == tiercel::product(product.right.space)) {
    const Expr channels = product.batch() * product.columns();
    transposed = static_cast<int>(problem.slots.size());
    with_weights.slots.push_back({Slot::Kind::derived, slot.dtype, slot.elements, weights.buffer,
                                  product.depth().constant(), 1, channels.constant()});
    term.instructions.back().what =
        plan::Load{{*transposed, k * channels + Expr::index(1, space[1]) % channels, {}, {}}};
  }
  for (int factor = 0; factor < 2 && is_code(product.arithmetic.element); ++factor) {
    const plan::Instruction widen{plan::Apply{ir::ScalarOp::cast, {factor}}, product.arithmetic.sum()};
    term.instructions.push_back(widen);
  }
  const int last = static_cast<int>(term.instructions.size()) - 1;
  const plan::Instruction multiply{plan::Apply{ir::ScalarOp::mul, {last - 1, last}}, term.instructions[last].dtype};
  term.instructions.push_back(multiply);
  add_window_kernel(with_weights, term, ir::ScalarOp::add, candidates);
  add_depthwise_runs(with_weights, transposed, candidates);
}

}  // namespace tiercel::cuda
