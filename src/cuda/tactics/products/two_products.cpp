// Two products in one kernel, the second of which takes its left operand from the first's registers.
#include <algorithm>

#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/products/mma_tiles.h"
#include "cuda/tactics/products/pairs.h"

namespace tiercel::cuda {
namespace {

bool feeds_second(const Problem& problem, const Product& first, const Product& second) {
  const auto is_constant = [&](const Product& x) { return problem.slots[x.right.as_load()->buffer].is_constant(); };
  const DType element = first.arithmetic.element;
  const std::vector<plan::Store>& stores = first.epilogue.stores;
  return stores.size() == 1 && first.batch() == 1 && second.batch() == 1 && first.epilogue.space == second.left.space &&
         stores[0].address == *second.left.as_load() && !stores[0].combine && is_constant(first) &&
         is_constant(second) && fits_one_tile(first.depth()) && fits_one_tile(second.columns()) &&
         (is_16_bit_float(element) || element == DType::int8) && second.arithmetic.element == element &&
         is_code(first.epilogue.instructions[stores[0].value].dtype) == is_code(element) &&
         is_copyable(problem.slots, first.left, first.arithmetic.left_element) &&
         is_copyable(problem.slots, second.left, second.arithmetic.left_element);
}

/// What both kernels are given. The first epilogue works on vectors of `hidden_width`.
KernelSource source_for_both(const Problem& problem, Product first, const Product& second, int hidden_width,
                             Tactic& tactic) {
  std::vector<plan::Store>& stores = first.epilogue.stores;
  const int hidden = stores[0].value;
  if (problem.passes_privately) stores.clear();
  // A store to memory checks its own range.
  const DType unchecked = stores.empty() ? first.epilogue.instructions[hidden].dtype : first.arithmetic.element;
  stores.push_back({{kInRegisters, 0, {}, {}}, hidden, std::nullopt});
  KernelSource source(problem, tactic);
  source.narrowing("kHiddenFault", unchecked, first.arithmetic.element, problem.slots[problem.passed].overflow)
      .arithmetic(first.arithmetic)
      .constant("kDepth", first.depth().constant())
      .constant("kHidden", first.columns().constant())
      .constant("kTileN", second.columns().constant())
      .truth("kShuffledColumns", true)
      .size("rows", first.rows())
      .size("columns", second.columns())
      .epilogue(first.epilogue, hidden_width, 1, "Hidden")
      .epilogue(second.epilogue, 8);
  return source;
}

void add_mma_twice(const Problem& problem, const Product& first, const Product& second, int warps, int patches,
                   Candidates& candidates) {
  constexpr int kTileHidden = 32;
  constexpr int kMostSums = 128;
  const auto columns = static_cast<int>(second.columns().constant());
  const int rows = 16 * patches * warps;
  const int row_bytes = stored_row_bytes(2 * static_cast<int>(first.depth().constant()));
  const int stage_bytes = kTileHidden * (row_bytes + (2 * columns));
  const int stages = std::min((problem.target->shared_bytes_each(1) - (rows * row_bytes)) / stage_bytes,
                              problem.target->capabilities().copies_async ? 3 : 2);
  const auto is_copied = [&](const Product& x) { return is_copyable(problem.slots, x.right, x.arithmetic.element); };
  if (stages < 2 || patches * columns / 2 > kMostSums || !first.columns().is_multiple_of(kTileHidden) ||
      !is_copied(first) || !is_copied(second)) {
    return;
  }
  source_for_both(problem, first, second, 2, candidates.add(problem, fmt::format("mma twice {} warps {}", rows, warps)))
      .constant("kWarps", warps)
      .constant("kPatchesDown", patches)
      .constant("kStages", stages)
      .locator("Left", first.left)
      .locator("First", first.right)
      .locator("Second", second.right)
      .launch("gemm_twice_mma", ceil_div(first.rows(), rows), 32 * warps, (rows * row_bytes) + (stages * stage_bytes));
}

constexpr int kTileHidden = 64;

/// Roughly what a thread of `gemm_twice.cuh` needs. It holds the first epilogue's loads for a whole step.
int registers_for(const Problem& problem, const Product& first, const Product& second) {
  constexpr int kForAddresses = 20;
  int registers = (kTileHidden / 2) + (static_cast<int>(second.columns().constant()) / 2) +
                  (kTileHidden * first.arithmetic.bytes() / 8) + kForAddresses;
  for (const plan::Instruction& instruction : first.epilogue.instructions) {
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    if (load == nullptr || !load->address.offset.uses_index(2)) continue;
    const auto bytes = static_cast<int>(item_size(problem.slots[load->address.buffer].dtype));
    registers += kTileHidden / 16 * bytes * (load->address.offset.uses_index(1) ? 2 : 1);
  }
  return registers;
}

void add_wgmma_twice(const Problem& problem, const Product& first, const Product& second, int warpgroups,
                     Candidates& candidates) {
  constexpr int kMostStages = 12;
  const Arithmetic& arithmetic = first.arithmetic;
  const auto depth = static_cast<int>(first.depth().constant());
  const auto columns = static_cast<int>(second.columns().constant());
  const auto steps = static_cast<int>(first.columns().constant() / kTileHidden);
  const int fixed_bytes = (64 * warpgroups * depth * arithmetic.bytes()) + kSharedOverhead;
  const int stage_bytes = kTileHidden * (depth + columns) * arithmetic.bytes();
  const auto stages_with = [&](int resident) {
    const int room = (problem.target->shared_bytes_each(resident) - fixed_bytes) / stage_bytes;
    return steps <= std::min(room, kMostStages) ? steps : std::min(room, 4);
  };
  // The kernel refills a stage two steps after its use, so a ring needs three.
  int resident = 4 / warpgroups;
  while (resident > 0 && (stages_with(resident) < std::min(steps, 3) ||
                          registers_each(resident, 4 * warpgroups) < registers_for(problem, first, second))) {
    --resident;
  }
  if (resident == 0) return;

  Tactic tactic{fmt::format("wgmma twice {}", 64 * warpgroups), problem.slots, {}};
  const auto shuffled = derived_weights(second.right, tactic, 1, 1, Slot::Part::shuffled);
  if (!shuffled) return;
  const int panel = widest_vector(depth, arithmetic.elements_in(128));
  const auto rows = describe_boxes(first.left, arithmetic, 64, panel);
  auto first_weights = describe_boxes(first.right, arithmetic, kTileHidden, panel);
  auto second_weights = describe_boxes(*shuffled, arithmetic, columns, kTileHidden);
  if (!rows || !first_weights || !second_weights) return;
  shuffle_rows(first_weights->map);
  shuffle_rows(second_weights->map);
  source_for_both(problem, first, second, 8, tactic)
      .constant("kWarpgroups", warpgroups)
      .constant("kStages", stages_with(resident))
      .constant("kBlocksPerProcessor", resident)
      .constant("kPanel", panel)
      .tensor_map("row_map", rows->map)
      .tensor_map("first_map", first_weights->map)
      .tensor_map("second_map", second_weights->map)
      .shared_product("expand", arithmetic, kTileHidden)
      .register_product("contract", second.arithmetic, columns, false)
      .launch("gemm_twice", min(ceil_div(first.rows(), 64 * warpgroups), resident * problem.processors()),
              128 * warpgroups, fixed_bytes + (stages_with(resident) * stage_bytes));
  candidates.tactics.push_back(std::move(tactic));
}

}  // namespace

void add_two_products(const Problem& problem, const Product& first, const Product& second, Candidates& candidates) {
  if (!feeds_second(problem, first, second)) return;
  if (first.arithmetic.suits_wgmma(*problem.target)) {
    if (!first.columns().is_multiple_of(kTileHidden)) return;
    // More warpgroups share the weights' loads, which pays only once every multiprocessor has work.
    const std::int64_t most = 1 + (problem.typical(first.rows()) / (std::int64_t{48} * problem.processors()));
    for (int warpgroups = 1; warpgroups <= std::min<std::int64_t>(most, 4); ++warpgroups)
      add_wgmma_twice(problem, first, second, warpgroups, candidates);
  } else if (problem.passes_privately && is_16_bit_float(first.arithmetic.element)) {
    for (const auto& [warps, patches] : {std::pair{4, 2}, {8, 1}, {4, 1}})
      add_mma_twice(problem, first, second, warps, patches, candidates);
  }
}

}  // namespace tiercel::cuda
