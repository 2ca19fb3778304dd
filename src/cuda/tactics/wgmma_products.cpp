#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/hopper_blocks.h"
#include "cuda/tactics/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

constexpr std::size_t kTilesTimed = 8;
constexpr int kOtherRegisters = 32;

struct Tile {
  int rows, columns, depth, warpgroups, split;
  int stages = 0;
  int resident = 1;       ///< Blocks on one multiprocessor.
  bool persists = false;  ///< Whether a block takes tile after tile, loading the next while it stores the last.
  double cycles = 0;

  [[nodiscard]] int sums() const { return rows * columns / (128 * warpgroups); }
  [[nodiscard]] int warps() const { return (4 * warpgroups) + 1; }
  [[nodiscard]] int stage_bytes() const { return (rows + columns) * depth * 2; }
  [[nodiscard]] int exchange_bytes() const {
    const int patches = rows / 16 * columns / kPatchColumns;
    return split > 1 ? (patches + split - 1) / split * split * 16 * kPatchColumns * 4 : 0;
  }
  [[nodiscard]] int shared_bytes() const { return (stages * stage_bytes()) + exchange_bytes() + kSharedOverhead; }
};

/// The left operand for the copy engine: plain boxes, or the windows of a 2-D convolution.
struct Left {
  TensorMap map;
  std::vector<Expr> box;  ///< Over (batch, row, step).
  std::vector<Expr> tap;  ///< Over the step.
  Expr steps;
  Expr right_k;  ///< Where a step begins in the weights, over index 2.
};

std::optional<Left> describe_windows(const Problem& problem, TensorMap map, const Tile& tile) {
  const auto& conv = *problem.kernel.anchored_by<ir::Conv>();
  const plan::ScalarProgram& image = problem.kernel.operands[0];
  const Expr& channels = image.space.back();
  Left left{std::move(map)};
  left.map.box = {tile.depth, tile.rows};
  const Shape& result = problem.kernel.epilogue.space;
  const std::vector<Expr> pixel = unflatten(free_index(1), std::span(result).first(3));
  const Expr blocks = ceil_div(channels, tile.depth);
  const Shape steps{conv.windows[0].size, conv.windows[1].size, blocks};
  const std::vector<Expr> step = unflatten(free_index(2), steps);
  left.box = {step[2] * tile.depth};
  for (const int axis : {1, 0}) {
    const ir::Window& window = conv.windows[axis];
    const Expr last = (window.output - 1) * window.stride - window.pad - (image.space[axis + 1] - 1);
    // The descriptor has 8 bits for each of these. With run-time sizes, `last` lies within a stride of its typical
    // value.
    constexpr std::int64_t kReach = 112;
    if (!window.pad.is_constant() || std::abs(window.pad.constant()) > kReach || window.stride > 8 ||
        std::abs(problem.typical(last)) > kReach || (window.size - 1) * window.dilation > kReach) {
      return std::nullopt;
    }
    left.map.first_corner.push_back(-window.pad);
    left.map.last_corner.push_back(last);
    left.map.window_strides.push_back(window.stride);
    left.box.push_back(pixel[axis + 1] * window.stride - window.pad);
    left.tap.push_back(unflatten(free_index(0), steps)[axis] * window.dilation);
  }
  left.box.push_back(pixel[0]);
  left.steps = product(steps);
  // A last block that overhangs the channels meets zeros on the left, so the next tap's weights do no harm.
  left.right_k = (step[0] * steps[1] + step[1]) * channels + step[2] * tile.depth;
  return left;
}

std::optional<Left> describe_left(const Problem& problem, const Product& product, const Tile& tile) {
  if (!is_copyable(problem.slots, product.left, product.element)) return std::nullopt;
  if (problem.kernel.anchored_by<ir::Conv>() != nullptr) {
    std::optional<TensorMap> image = describe_image(problem, product);
    return image ? describe_windows(problem, std::move(*image), tile) : std::nullopt;
  }
  const std::optional<Boxes> boxes = describe_boxes(product.left, tile.rows, tile.depth);
  if (!boxes) return std::nullopt;
  const Expr k = Expr::index(2, ceil_div(product.depth(), tile.depth)) * tile.depth;
  return Left{boxes->map, boxes->at(free_index(1), k), {}, ceil_div(product.depth(), tile.depth), k};
}

/// Registers that one patch's fetched inputs take.
int registers_for_a_patch(const Problem& problem, const Product& product) {
  std::size_t registers = 0;
  for (const plan::Instruction& instruction : product.epilogue.instructions) {
    if (const auto* load = std::get_if<plan::Load>(&instruction.what)) {
      registers +=
          2 * item_size(problem.slots[load->address.buffer].dtype) * (load->address.offset.uses_index(1) ? 2 : 1);
    }
  }
  return std::max(static_cast<int>(registers), 1);
}

/// Chooses the stages and the blocks that share a multiprocessor, and estimates the time. False if it cannot run.
bool complete(Tile& tile, const Problem& problem, const Product& product, const Expr& all_steps) {
  const double tiles = static_cast<double>(problem.typical(product.batch() * ceil_div(product.rows(), tile.rows) *
                                                           ceil_div(product.columns(), tile.columns)));
  const double each = std::ceil(tiles * tile.split / problem.processors());
  const std::int64_t steps = problem.typical(ceil_div(all_steps, tile.split));
  if (tile.split > 1 && (each > 2 || steps < 2 || tile.sums() > 64)) return false;
  constexpr std::int64_t kMostStages = 12;
  const auto useful = static_cast<int>(
      std::clamp<std::int64_t>(ceil_div(all_steps * (tile.persists ? 3 : 1), tile.split).upper(), 1, kMostStages));
  // Even a lone block leaves room for a second, so that the next kernel's can start early.
  for (tile.resident = each > 2 ? 4 : 2; tile.resident >= 1; --tile.resident) {
    const int room = shared_bytes_each(tile.resident) - tile.exchange_bytes() - kSharedOverhead;
    tile.stages = std::min(room / tile.stage_bytes(), useful);
    if (tile.stages >= std::min(useful, tile.resident > 2 ? 4 : 3) &&
        registers_each(tile.resident, tile.warps()) >= tile.sums() + kOtherRegisters) {
      break;
    }
  }
  if (tile.resident == 0 || (tile.persists && each <= tile.resident)) return false;

  // Rates of one multiprocessor, per cycle: 2048 products, and about 45 bytes from the L2 cache.
  const double area = static_cast<double>(tile.rows) * tile.columns;
  const double step = std::max({area * tile.depth / 2048, tile.stage_bytes() / 45.0, 120.0});
  const double finish = area / tile.split * (4.0 + static_cast<double>(product.epilogue.instructions.size())) / 100;
  const double latency = 1500 + (tile.split > 1 ? 3500 + (area / 8) : 0);
  const double overlap = std::min<double>(tile.resident, each);
  tile.cycles = (each * static_cast<double>(steps) * step) + (std::ceil(each / overlap) * (latency + finish));
  return true;
}

void add_tile(const Problem& problem, const Product& product, const Tile& tile, Candidates& candidates) {
  Tactic tactic{fmt::format("wgmma {}x{}x{} warpgroups {} stages {} split {}{}", tile.rows, tile.columns, tile.depth,
                            tile.warpgroups, tile.stages, tile.split, tile.persists ? " persistent" : ""),
                problem.slots};
  const plan::ScalarProgram weights = padded_weights(product, tactic, 1, kPatchColumns);
  const std::optional<Left> left = describe_left(problem, product, tile);
  std::optional<Boxes> right = describe_boxes(weights, tile.columns, tile.depth);
  if (!left || !right) return;
  std::vector<Expr> right_box = right->at(free_index(1), left->right_k);
  const bool shuffles = right->batch_coordinates.empty() && weights.space[1].is_multiple_of(kPatchColumns);
  if (shuffles) {
    shuffle_rows(right->map);
    right_box = {left->right_k, 0, 0, 0, free_index(1) / kPatchColumns};
  }
  const int spare = registers_each(tile.resident, tile.warps()) - tile.sums() - kOtherRegisters;
  const int patches = tile.sums() / 16;
  const int ahead = spare / registers_for_a_patch(problem, product);
  const Expr tiles = product.batch() * ceil_div(product.rows(), tile.rows) * ceil_div(product.columns(), tile.columns);
  KernelSource source(problem, tactic);
  if (product.norm) {
    source.constant("kCentred", product.norm->first.centred ? 1 : 0)
        .real("kEpsilon", product.norm->first.epsilon)
        .epilogue(product.norm->second, shuffles ? 8 : 2, 1, "Normalized")
        .flag("NORMALIZES");
  }
  source.type("Element", product.element)
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", tile.depth)
      .constant("kWarpgroups", tile.warpgroups)
      .constant("kStages", tile.stages)
      .constant("kSplit", tile.split)
      .cluster(tile.split)
      .constant("kPersists", tile.persists ? 1 : 0)
      .size("batches", product.batch())
      .constant("kBlocksPerProcessor", tile.resident)
      .constant("kFetchedAhead", ahead >= patches ? patches : std::max(ahead - 1, 0))
      .constant("kIsConvolution", left->tap.empty() ? 0 : 1)
      .constant("kRightIsConstant", tactic.slots[right->map.slot].is_constant() ? 1 : 0)
      .constant("kShuffledColumns", shuffles ? 1 : 0)
      .size("rows", product.rows())
      .size("columns", product.columns())
      .size("steps", left->steps)
      .tensor_map("left_map", left->map)
      .tensor_map("right_map", right->map)
      .coordinates("left_box", 3, left->box)
      .coordinates("left_tap", 1, left->tap)
      .coordinates("right_box", 3, right_box)
      .shared_product("multiply", product.element, tile.columns)
      .epilogue(product.epilogue, widest_vector(product.columns(), shuffles ? 8 : 2))
      .launch("gemm_wgmma", tile.persists ? min(tiles, tile.resident * problem.processors()) : tiles * tile.split,
              32 * tile.warps(), tile.shared_bytes());
  candidates.tactics.push_back(std::move(tactic));
  if (candidates.untuned == 0) candidates.prefer_last();
}

}  // namespace

void add_wgmma_products(const Problem& problem, const Product& product, Candidates& candidates) {
  // The depth of a stage is the widest swizzle that does not mostly multiply padding.
  const std::int64_t run = problem.typical(problem.kernel.operands[0].space.back());
  const int depth = run <= 16 ? 16 : (run < 128 && (run - 1) % 64 < 32 ? 32 : 64);
  const std::optional<Left> left = describe_left(problem, product, {64, 64, depth, 1, 1});
  if (!left) return;

  std::vector<Tile> tiles;
  for (const auto& [rows, warpgroups] : {std::pair{64, 1}, {128, 2}, {128, 1}, {256, 2}}) {
    for (const int columns : {32, 64, 96, 128, 192, 256}) {
      for (const int split : {1, 2, 4, 8}) {
        Tile tile{rows, columns, depth, warpgroups, split};
        const bool has_two_slabs = rows > 64 * warpgroups;
        if (tile.sums() > 128 || (has_two_slabs && split > 1)) continue;
        if (product.norm && (product.columns() != columns || split > 1)) continue;
        if (complete(tile, problem, product, left->steps)) tiles.push_back(tile);
      }
    }
  }
  std::ranges::stable_sort(tiles, {}, &Tile::cycles);
  tiles.resize(std::min(tiles.size(), kTilesTimed));
  for (Tile tile : tiles) {
    add_tile(problem, product, tile, candidates);
    tile.persists = true;
    if (tile.split == 1 && complete(tile, problem, product, left->steps)) add_tile(problem, product, tile, candidates);
  }
}

}  // namespace tiercel::cuda
