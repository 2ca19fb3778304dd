#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/product.h"

namespace tiercel::cuda {
namespace {

struct MmaTile {
  int rows, columns, depth;
  int warps_down, warps_across;
  int stages;
  int turns = 1;

  [[nodiscard]] int shared_bytes() const { return stages * (rows + columns) * ((2 * depth) + 16); }
};

void add_operand(KernelSource& source, std::string_view name, const Tactic& tactic, const plan::ScalarProgram& operand,
                 DType element) {
  if (is_copyable(tactic.slots, operand, element)) {
    source.locator(name, operand);
  } else {
    source.loader(name, operand);
  }
}

void add_mma_tile(const Problem& problem, const Product& product, const MmaTile& tile, Candidates& candidates) {
  if (tile.shared_bytes() > problem.target->device.shared_bytes_per_block) return;
  Tactic& tactic =
      candidates.add(problem, fmt::format("mma {}x{}x{} turns {}", tile.rows, tile.columns, tile.depth, tile.turns));
  const plan::ScalarProgram right = padded_weights(product, tactic, 8, 1);
  KernelSource source(problem, tactic);
  add_operand(source, "Left", tactic, product.left, product.element);
  add_operand(source, "Right", tactic, right, product.element);
  const DType left_type = problem.slots[product.left.as_load()->buffer].dtype;
  source.type("Element", product.element)
      .narrowing("kLeftFault", left_type, product.element, plan::overflow_of_operands(problem.kernel.origins))
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", tile.depth)
      .constant("kWarpsDown", tile.warps_down)
      .constant("kWarpsAcross", tile.warps_across)
      .constant("kStages", tile.stages)
      .constant("kTurns", tile.turns)
      .constant("kRightIsConstant", tactic.slots[right.as_load()->buffer].is_constant() ? 1 : 0)
      .constant("kShuffledColumns", 1)
      .size("rows", product.rows())
      .size("columns", product.columns())
      .size("depth", product.depth())
      .epilogue(product.epilogue, widest_vector(product.columns(), 8))
      .launch("gemm_mma",
              product.batch() * ceil_div(product.rows(), tile.rows * tile.turns) *
                  ceil_div(product.columns(), tile.columns),
              32 * tile.warps_down * tile.warps_across, tile.shared_bytes());
  if (candidates.untuned == 0) candidates.prefer_last();
}

void add_thin(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr int kMostRows = 64;
  constexpr int kMostDepth = 4096;
  const auto is_neighbour = [](const plan::Instruction& x) { return std::holds_alternative<plan::Neighbour>(x.what); };
  if (std::ranges::any_of(product.epilogue.instructions, is_neighbour) || product.batch() != 1 ||
      problem.typical(product.rows()) > kMostRows || product.depth().upper() > kMostDepth ||
      !problem.slots[product.right.as_load()->buffer].is_constant() ||
      !is_copyable(problem.slots, product.left, product.element) ||
      !is_copyable(problem.slots, product.right, product.element)) {
    return;
  }
  const auto steps = static_cast<unsigned>((product.depth().upper() + 31) / 32);
  const auto warps = static_cast<int>(std::clamp(std::bit_ceil(steps) / 2, 4U, 16U));
  KernelSource(problem, candidates.add(problem, "thin"))
      .type("Element", product.element)
      .constant("kWarps", warps)
      .constant("kSteps", (steps + warps - 1) / warps)
      .size("rows", product.rows())
      .size("columns", product.columns())
      .size("depth", product.depth())
      .locator("Left", product.left)
      .locator("Right", product.right)
      .epilogue(product.epilogue, 1)
      .launch("gemm_thin", ceil_div(product.rows(), 8) * ceil_div(product.columns(), 16), 32 * warps);
  if (product.rows().upper() <= 16) candidates.prefer_last();
}

}  // namespace

void add_mma_products(const Problem& problem, const Product& product, Candidates& candidates) {
  const bool has_wgmma = candidates.tactics.size() > 1;
  const std::int64_t columns = problem.typical(product.columns());
  const std::int64_t outputs = problem.typical(product.batch() * product.rows()) * columns;
  const bool fills_gpu = outputs >= std::int64_t{128} * 128 * problem.processors();
  constexpr std::int64_t kMostDepthAtOnce = 192;
  const std::int64_t depth = product.depth().upper();

  if (depth <= kMostDepthAtOnce && (!has_wgmma || depth <= 64)) {
    // One stage holds the whole depth, so a gather's offsets are constants.
    const int whole = static_cast<int>((depth + 15) / 16 * 16);
    const int width = columns <= 32 ? 32 : columns % 96 == 0 && columns % 64 != 0 ? 96 : 64;
    add_mma_tile(problem, product, {128, width, whole, 4, 1, 1}, candidates);
    if (!fills_gpu) add_mma_tile(problem, product, {32, 64, whole, 2, 2, 1}, candidates);
    // Whole rounds of the four blocks that share a multiprocessor.
    const std::int64_t rounds = outputs / (std::int64_t{128} * width * 4 * problem.processors()) + 1;
    for (const std::int64_t waves : {1, 3}) {
      const auto turns = static_cast<int>((rounds + waves - 1) / waves);
      if (turns > 1) add_mma_tile(problem, product, {128, width, whole, 4, 1, 1, turns}, candidates);
    }
  } else if (!has_wgmma) {
    if (fills_gpu && columns > 64) add_mma_tile(problem, product, {128, 128, 32, 2, 4, 4}, candidates);
    add_mma_tile(problem, product, columns <= 32 ? MmaTile{128, 32, 32, 4, 1, 4} : MmaTile{64, 64, 64, 2, 2, 3},
                 candidates);
    add_mma_tile(problem, product, fills_gpu ? MmaTile{128, 64, 32, 4, 1, 4} : MmaTile{32, 32, 64, 2, 1, 6},
                 candidates);
  }
  add_thin(problem, product, candidates);
}

}  // namespace tiercel::cuda
