#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/pointwise/pointwise.h"
#include "cuda/tactics/programs.h"
#include "plan/program_writer.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kTransposeThreads = 256;
constexpr std::int64_t kTileSide = 64;

/// The axes, outermost first, that together run through memory with no gap. It stops at one that is `taken`.
std::vector<int> contiguous_axes(const plan::Address& address, const Shape& space, const std::vector<int>& taken = {}) {
  std::vector<int> free = axes_between(0, static_cast<int>(space.size()));
  std::erase_if(free, [&](int axis) { return space[axis] == 1 || std::ranges::count(taken, axis) > 0; });
  std::vector<int> run;
  Expr length = 1;
  const auto goes_on = [&](int axis) { return plan::stride_along(address.offset, space, axis) == length; };
  for (auto next = std::ranges::find_if(free, goes_on); next != free.end();
       next = std::ranges::find_if(free, goes_on)) {
    run.insert(run.begin(), *next);
    length = length * space[*next];
    free.erase(next);
  }
  return run;
}

/// The load of the largest tensor that is contiguous along some axis.
const plan::Address* main_load(const Problem& problem, const ScalarProgram& program) {
  const plan::Address* best = nullptr;
  const auto size = [&](const plan::Address* address) {
    return problem.typical(problem.slots[address->buffer].elements);
  };
  for (const plan::Instruction& instruction : program.instructions) {
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    if (load == nullptr || contiguous_axes(load->address, program.space).empty()) continue;
    if (best == nullptr || size(&load->address) > size(best)) best = &load->address;
  }
  return best;
}

/// The program's axes in three groups.
struct Crossing {
  std::vector<int> outer, reads, writes;
};

void add_transpose(const Problem& problem, const Crossing& axes, Candidates& candidates) {
  const ScalarProgram& program = problem.kernel.epilogue;
  const plan::Store& store = program.stores[0];
  ScalarProgram values = program;
  values.remove_dead_instructions();
  values.stores.clear();
  values = grouped(values, {axes.outer, axes.writes, axes.reads});
  ScalarProgram stores{program.space, {{plan::AnchorResult{0}, values.instructions.back().dtype}}, {store}};
  stores.stores[0].value = 0;

  const Expr& writes = values.space[1];
  const Expr& reads = values.space[2];
  const int read_width = widest_vector(reads, preferred_width(problem, values));
  const int write_width = widest_vector(writes, preferred_width(problem, stores));
  // A short side is taken whole, and the other grows to match.
  const auto side = [](const Expr& own, const Expr& other) {
    const std::int64_t across =
        other.is_constant() ? std::clamp<std::int64_t>(other.constant(), 4, kTileSide) : kTileSide;
    const auto room = static_cast<std::uint64_t>(kTileSide * kTileSide / across);
    const auto most = static_cast<std::int64_t>(std::bit_floor(room));
    return own.is_constant() ? std::min(own.constant(), most) : most;
  };
  const std::int64_t tile_reads = side(reads, writes);
  const std::int64_t tile_writes = side(writes, tile_reads);
  KernelSource(problem, candidates.add(problem, fmt::format("transpose x{} x{}", read_width, write_width)))
      .constant("kThreads", kTransposeThreads)
      .constant("kTileReads", tile_reads)
      .constant("kTileWrites", tile_writes)
      .size("reads", reads)
      .size("writes", writes)
      .loader("Operand", values, read_width)
      .epilogue(grouped(stores, {axes.outer, axes.reads, axes.writes}), write_width)
      .launch("transpose", values.space[0] * ceil_div(reads, tile_reads) * ceil_div(writes, tile_writes),
              kTransposeThreads);
  candidates.prefer_last();
}

/// Where a small tensor with its channels last is enlarged into planes, it is cheaper to make planes of the small one.
void add_from_planes(const Problem& problem, const Crossing& axes, int source, Candidates& candidates) {
  ScalarProgram program = problem.kernel.epilogue;
  const Slot& slot = problem.slots[source];
  const Expr& count = program.space[axes.reads.back()];
  if (!count.is_constant() || !slot.elements.is_multiple_of(count.constant()) ||
      4 * problem.typical(slot.elements) > problem.typical(product(program.space))) {
    return;
  }
  const std::int64_t channels = count.constant();
  const Expr channel = Expr::index(axes.reads.back(), count);
  const Expr pixels = slot.elements / channels;
  const auto planes = static_cast<int>(problem.slots.size());
  const DType dtype = slot.dtype;
  for (plan::Instruction& instruction : program.instructions) {
    auto* load = std::get_if<plan::Load>(&instruction.what);
    if (load == nullptr || load->address.buffer != source) continue;
    plan::Address& address = load->address;
    if (!(address.offset - channel).is_multiple_of(channels)) return;
    address.buffer = planes;
    address.offset = channel * pixels + (address.offset - channel) / channels;
    for (plan::Lookup& lookup : address.lookups) {
      if (!lookup.stride.is_multiple_of(channels)) return;
      lookup.stride = lookup.stride / channels;
    }
  }
  Tactic& tactic = candidates.add(problem, "pointwise from planes");
  tactic.add_workspace(dtype, slot.elements);
  const Shape space{channels, pixels};
  ScalarProgram copy =
      load_of({source, Expr::index(1, pixels) * channels + Expr::index(0, channels), {}, {}}, space, dtype);
  copy.stores.push_back({dense_address(planes, space), 0, std::nullopt});
  launch_pointwise(problem, tactic, copy);
  const ScalarProgram flat = flattened(grouped(program, {axes.outer, axes.reads, axes.writes}));
  const int width = widest_vector(program.space[axes.writes.back()],
                                  item_size(problem.slots[program.stores[0].address.buffer].dtype) > 2 ? 4 : 8);
  launch_flat(problem, tactic, flat, width);
  candidates.prefer_last();
}

}  // namespace

void add_layout_changes(const Problem& problem, Candidates& candidates) {
  const ScalarProgram& program = problem.kernel.epilogue;
  const plan::Address* load = main_load(problem, program);
  // A small tensor stays in the cache, and has too few tiles.
  if (load == nullptr || program.stores.size() != 1 || !program.stores[0].address.lookups.empty() ||
      problem.typical(product(program.space)) < 4 * kTileSide * kTileSide) {
    return;
  }
  Crossing axes;
  axes.writes =
      contiguous_axes(program.stores[0].address, program.space, {contiguous_axes(*load, program.space).back()});
  axes.reads = contiguous_axes(*load, program.space, axes.writes);
  if (axes.writes.empty()) return;
  axes.outer = axes_between(0, static_cast<int>(program.space.size()));
  std::erase_if(axes.outer, [&](int axis) {
    return std::ranges::count(axes.reads, axis) + std::ranges::count(axes.writes, axis) > 0;
  });
  const auto extent = [&](const std::vector<int>& group) {
    std::int64_t count = 1;
    for (const int axis : group) count *= problem.typical(program.space[axis]);
    return count;
  };
  if (extent(axes.reads) * extent(axes.writes) >= kTransposeThreads) add_transpose(problem, axes, candidates);
  add_from_planes(problem, axes, load->buffer, candidates);
}

}  // namespace tiercel::cuda
