// A matrix product joined with a second product after it, or with a norm on either side.
#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/products/mma_tiles.h"
#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

constexpr int kWidestRow = 256;

bool fits_one_tile(const Expr& columns) {
  return columns.is_constant() && columns.is_multiple_of(kPatchColumns) && columns.constant() <= kWidestRow;
}

bool loads_from(const ScalarProgram& program, int slot) {
  return std::ranges::any_of(program.instructions, [&](const plan::Instruction& instruction) {
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    return load != nullptr && load->address.buffer == slot;
  });
}

/// Appends the next kernel's operand to the epilogue, which holds the element that it would load from `passed`.
/// Its value is left in the epilogue's registers. False if it loads another element.
bool append_operand(ScalarProgram& epilogue, const plan::Store& passed, const ScalarProgram& operand) {
  std::vector<int> numbers;
  for (plan::Instruction instruction : operand.instructions) {
    instruction.for_each_operand([&](int& value) { value = numbers[value]; });
    const auto* load = std::get_if<plan::Load>(&instruction.what);
    if (load != nullptr && load->address == passed.address) {
      numbers.push_back(passed.value);
      continue;
    }
    if (load != nullptr && (load->address.buffer == passed.address.buffer || !load->address.lookups.empty()))
      return false;
    numbers.push_back(static_cast<int>(epilogue.instructions.size()));
    epilogue.instructions.push_back(std::move(instruction));
  }
  epilogue.stores.push_back({{kInRegisters, 0, {}, {}}, numbers.back(), std::nullopt});
  return true;
}

void add_norm(const Problem& problem, const plan::Kernel& next, Product product, Candidates& candidates) {
  const Shape& space = next.epilogue.space;
  const auto& norm = *next.anchored_by<ir::Norm>();
  std::vector<plan::Store>& stores = product.epilogue.stores;
  const auto found = std::ranges::find(stores, problem.passed, [](const plan::Store& x) { return x.address.buffer; });
  const plan::Store passed = *found;  // NOLINT(performance-unnecessary-copy-initialization): it is erased below.
  const Expr column = Expr::index(2, product.columns());
  const Expr row = passed.address.offset / product.columns();
  // On Hopper, the blocks of a cluster can share a row.
  const bool fits = fits_one_tile(product.columns()) ||
                    (product.arithmetic.suits_wgmma(*problem.target) && product.columns().is_constant());
  const auto uses_column = [](const Expr& expr) { return expr.uses_index(2); };
  if (norm.axes != std::vector{static_cast<int>(space.size()) - 1} || space.back() != product.columns() || !fits ||
      row * product.columns() + column != passed.address.offset || uses_column(row) ||
      std::ranges::any_of(passed.address.guards, uses_column) ||
      problem.slots[problem.passed].elements != tiercel::product(space)) {
    return;
  }
  // The product's rows may be the norm's in another order, and some may be padding that it has not.
  const ir::IndexMap position{{0, row, column}, passed.address.guards};
  const auto at_products_rows = [&](const ScalarProgram& program) {
    return guarded(as_matrices(program, 0).reindexed(product.epilogue.space, position.coordinates), position.guards);
  };
  if (problem.passes_privately) stores.erase(found);
  if (!append_operand(product.epilogue, passed, at_products_rows(next.operands[0]))) return;
  product.norm = {norm, at_products_rows(next.epilogue)};
  if (product.arithmetic.suits_wgmma(*problem.target)) {
    add_wgmma_products(problem, product, candidates);
  } else if (is_copyable(problem.slots, product.left, product.arithmetic.left_element)) {
    add_mma_products(problem, product, false, candidates);
  }
}

/// Whether the first product's result can stay in registers, as the second's left operand.
bool feeds_second(const Problem& problem, const Product& first, const Product& second) {
  const auto is_constant = [&](const Product& x) { return problem.slots[x.right.as_load()->buffer].is_constant(); };
  return problem.passes_privately && first.epilogue.stores.size() == 1 && first.batch() == 1 && second.batch() == 1 &&
         first.epilogue.space == second.left.space && first.epilogue.stores[0].address == *second.left.as_load() &&
         is_constant(first) && is_constant(second) && fits_one_tile(first.depth()) && fits_one_tile(second.columns()) &&
         is_16_bit_float(first.arithmetic.element) && second.arithmetic.element == first.arithmetic.element &&
         is_copyable(problem.slots, first.left, first.arithmetic.element);
}

/// What both kernels for two products are given.
KernelSource source_for_both(const Problem& problem, Product first, const Product& second, Tactic& tactic) {
  first.epilogue.stores[0].address = {kInRegisters, 0, {}, {}};
  const DType hidden_type = first.epilogue.instructions[first.epilogue.stores[0].value].dtype;
  KernelSource source(problem, tactic);
  source.narrowing("kHiddenFault", hidden_type, first.arithmetic.element, problem.slots[problem.passed].overflow)
      .arithmetic(first.arithmetic)
      .constant("kDepth", first.depth().constant())
      .constant("kHidden", first.columns().constant())
      .constant("kTileN", second.columns().constant())
      .truth("kShuffledColumns", true)
      .size("rows", first.rows())
      .size("columns", second.columns())
      .epilogue(first.epilogue, 2, 1, "Hidden")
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
  source_for_both(problem, first, second, candidates.add(problem, fmt::format("mma twice {} warps {}", rows, warps)))
      .constant("kWarps", warps)
      .constant("kPatchesDown", patches)
      .constant("kStages", stages)
      .locator("Left", first.left)
      .locator("First", first.right)
      .locator("Second", second.right)
      .launch("gemm_twice_mma", ceil_div(first.rows(), rows), 32 * warps, (rows * row_bytes) + (stages * stage_bytes));
}

void add_wgmma_twice(const Problem& problem, const Product& first, const Product& second, int warpgroups,
                     Candidates& candidates) {
  constexpr int kTileHidden = 64;
  if (!first.columns().is_multiple_of(kTileHidden)) return;
  const auto depth = static_cast<int>(first.depth().constant());
  const auto columns = static_cast<int>(second.columns().constant());
  const int panel = widest_vector(depth, 64);
  const auto rows = describe_boxes(first.left, first.arithmetic, 64 * warpgroups, panel);
  const auto first_weights = describe_boxes(first.right, first.arithmetic, kTileHidden, panel);
  auto second_weights = describe_boxes(second.right, first.arithmetic, columns, kTileHidden);
  const int fixed_bytes = (128 * warpgroups * depth) + kSharedOverhead;
  const int stage_bytes = 2 * kTileHidden * (depth + columns);
  const auto stages_with = [&](int resident) {
    return std::min((problem.target->shared_bytes_each(resident) - fixed_bytes) / stage_bytes, 4);
  };
  // The kernel refills a stage two steps after its use, so a ring needs three.
  const int resident = stages_with(2) >= 3 && registers_each(2, 4 * warpgroups) >= (columns / 2) + 80 ? 2 : 1;
  if (!rows || !first_weights || !second_weights || stages_with(resident) < 3) return;
  shuffle_rows(second_weights->map);
  source_for_both(problem, first, second, candidates.add(problem, fmt::format("wgmma twice {}", 64 * warpgroups)))
      .constant("kWarpgroups", warpgroups)
      .constant("kStages", stages_with(resident))
      .constant("kBlocksPerProcessor", resident)
      .constant("kPanel", panel)
      .tensor_map("row_map", rows->map)
      .tensor_map("first_map", first_weights->map)
      .tensor_map("second_map", second_weights->map)
      .coordinates("second_box", 1, Shape{free_index(0)})
      .shared_product("expand", first.arithmetic, kTileHidden)
      .register_product("contract", first.arithmetic.element, columns, false)
      .launch("gemm_twice", ceil_div(first.rows(), 64 * warpgroups), 128 * warpgroups,
              fixed_bytes + (stages_with(resident) * stage_bytes));
}

/// The product reads what the norm would have read. See `left_norm.cuh`.
void add_norm_before(const Problem& problem, const plan::Kernel& next, Candidates& candidates) {
  const ScalarProgram& normalized = problem.kernel.epilogue;
  const auto& norm = *problem.kernel.anchored_by<ir::Norm>();
  const plan::Address* source = problem.kernel.operands[0].as_load();
  if (!problem.passes_privately || source == nullptr || !is_dense(*source, normalized.space) ||
      norm.axes != std::vector{static_cast<int>(normalized.space.size()) - 1} || normalized.instructions.size() != 1 ||
      normalized.stores.size() != 1 || !is_dense(normalized.stores[0].address, normalized.space) ||
      next.operands[0].as_load()->buffer != problem.passed || std::ranges::count(next.writes(), source->buffer) > 0) {
    return;
  }
  Problem joined{next, problem.slots, problem.target};
  std::get<plan::Load>(joined.kernel.operands[0].instructions[0].what).address.buffer = source->buffer;
  Product product(joined);
  const DType element = product.arithmetic.element;
  const plan::Address& left = *product.left.as_load();
  const plan::Address& right = *product.right.as_load();
  const Expr row_start = left.offset - Expr::index(2, product.depth());
  if (!is_16_bit_float(element) || !product.arithmetic.runs_on(problem.target->capabilities()) ||
      !is_copyable(joined.slots, product.left, element) || !product.depth().is_constant() ||
      product.depth() != normalized.space.back() || !left.guards.empty() || row_start.uses_index(2) ||
      !row_start.is_multiple_of(product.depth().constant()) || product.batch() != 1 ||
      !joined.slots[right.buffer].is_constant() || !is_dense(right, product.right.space) ||
      joined.slots[right.buffer].elements != tiercel::product(product.right.space)) {
    return;
  }
  product.left_norm = norm;
  if (norm.centred) {
    const plan::Address totals{static_cast<int>(joined.slots.size()), Expr::index(2, product.columns()), {}, {}};
    joined.slots.push_back({.kind = Slot::Kind::derived,
                            .dtype = DType::float32,
                            .elements = product.columns(),
                            .source = right.buffer,
                            .row_length = product.depth().constant(),
                            .part = Slot::Part::row_total});
    const std::vector<plan::Instruction> centred{{plan::AnchorResult{0}, DType::float32},
                                                 {plan::AnchorResult{1}, DType::float32},
                                                 {plan::Load{totals}, DType::float32},
                                                 {plan::Apply{ir::ScalarOp::mul, {1, 2}}, DType::float32},
                                                 {plan::Apply{ir::ScalarOp::sub, {0, 3}}, DType::float32}};
    product.epilogue = with_result(product.epilogue, centred);
  }
  if (!problem.target->has_wgmma() || !add_wgmma_products(joined, product, candidates))
    add_mma_products(joined, product, false, candidates);
}

void add_after_product(const Problem& problem, const Problem& second, Candidates& candidates) {
  const Product product(problem);
  if (!product.arithmetic.runs_on(problem.target->capabilities()) || product.arithmetic.compensates ||
      is_integer(product.arithmetic.sum())) {
    return;
  }
  if (second.kernel.anchored_by<ir::Norm>() != nullptr) return add_norm(problem, second.kernel, product, candidates);
  const Product after(second);
  if (!feeds_second(problem, product, after)) return;
  if (product.arithmetic.suits_wgmma(*problem.target)) {
    for (const int warpgroups : {2, 1}) add_wgmma_twice(problem, product, after, warpgroups, candidates);
  } else {
    for (const auto& [warps, patches] : {std::pair{4, 2}, {8, 1}, {4, 1}})
      add_mma_twice(problem, product, after, warps, patches, candidates);
  }
}

}  // namespace

void add_pairs(const Problem& problem, const plan::Kernel& next, Candidates& candidates) {
  const auto feeds_epilogue = [&](int slot) { return loads_from(next.epilogue, slot); };
  if (std::ranges::any_of(problem.kernel.writes(), feeds_epilogue)) return;

  const Problem second{next, problem.slots, problem.target};
  candidates.add(problem, "fallback pair");
  if (problem.kernel.anchored_by<ir::Norm>() != nullptr) {
    add_norm_before(problem, next, candidates);
  } else {
    add_after_product(problem, second, candidates);
  }
  candidates.untuned = 0;
  if (candidates.tactics.size() == 1) return;
  // The plain kernels have no slots of their own, so they can simply follow each other. They are only a reference.
  for (const Problem& half : {Problem{problem.kernel, problem.slots, problem.target}, second}) {
    candidates.tactics[0].launches.push_back(candidates_for(half).tactics[0].launches[0]);
  }
}

}  // namespace tiercel::cuda
