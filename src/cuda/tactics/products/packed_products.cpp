// Products whose weights stay in 4 or 8 bits in memory.
#include <algorithm>

#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

/// With many rows, every tile of them would unpack the weights again. These tactics do it once, into a workspace.
void add_after_unpacking(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr std::size_t kMostTactics = 6;
  plan::ScalarProgram weights = unpacked_weights(problem.kernel);
  Problem plain = problem;
  const plan::Address address = dense_address(static_cast<int>(plain.slots.size()), weights.space);
  plain.slots.push_back({Slot::Kind::workspace, product.arithmetic.element, tiercel::product(weights.space)});
  plain.slots.back().overflow = plan::overflow_of_operands(problem.kernel.origins);
  plain.kernel.anchor = ir::MatMul{};
  plain.kernel.operands = {problem.kernel.operands[0],
                           load_of(address, weights.space, problem.kernel.operands[0].instructions.back().dtype)};
  weights.stores.push_back({address, static_cast<int>(weights.instructions.size()) - 1, std::nullopt});

  Candidates inner;
  add_products(plain, inner);
  for (Tactic& tactic : std::span(inner.tactics).first(std::min(inner.tactics.size(), kMostTactics + 1)).subspan(1)) {
    tactic.name = "unpacked " + tactic.name;
    launch_pointwise(plain, tactic, weights);
    std::ranges::rotate(tactic.launches, tactic.launches.end() - 1);
    candidates.tactics.push_back(std::move(tactic));
    if (candidates.untuned == 0) candidates.prefer_last();
  }
}

}  // namespace

plan::ScalarProgram unpacked_weights(const plan::Kernel& kernel) {
  using enum ir::ScalarOp;
  using Op = ir::PackedMatMul;
  const Op& op = *kernel.anchored_by<Op>();
  plan::ScalarProgram weights{{kernel.epilogue.space.back(), kernel.operands[Op::kLeft].space.back()}, {}, {}};
  const std::vector<Expr> at = indices_of(weights.space);
  const auto append = [&](auto what, DType dtype) {
    plan::Instruction& added = weights.instructions.emplace_back();
    added.what = std::move(what);
    added.dtype = dtype;
    return static_cast<int>(weights.instructions.size()) - 1;
  };
  const auto load = [&](Op::Operand operand, std::int64_t every) {
    const plan::ScalarProgram loaded = kernel.operands[operand].reindexed(weights.space, Shape{at[0], at[1] / every});
    return append(loaded.instructions[0].what, loaded.instructions[0].dtype);
  };
  const auto on_bits = [&](ir::ScalarOp what, int a, int b) {
    return append(plan::Apply{what, {a, b}}, DType::uint32);
  };
  const auto on_floats = [&](ir::ScalarOp what, int a, int b) {
    return append(plan::Apply{what, {a, b}}, DType::float32);
  };

  int code = append(plan::Apply{cast, {load(Op::kCodes, 8 / op.bits)}}, DType::uint32);
  if (op.bits == 4) {
    code = on_bits(shift_right, code, append(plan::IndexValue{at[1] % 2 * 4}, DType::uint32));
    code = on_bits(bit_and, code, append(plan::Literal{15}, DType::uint32));
  }
  // As the low bits of 2^23, a code becomes a float without the slow conversion.
  constexpr int kTwoTo23 = 0x4B00'0000;
  const int raised = append(
      plan::Apply{bitcast, {on_bits(bit_or, code, append(plan::Literal{kTwoTo23}, DType::uint32))}}, DType::float32);
  const bool has_zero_points = kernel.operands.size() > Op::kZeroPoints;
  const double offset = 0x1p23 + (has_zero_points ? 0 : 1 << (op.bits - 1));
  int centred = on_floats(sub, raised, append(plan::Literal{offset}, DType::float32));
  if (has_zero_points) centred = on_floats(sub, centred, load(Op::kZeroPoints, op.block));
  on_floats(mul, centred, load(Op::kScales, op.block));
  return weights;
}

void add_packed_products(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr std::int64_t kMostRowsToUnpackInPlace = 512;
  constexpr std::int64_t kFewestRowsToUnpackFirst = 64;
  const std::int64_t rows = problem.typical(product.rows());
  if (rows > kFewestRowsToUnpackFirst) add_after_unpacking(problem, product, candidates);
  if (rows <= kMostRowsToUnpackInPlace) add_mma_products(problem, product, false, candidates);
}

}  // namespace tiercel::cuda
