#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {
namespace {

struct MmaTile {
  int rows;
  int columns;
  int depth_bytes;
  int warps_down;
  int warps_across = 1;
  int stages = 1;
  int turns = 1;  ///< Tiles of rows for each block.

  [[nodiscard]] int shared_bytes() const { return stages * (rows + columns) * (depth_bytes + kRunBytes); }
  [[nodiscard]] int sums() const { return rows * columns / (32 * warps_down * warps_across); }
};

// The tiles that run through a ring of stages.
constexpr MmaTile kLarge{
    .rows = 128, .columns = 128, .depth_bytes = 64, .warps_down = 2, .warps_across = 4, .stages = 4};
constexpr MmaTile kTall{.rows = 128, .columns = 64, .depth_bytes = 64, .warps_down = 4, .stages = 4};
constexpr MmaTile kNarrow{.rows = 128, .columns = 32, .depth_bytes = 64, .warps_down = 4, .stages = 4};
constexpr MmaTile kSquare{
    .rows = 64, .columns = 64, .depth_bytes = 128, .warps_down = 2, .warps_across = 2, .stages = 3};
constexpr MmaTile kSmall{.rows = 32, .columns = 32, .depth_bytes = 128, .warps_down = 2, .stages = 6};

void add_operand(KernelSource& source, std::string_view name, const Tactic& tactic, const plan::ScalarProgram& operand,
                 DType element) {
  if (is_copyable(tactic.slots, operand, element)) {
    source.locator(name, operand);
  } else {
    source.loader(name, operand);
  }
}

void add_mma_tile(const Problem& problem, const Product& product, MmaTile tile, Candidates& candidates) {
  const Arithmetic& arithmetic = product.arithmetic;
  // Compensation needs a second set of sums.
  constexpr int kMostCompensatedSums = 48;
  if (arithmetic.compensates && tile.sums() > kMostCompensatedSums) tile.warps_down *= 2;
  if (tile.shared_bytes() > problem.target->device.shared_bytes_per_block) return;
  const int depth = arithmetic.elements_in(tile.depth_bytes);
  Tactic& tactic =
      candidates.add(problem, fmt::format("mma {}x{}x{} turns {}", tile.rows, tile.columns, depth, tile.turns));
  const plan::ScalarProgram right = derived_weights(product.right, tactic, arithmetic.run(), 1).value_or(product.right);
  KernelSource source(problem, tactic);
  add_operand(source, "Left", tactic, product.left, arithmetic.element);
  add_operand(source, "Right", tactic, right, arithmetic.element);
  const DType left_type = problem.slots[product.left.as_load()->buffer].dtype;
  source.arithmetic(arithmetic)
      .narrowing("kLeftFault", left_type, arithmetic.element, plan::overflow_of_operands(problem.kernel.origins))
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", depth)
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

/// One stage holds the whole depth, so a gather's offsets are constants.
void add_shallow_tiles(const Problem& problem, const Product& product, bool fills_gpu, Candidates& candidates) {
  const std::int64_t columns = problem.typical(product.columns());
  const auto bytes = static_cast<int>((product.depth().upper() * product.arithmetic.bytes() + 31) / 32 * 32);
  const auto padding_with = [&](int width) { return (width - (columns % width)) % width; };
  const int width = columns <= 32 ? 32 : (padding_with(96) < padding_with(64) ? 96 : 64);
  MmaTile tile{.rows = 128, .columns = width, .depth_bytes = bytes, .warps_down = 4};
  add_mma_tile(problem, product, tile, candidates);
  if (!fills_gpu) {
    add_mma_tile(problem, product,
                 {.rows = 32, .columns = 64, .depth_bytes = bytes, .warps_down = 2, .warps_across = 2}, candidates);
  }
  // Whole rounds of the four blocks that share a multiprocessor.
  const std::int64_t outputs = problem.typical(product.batch() * product.rows()) * columns;
  const std::int64_t rounds = outputs / (std::int64_t{tile.rows} * width * 4 * problem.processors()) + 1;
  for (const std::int64_t waves : {1, 3}) {
    tile.turns = static_cast<int>((rounds + waves - 1) / waves);
    if (tile.turns > 1) add_mma_tile(problem, product, tile, candidates);
  }
}

void add_thin(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr int kMostRows = 64;
  constexpr int kMostDepthBytes = 8192;
  const Arithmetic& arithmetic = product.arithmetic;
  const auto is_neighbour = [](const plan::Instruction& x) { return std::holds_alternative<plan::Neighbour>(x.what); };
  if (std::ranges::any_of(product.epilogue.instructions, is_neighbour) || product.batch() != 1 ||
      problem.typical(product.rows()) > kMostRows ||
      product.depth().upper() > arithmetic.elements_in(kMostDepthBytes) ||
      !problem.slots[product.right.as_load()->buffer].is_constant() ||
      !is_copyable(problem.slots, product.left, arithmetic.element) ||
      !is_copyable(problem.slots, product.right, arithmetic.element)) {
    return;
  }
  const auto steps = static_cast<unsigned>(ceil_div(product.depth(), 4 * arithmetic.run()).upper());
  const auto warps = static_cast<int>(std::clamp(std::bit_ceil(steps) / 2, 4U, 16U));
  KernelSource(problem, candidates.add(problem, "thin"))
      .arithmetic(arithmetic)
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

void add_mma_products(const Problem& problem, const Product& product, bool has_wgmma, Candidates& candidates) {
  constexpr std::int64_t kMostDepthAtOnce = 192;
  constexpr std::int64_t kMostDepthBesideWgmma = 64;
  const std::int64_t columns = problem.typical(product.columns());
  const std::int64_t outputs = problem.typical(product.batch() * product.rows()) * columns;
  const bool fills_gpu = outputs >= std::int64_t{kLarge.rows} * kLarge.columns * problem.processors();

  const std::size_t before = candidates.tactics.size();
  if (product.depth().upper() <= (has_wgmma ? kMostDepthBesideWgmma : kMostDepthAtOnce)) {
    add_shallow_tiles(problem, product, fills_gpu, candidates);
  }
  if (!has_wgmma && candidates.tactics.size() == before) {
    if (fills_gpu && columns > kTall.columns) add_mma_tile(problem, product, kLarge, candidates);
    add_mma_tile(problem, product, columns <= kNarrow.columns ? kNarrow : kSquare, candidates);
    add_mma_tile(problem, product, fills_gpu ? kTall : kSmall, candidates);
  }
  add_thin(problem, product, candidates);
}

}  // namespace tiercel::cuda
