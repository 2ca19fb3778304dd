#include "cpu/bands/profile.h"

#include <algorithm>

#include "cpu/expressions.h"
#include "cpu/steps/step.h"

namespace tiercel::cpu {
namespace {

/// The second operand of a product is the same for all lines.
bool is_weights(const plan::Kernel& kernel, std::size_t operand) {
  return operand == 1 && (kernel.anchored_by<ir::MatMul>() || kernel.anchored_by<ir::Conv>());
}

/// Null where the axis passes straight through.
const ir::Window* window_along(const plan::Kernel& kernel, int axis) {
  if (const auto* pool = kernel.anchored_by<ir::WindowReduce>()) return &pool->windows[axis];
  const auto* conv = kernel.anchored_by<ir::Conv>();
  return conv && axis > 0 ? &conv->windows[axis - 1] : nullptr;
}

bool can_cut(const plan::Kernel& kernel, int axis) {
  const int rank = rank_of(kernel.epilogue);
  if (axis + 1 >= rank || kernel.anchored_by<ir::Resample>() || kernel.anchored_by<ir::PackedMatMul>() ||
      product(kernel.epilogue.space) == 0)
    return false;
  const auto scatters = [](const plan::Store& store) { return !store.address.lookups.empty(); };
  if (std::ranges::any_of(kernel.epilogue.stores, scatters)) return false;
  if (!kernel.anchor) return true;
  for (int outer = 0; outer < axis; ++outer) {
    const ir::Window* window = window_along(kernel, outer);
    if (window && *window != ir::Window{.output = kernel.operands[0].space[outer]}) return false;
  }
  if (kernel.anchored_by<ir::MatMul>()) {
    const plan::ScalarProgram& right = kernel.operands[1];
    return std::ranges::none_of(axes_between(0, rank_of(right) - 2),
                                [&](int batch) { return uses_axis(*right.as_load(), batch); });
  }
  if (kernel.anchored_by<ir::Attention>()) return axis + 2 < rank;
  return std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.axes; }) return op.axes.empty() || op.axes.front() > axis;
        if constexpr (requires { op.axis; }) return op.axis > axis;
        return true;
      },
      *kernel.anchor);
}

Index lines_of(const plan::Address& address, const Shape& space, int axis, const plan::KernelBuffer& buffer) {
  const std::span<const Expr> leading = std::span(space).first(axis + 1);
  const Index count = product(leading).constant();
  if (!buffer.elements.is_constant() || count == 0 || buffer.elements.constant() % count != 0) return 0;
  const Index line = buffer.elements.constant() / count;
  const Expr within = address.offset - flatten(indices_of(leading), leading) * line;
  // No guard is negative where memory is touched, which bounds the columns of a split or a concatenation.
  Index lower = within.lower();
  Index upper = within.upper();
  for (const Expr& guard : address.guards) {
    lower = std::max(lower, (within - guard).lower());
    upper = std::min(upper, (within + guard).upper());
  }
  for (const plan::Lookup& lookup : address.lookups) {
    const Index reach = std::max<Index>(lookup.extent.constant() - 1, 0) * lookup.stride.constant();
    (reach < 0 ? lower : upper) += reach;
  }
  return lower >= 0 && upper < line ? space[axis].constant() : 0;
}

void estimate(const plan::Kernel& kernel, int axis, LineProfile& profile) {
  constexpr double kProductsPerCycle = 14;
  constexpr double kCyclesPerPass = 0.15;
  const auto results = static_cast<double>(product(kernel.epilogue.space).constant());
  profile.cycles = results * kCyclesPerPass * static_cast<double>(kernel.epilogue.instructions.size() + 2);
  if (kernel.anchored_by<ir::Attention>()) {
    const Shape& keys = kernel.operands[1].space;
    profile.cycles += 2 * results * static_cast<double>(keys[keys.size() - 2].constant()) / kProductsPerCycle;
  }
  if (kernel.operands.size() != 2) return;
  const Shape& weights = kernel.operands[1].space;
  const Index columns = kernel.epilogue.space.back().constant();
  const auto depth = static_cast<double>(
      kernel.anchored_by<ir::Conv>() ? product(std::span(weights).subspan(1)).constant() : weights.back().constant());
  profile.cycles += results * depth / (multiplies_bytes(kernel) ? 2 * kProductsPerCycle : kProductsPerCycle);
  profile.weight_bytes = depth * static_cast<double>(columns * (multiplies_bytes(kernel) ? 1 : sizeof(float)));
  profile.rows_per_line = extent_of(kernel.epilogue, axes_between(axis + 1, rank_of(kernel.epilogue) - 1));
}

plan::ScalarProgram cut(const plan::ScalarProgram& program, const Dims& outer_dims, Index outer, Range lines) {
  Shape space = program.space;
  const std::size_t axis = outer_dims.size();
  std::fill_n(space.begin(), axis, 1);
  space[axis] = lines.size();
  std::vector<Expr> indices = indices_of(space);
  indices[axis] = indices[axis] + lines.first;
  std::ranges::copy(unflatten(outer, to_shape(outer_dims)), indices.begin());
  return program.reindexed(std::move(space), indices);
}

}  // namespace

Range Range::joined(Range other) const {
  if (size() <= 0 || other.size() <= 0) return size() <= 0 ? other : *this;
  return {std::min(first, other.first), std::max(end, other.end)};
}

Range LineProfile::operand_range(Range results) const {
  const Index first = results.first * window.stride - window.pad.constant();
  const Index end = first + (results.size() - 1) * window.stride + (window.size - 1) * window.dilation + 1;
  return results.size() <= 0
             ? Range{}
             : Range{std::clamp<Index>(first, 0, operand_lines), std::clamp<Index>(end, 0, operand_lines)};
}

std::optional<LineProfile> profile_of(const plan::Kernel& kernel, int axis,
                                      const std::vector<plan::KernelBuffer>& buffers) {
  if (!can_cut(kernel, axis)) return std::nullopt;
  const Shape& space = kernel.epilogue.space;
  LineProfile profile = {.outer = evaluate(std::span(space).first(axis), {}), .lines = space[axis].constant()};
  profile.operand_lines = kernel.anchor ? kernel.operands[0].space[axis].constant() : profile.lines;
  if (const ir::Window* window = window_along(kernel, axis)) profile.window = *window;

  const auto note_loads = [&](const plan::ScalarProgram& program, bool is_operand, bool follows_lines) {
    for (const plan::Instruction& instruction : program.instructions) {
      const auto* load = std::get_if<plan::Load>(&instruction.what);
      if (!load) continue;
      const int buffer = load->address.buffer;
      profile.uses.push_back({buffer, false, is_operand,
                              follows_lines ? lines_of(load->address, program.space, axis, buffers[buffer]) : 0});
    }
  };
  for (std::size_t i = 0; i < kernel.operands.size(); ++i) note_loads(kernel.operands[i], true, !is_weights(kernel, i));
  note_loads(kernel.epilogue, false, true);
  for (const plan::Store& store : kernel.epilogue.stores) {
    const int buffer = store.address.buffer;
    profile.uses.push_back({buffer, true, false, lines_of(store.address, space, axis, buffers[buffer])});
  }
  estimate(kernel, axis, profile);
  return profile;
}

plan::Kernel cut(plan::Kernel kernel, const LineProfile& profile, Index outer, Range lines) {
  const Range read = profile.operand_range(lines);
  kernel.epilogue = cut(kernel.epilogue, profile.outer, outer, lines);
  for (std::size_t i = 0; i < kernel.operands.size(); ++i) {
    if (!is_weights(kernel, i)) kernel.operands[i] = cut(kernel.operands[i], profile.outer, outer, read);
  }
  const auto cut_axis = static_cast<int>(profile.outer.size());
  for (int axis = 0; axis <= cut_axis; ++axis) {
    auto* window = const_cast<ir::Window*>(window_along(kernel, axis));
    if (!window) continue;
    window->output = kernel.epilogue.space[axis];
    if (axis == cut_axis) window->pad = window->pad + read.first - lines.first * window->stride;
  }
  return kernel;
}

}  // namespace tiercel::cpu
