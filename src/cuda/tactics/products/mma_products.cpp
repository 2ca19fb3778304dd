#include <algorithm>
#include <bit>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/products/mma_tiles.h"
#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

/// Whether a thread can take 16 bytes of it at once: as they lie, or by unpacking them.
bool comes_in_runs(const std::vector<Slot>& slots, const ScalarProgram& operand, DType element) {
  return operand.as_load() == nullptr || is_copyable(slots, operand, element);
}

bool is_constant(const std::vector<Slot>& slots, const ScalarProgram& operand) {
  return std::ranges::all_of(addresses_of(operand),
                             [&](const plan::Address& x) { return slots[x.buffer].is_constant(); });
}

void add_operand(KernelSource& source, std::string_view name, const std::vector<Slot>& slots,
                 const ScalarProgram& operand, DType element) {
  if (is_copyable(slots, operand, element)) {
    source.locator(name, operand);
  } else {
    source.loader(name, operand, comes_in_runs(slots, operand, element) ? Arithmetic{element}.run() : 1);
  }
}

bool swaps_neighbours(const ScalarProgram& epilogue) {
  return std::ranges::any_of(epilogue.instructions, [](const plan::Instruction& x) {
    return std::holds_alternative<plan::Neighbour>(x.what);
  });
}

/// Adds the image, over (tile, y, x, channel), and gives the epilogue over the rows of whole tiles.
ScalarProgram add_halo(const Problem& problem, const Halo& halo, int rows, KernelSource& source) {
  const ScalarProgram& image = problem.kernel.operands[0];
  const int lines = rows / Halo::kTileWidth;
  Shape tiles = halo.tiles(problem, rows);
  const Shape loaded{product(tiles), halo.height(rows), halo.width(), image.space[3]};
  const std::vector<Expr> at = indices_of(loaded);
  const std::vector<Expr> tile = unflatten(at[0], tiles);
  ir::IndexMap input{{tile[0]}, {}};
  add_window_axis(input, {.pad = halo.down.pad}, image.space[1], tile[1] * lines, at[1]);
  add_window_axis(input, {.pad = halo.across.pad}, image.space[2], tile[2] * Halo::kTileWidth, at[2]);
  input.coordinates.push_back(at[3]);
  source.flag("HALO")
      .constant("kChannels", image.space[3].constant())
      .constant("kTapsDown", halo.down.size)
      .constant("kTapsAcross", halo.across.size)
      .constant("kDilationDown", halo.down.dilation)
      .constant("kDilationAcross", halo.across.dilation)
      .locator("Left", operand_at(image, loaded, input));

  const Shape& result = problem.kernel.epilogue.space;
  const int shrink = halo.pools ? 2 : 1;
  tiles.insert(tiles.end(), {lines / shrink, Halo::kTileWidth / shrink});
  const Shape space{1, product(tiles), result[3]};
  const std::vector<Expr> pixel = unflatten(Expr::index(1, space[1]), tiles);
  const Shape output{pixel[0], pixel[1] * tiles[3] + pixel[3], pixel[2] * tiles[4] + pixel[4],
                     Expr::index(2, space[2])};
  return guarded(problem.kernel.epilogue.reindexed(space, output),
                 {result[1] - 1 - output[1], result[2] - 1 - output[2]});
}

/// An epilogue that only stores each share's sums, and the product's own as a program that first adds them in order.
std::pair<ScalarProgram, ScalarProgram> in_two_passes(const Product& product, int split, Tactic& tactic) {
  const DType sum = product.arithmetic.sum();
  const Shape shares{product.batch() * split, product.rows(), product.columns()};
  const int workspace = tactic.add_workspace(sum, tiercel::product(shares));
  ScalarProgram first{shares, {{plan::AnchorResult{0}, sum}}, {{dense_address(workspace, shares), 0, std::nullopt}}};

  const std::vector<Expr> at = indices_of(product.epilogue.space);
  std::vector<plan::Instruction> total;
  for (int share = 0; share < split; ++share) {
    const int part = static_cast<int>(total.size());
    total.push_back(
        {plan::Load{{workspace, flatten(Shape{at[0] * split + share, at[1], at[2]}, shares), {}, {}}}, sum});
    if (share > 0) total.push_back({plan::Apply{ir::ScalarOp::add, {part - 1, part}}, sum});
  }
  return {std::move(first), with_result(product.epilogue, std::move(total))};
}

void add_mma_tile(const Problem& problem, const Product& product, const MmaTile& tile, Candidates& candidates) {
  const Arithmetic& arithmetic = product.arithmetic;
  Tactic& tactic = candidates.add(problem, tile.name(arithmetic));
  const ScalarProgram right = derived_weights(product.right, tactic, arithmetic.run(), 1).value_or(product.right);
  ScalarProgram epilogue = product.epilogue;
  ScalarProgram second_pass;
  if (tile.split > 1) std::tie(epilogue, second_pass) = in_two_passes(product, tile.split, tactic);

  KernelSource source(problem, tactic);
  if (tile.halo) {
    epilogue = add_halo(problem, *tile.halo, tile.rows, source);
  } else {
    add_operand(source, "Left", tactic.slots, product.left, arithmetic.left_element);
  }
  add_operand(source, "Right", tactic.slots, right, arithmetic.element);
  add_norms(product, 8, source);
  const DType left_type = problem.slots[product.left.as_load()->buffer].dtype;
  source.arithmetic(arithmetic)
      .narrowing("kLeftFault", left_type, arithmetic.element, plan::overflow_of_operands(problem.kernel.origins))
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", arithmetic.elements_in(tile.depth_bytes))
      .constant("kWarpsDown", tile.warps_down)
      .constant("kWarpsAcross", tile.warps_across)
      .constant("kSlices", tile.slices)
      .constant("kSplit", tile.split)
      .constant("kStages", tile.stages)
      .constant("kTurns", tile.turns)
      .constant("kBlocksPerProcessor", tile.resident)
      .truth("kPooled", problem.kernel.pools_result)
      .truth("kRightIsConstant", is_constant(tactic.slots, right))
      .truth("kShuffledColumns", true)
      .size("rows", tile.all_rows(problem, product))
      .size("columns", product.columns())
      .size("depth", product.depth())
      .epilogue(epilogue, widest_vector(product.columns(), 8), product.results())
      .launch("gemm_mma", tile.blocks(problem, product), tile.threads(), tile.shared_bytes());
  if (tile.split > 1) launch_pointwise(problem, tactic, second_pass);
  if (candidates.untuned == 0) candidates.prefer_last();
}

void add_thin(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr int kMostRows = 64;
  constexpr int kMostDepthBytes = 8192;
  const Arithmetic& arithmetic = product.arithmetic;
  if (swaps_neighbours(product.epilogue) || product.batch() != 1 || problem.typical(product.rows()) > kMostRows ||
      product.depth().upper() > arithmetic.elements_in(kMostDepthBytes) || !is_constant(problem.slots, product.right) ||
      !is_copyable(problem.slots, product.left, arithmetic.left_element) ||
      !comes_in_runs(problem.slots, product.right, arithmetic.element)) {
    return;
  }
  const auto steps = static_cast<unsigned>(ceil_div(product.depth(), 4 * arithmetic.run()).upper());
  const auto warps = static_cast<int>(std::clamp(std::bit_ceil(steps) / 2, 4U, 16U));
  KernelSource source(problem, candidates.add(problem, "thin"));
  add_operand(source, "Right", problem.slots, product.right, arithmetic.element);
  source.arithmetic(arithmetic.swapped())
      .constant("kWarps", warps)
      .constant("kSteps", (steps + warps - 1) / warps)
      .size("rows", product.rows())
      .size("columns", product.columns())
      .size("depth", product.depth())
      .locator("Left", product.left)
      .epilogue(product.epilogue, 1)
      .launch("gemm_thin", ceil_div(product.rows(), 8) * ceil_div(product.columns(), 16), 32 * warps);
  if (product.rows().upper() <= 16) candidates.prefer_last();
}

}  // namespace

void add_mma_products(const Problem& problem, const Product& product, bool has_wgmma, Candidates& candidates) {
  constexpr std::int64_t kMostDepthAtOnce = 192;
  constexpr std::int64_t kMostDepthBesideWgmma = 64;
  const bool is_plain = !problem.kernel.pools_result && !product.norm && !product.left_norm;
  const bool is_shallow = is_plain && product.depth().upper() <= (has_wgmma ? kMostDepthBesideWgmma : kMostDepthAtOnce);
  std::vector<MmaTile> tiles = is_shallow ? shallow_mma_tiles(problem, product) : std::vector<MmaTile>{};
  const bool is_gathered = !is_copyable(problem.slots, product.left, product.arithmetic.left_element);
  if (!has_wgmma && (tiles.empty() || !is_gathered)) {
    const bool may_split = is_plain && !swaps_neighbours(product.epilogue);
    const std::vector<MmaTile> deep = promising_mma_tiles(problem, product, may_split);
    // A gather is slow to compile, and takes most of the time whatever the tile.
    const std::size_t count = std::min<std::size_t>(deep.size(), is_gathered || !tiles.empty() ? 3 : deep.size());
    std::ranges::copy(std::span(deep).first(count), std::back_inserter(tiles));
  }
  for (const MmaTile& tile : tiles) add_mma_tile(problem, product, tile, candidates);
  if (is_plain) add_thin(problem, product, candidates);
}

}  // namespace tiercel::cuda
