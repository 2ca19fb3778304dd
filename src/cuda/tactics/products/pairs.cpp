// Which pairs of kernels can run as one, and a matrix product joined with a norm on either side.
#include "cuda/tactics/products/pairs.h"

#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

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
  if (!product.arithmetic.runs_on(problem.target->capabilities()) || product.arithmetic.compensates) return;
  if (second.kernel.anchored_by<ir::Norm>() == nullptr) {
    add_two_products(problem, product, Product(second), candidates);
  } else if (!is_integer(product.arithmetic.sum())) {
    add_norm(problem, second.kernel, product, candidates);
  }
}

}  // namespace

std::optional<ScalarProgram> passed_by_channel(const Problem& problem, const Problem& second) {
  ScalarProgram epilogue = problem.kernel.epilogue;
  const Shape& space = epilogue.space;
  const plan::Address whole = dense_address(problem.passed, space);
  const std::vector<ScalarProgram>& operands = second.kernel.operands;
  const auto is_check = [](const plan::Instruction& x) { return std::holds_alternative<plan::Check>(x.what); };
  if (!problem.passes_privately || epilogue.stores.size() != 1 || epilogue.stores[0].address != whole ||
      epilogue.stores[0].combine || operands[0].space != space || operands[0].as_load() == nullptr ||
      *operands[0].as_load() != whole || (operands.size() > 1 && loads_from(operands[1], problem.passed)) ||
      std::ranges::any_of(epilogue.instructions, is_check)) {
    return std::nullopt;
  }
  epilogue.stores[0] = {{kInRegisters, 0, {}, {}}, epilogue.stores[0].value, std::nullopt};
  std::vector<Expr> first_pixel(space.size());
  first_pixel.back() = indices_of(space).back();
  if (epilogue.reindexed(space, first_pixel).instructions != epilogue.instructions) return std::nullopt;
  first_pixel.back() = Expr::index(0, space.back());
  return epilogue.reindexed({space.back()}, first_pixel);
}

bool is_ordinary_convolution(const Problem& problem) {
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 || problem.kernel.pools_result) return false;
  const ScalarProgram& weights = problem.kernel.operands[1];
  const Slot& slot = problem.slots[weights.as_load()->buffer];
  const auto is_dilated = [](const ir::Window& window) { return window.dilation != 1; };
  return slot.kind == Slot::Kind::constant && is_static(weights.space) && is_dense(*weights.as_load(), weights.space) &&
         slot.elements == product(weights.space) && std::ranges::none_of(conv->windows, is_dilated);
}

void add_pairs(const Problem& problem, const plan::Kernel& next, Candidates& candidates) {
  const auto feeds_epilogue = [&](int slot) { return loads_from(next.epilogue, slot); };
  if (std::ranges::any_of(problem.kernel.writes(), feeds_epilogue)) return;

  const Problem second{next, problem.slots, problem.target};
  candidates.add(problem, "fallback pair");
  if (problem.kernel.anchored_by<ir::Norm>() != nullptr) {
    add_norm_before(problem, next, candidates);
  } else if (next.anchored_by<ir::WindowReduce>() != nullptr) {
    add_pooled_stem(problem, second, candidates);
  } else if (next.anchored_by<ir::Conv>() != nullptr) {
    add_halo_after_stem(problem, second, candidates);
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
