#include <algorithm>
#include <array>

#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/products/wgmma_tiles.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using plan::ScalarProgram;

/// The left operand for TMA: plain boxes, or the windows of a convolution.
struct Left {
  TensorMap map;
  std::vector<Expr> box;  ///< Over (batch, row, step).
  std::vector<Expr> tap;  ///< Over the step.
  Expr steps;
  Expr right_k;  ///< Where a step begins in the weights, over index 2.
};

/// Whether a descriptor's fields, which are narrower the more axes it has, can hold a window whose last corner is
/// `last`.
bool fits_descriptor(const Problem& problem, const ir::Window& window, const Expr& last, std::size_t axes) {
  constexpr std::int64_t kLongestStride = 8;
  // With run-time sizes, `last` lies within a stride of its typical value.
  const std::int64_t reach = std::array{32767, 127, 15}.at(axes - 1) - (last.is_constant() ? 0 : window.stride);
  return window.pad.is_constant() && std::abs(window.pad.constant()) <= reach && window.stride <= kLongestStride &&
         std::abs(problem.typical(last)) <= reach && (window.size - 1) * window.dilation <= reach;
}

std::optional<Left> describe_windows(const Problem& problem, TensorMap map, int rows, int depth) {
  const auto& conv = *problem.kernel.anchored_by<ir::Conv>();
  const Shape& image = problem.kernel.operands[0].space;
  const Expr channels = image.back() / conv.groups;
  // A last block that overhangs the channels must meet zeros on the left, and not the next group.
  if (conv.groups > 1 && !channels.is_multiple_of(depth)) return std::nullopt;
  const std::size_t axes = conv.windows.size();
  Shape steps;
  for (const ir::Window& window : conv.windows) steps.emplace_back(window.size);
  steps.push_back(ceil_div(channels, depth));
  const Expr number = Expr::index(2, product(steps));
  const std::vector<Expr> step = unflatten(number, steps);
  const auto pixels = std::span(problem.kernel.epilogue.space).first(axes + 1);
  const std::vector<Expr> pixel = unflatten(Expr::index(1, product(pixels)), pixels);

  Left left{std::move(map), {Expr::index(0, conv.groups) * channels + step.back() * depth}, {}, product(steps)};
  left.map.box = {depth, rows};
  for (std::size_t axis = axes; axis-- > 0;) {
    const ir::Window& window = conv.windows[axis];
    const Expr last = (window.output - 1) * window.stride - window.pad - (image[axis + 1] - 1);
    if (!fits_descriptor(problem, window, last, axes)) return std::nullopt;
    left.map.first_corner.push_back(-window.pad);
    left.map.last_corner.push_back(last);
    left.map.window_strides.push_back(window.stride);
    left.box.push_back(pixel[axis + 1] * window.stride - window.pad);
    left.tap.push_back(unflatten(Expr::index(0, product(steps)), steps)[axis] * window.dilation);
  }
  left.box.push_back(pixel[0]);
  left.right_k = number / steps.back() * channels + step.back() * depth;
  return left;
}

std::optional<HaloTiling> halo_of(const Problem& problem, const Product& product) {
  constexpr std::int64_t kLongestReach = 16;
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 || product.norm) return std::nullopt;
  const auto reach = [](const ir::Window& window) { return (window.size - 1) * window.dilation; };
  const auto slides = [&](const ir::Window& window) { return window.stride == 1 && reach(window) <= kLongestReach; };
  const std::int64_t taps = conv->windows[0].size * conv->windows[1].size;
  if (!std::ranges::all_of(conv->windows, slides) || taps == 1) return std::nullopt;
  return HaloTiling{problem.kernel.epilogue.space, static_cast<int>(taps), static_cast<int>(reach(conv->windows[0])),
                    static_cast<int>(reach(conv->windows[1]))};
}

/// The steps run over blocks of channels, and then over taps.
Left describe_halos(const Problem& problem, const Product& product, const WgmmaTile& tile) {
  const auto& conv = *problem.kernel.anchored_by<ir::Conv>();
  const ir::Window& down = conv.windows[0];
  const ir::Window& across = conv.windows[1];
  const Expr& channels = problem.kernel.operands[0].space.back();
  const Shape tiles = pixel_tiles(problem.kernel.epilogue.space, tile.height(), HaloTiling::kTileWidth);
  const std::vector<Expr> place = unflatten(Expr::index(0, tiercel::product(tiles)), tiles);
  const Expr steps = ceil_div(channels, tile.depth) * tile.taps();
  const Expr channel = Expr::index(2, steps) / tile.taps() * tile.depth;
  const Expr tap = Expr::index(0, tile.taps());
  Left left{describe_image(problem, product).value(),
            {channel, place[2] * HaloTiling::kTileWidth - across.pad, place[1] * tile.height() - down.pad, place[0]},
            {tap % across.size * across.dilation, tap / across.size * down.dilation},
            steps,
            Expr::index(2, steps) % tile.taps() * channels + channel};
  left.map.dims.emplace_back(1);
  left.map.strides.emplace_back(kRunBytes);
  left.map.box = {tile.depth, tile.halo_width(), tile.halo_height(), 1, 1};
  return left;
}

std::optional<Left> describe_left(const Problem& problem, const Product& product, int rows, int depth) {
  if (!is_copyable(problem.slots, product.left, product.arithmetic.left_element)) return std::nullopt;
  if (problem.kernel.anchored_by<ir::Conv>() != nullptr) {
    std::optional<TensorMap> image = describe_image(problem, product);
    return image ? describe_windows(problem, std::move(*image), rows, depth) : std::nullopt;
  }
  const std::optional<Boxes> boxes = describe_boxes(product.left, product.arithmetic, rows, depth);
  if (!boxes) return std::nullopt;
  const Expr k = Expr::index(2, ceil_div(product.depth(), depth)) * depth;
  return Left{boxes->map, boxes->at(free_index(1), k), {}, ceil_div(product.depth(), depth), k};
}

/// The right operand for TMA, in one part or two.
struct Right {
  struct Part {
    TensorMap map;
    std::vector<Expr> box;  ///< Over (batch, column, step).
  };
  std::vector<Part> parts;
  bool is_shuffled = false;
  bool is_constant = false;
};

std::vector<ScalarProgram> parts_of(const Problem& problem, const ScalarProgram& weights, bool compensates,
                                    Tactic& tactic) {
  if (!compensates) return {derived_weights(weights, tactic, 1, kPatchColumns).value_or(weights)};
  if (const auto high = derived_weights(weights, tactic, 1, kPatchColumns, Slot::Part::high)) {
    return {*high, derived_weights(weights, tactic, 1, kPatchColumns, Slot::Part::low).value()};
  }
  return {weights, staged(problem, tactic, low_part(weights))};
}

std::optional<Right> describe_right(const Problem& problem, const Product& product, const WgmmaTile& tile,
                                    const Expr& k, Tactic& tactic) {
  // A convolution's groups are the rows of one matrix.
  const bool is_grouped = problem.kernel.anchored_by<ir::Conv>() != nullptr && product.batch() != 1;
  const ScalarProgram weights = is_grouped ? grouped(product.right, {{}, {0, 1}, {2}}) : product.right;
  const Expr row = free_index(1) + (is_grouped ? Expr::index(0, product.batch()) * product.columns() : 0);
  const std::vector<ScalarProgram> parts = parts_of(problem, weights, product.arithmetic.compensates, tactic);

  Right right{.is_shuffled = !is_grouped || product.columns().is_multiple_of(kPatchColumns), .is_constant = true};
  for (const ScalarProgram& part : parts) {
    std::optional<Boxes> boxes = describe_boxes(part, product.arithmetic, tile.columns / tile.sharers, tile.depth);
    if (!boxes) return std::nullopt;
    right.is_shuffled &= boxes->batch_coordinates.empty() && part.space[1].is_multiple_of(kPatchColumns);
    right.is_constant &= tactic.slots[boxes->map.slot].is_constant();
    right.parts.push_back({boxes->map, boxes->at(row, k)});
  }
  for (Right::Part& part : right.parts) {
    if (!right.is_shuffled) break;
    shuffle_rows(part.map);
    part.box = {k, 0, 0, 0, row / kPatchColumns};
  }
  return right;
}

/// How many patches of the epilogue's inputs fit in the registers that the main loop leaves.
int patches_fetched_ahead(const Problem& problem, const Product& product, const WgmmaTile& tile) {
  std::size_t registers = 0;
  for (const plan::Instruction& instruction : product.epilogue.instructions) {
    if (const auto* load = std::get_if<plan::Load>(&instruction.what)) {
      registers +=
          2 * item_size(problem.slots[load->address.buffer].dtype) * (load->address.offset.uses_index(1) ? 2 : 1);
    }
  }
  const int patches = tile.sums() / 16;
  const int ahead = tile.spare_registers() / std::max(static_cast<int>(registers), 1);
  return ahead >= patches ? patches : std::max(ahead - 1, 0);
}

void add_tile(const Problem& problem, const Product& product, const WgmmaTile& tile, Candidates& candidates) {
  Tactic tactic{tile.name(), problem.slots};
  const Left left = tile.halo ? describe_halos(problem, product, tile)
                              : describe_left(problem, product, tile.rows, tile.depth).value();
  const std::optional<Right> right = describe_right(problem, product, tile, left.right_k, tactic);
  if (!right) return;
  const int width = right->is_shuffled ? 8 : 2;
  KernelSource source(problem, tactic);
  add_norms(product, width, source);
  if (product.arithmetic.compensates) {
    source.flag("COMPENSATES")
        .tensor_map("low_map", right->parts[1].map)
        .coordinates("low_box", 3, right->parts[1].box)
        .register_product("multiply", Arithmetic{DType::float32}, tile.columns, false);
  } else {
    source.shared_product("multiply", product.arithmetic, tile.columns);
  }
  const Expr blocks = tile.blocks_for(product);
  const ScalarProgram epilogue =
      tile.halo ? by_pixel_tiles(problem.kernel.epilogue, tile.height(), HaloTiling::kTileWidth) : product.epilogue;
  source.arithmetic(product.arithmetic)
      .constant("kTileM", tile.rows)
      .constant("kTileN", tile.columns)
      .constant("kTileK", tile.depth)
      .constant("kWarpgroups", tile.warpgroups)
      .constant("kProducerWarps", tile.producer_warps())
      .constant("kStages", tile.stages)
      .constant("kSplit", tile.split)
      .constant("kSharers", tile.sharers)
      .constant("kPeers", tile.peers)
      .cluster(tile.split * tile.sharers * tile.peers)
      .constant("kPersists", tile.persists ? 1 : 0)
      .constant("kTakesTurns", tile.takes_turns ? 1 : 0)
      .constant("kHalos", tile.halos)
      .constant("kTaps", tile.taps())
      .constant("kHaloHeight", tile.halo_height())
      .constant("kHaloWidth", tile.halo_width())
      .size("batches", epilogue.space[0])
      .constant("kBlocksPerProcessor", tile.resident)
      .constant("kFetchedAhead", patches_fetched_ahead(problem, product, tile))
      .constant("kSpatialAxes", std::ssize(left.tap))
      .constant("kRightIsConstant", right->is_constant ? 1 : 0)
      .constant("kShuffledColumns", right->is_shuffled ? 1 : 0)
      .size("rows", epilogue.space[1])
      .size("columns", product.columns())
      .size("steps", left.steps)
      .tensor_map("left_map", left.map)
      .tensor_map("right_map", right->parts[0].map)
      .coordinates("left_box", 3, left.box)
      .coordinates("left_tap", 1, left.tap)
      .coordinates("right_box", 3, right->parts[0].box)
      .epilogue(epilogue, widest_vector(product.columns(), width), product.results())
      .launch("gemm_wgmma",
              tile.persists ? min(blocks, tile.resident * problem.processors() / tile.sharers * tile.sharers) : blocks,
              32 * tile.warps(), tile.shared_bytes());
  candidates.tactics.push_back(std::move(tactic));
  if (candidates.untuned == 0) candidates.prefer_last();
}

/// The widest swizzle that does not mostly multiply padding, and that a convolution's groups are multiples of.
int stage_depth(const Problem& problem, const Product& product) {
  const Expr& channels = problem.kernel.operands[1].space.back();
  const std::int64_t run = problem.typical(channels) * product.arithmetic.bytes();
  const int depth = product.arithmetic.elements_in(run <= 32 ? 32 : (run < 256 && (run - 1) % 128 < 64 ? 64 : 128));
  const bool is_grouped = problem.kernel.anchored_by<ir::Conv>() != nullptr && product.batch() != 1;
  return is_grouped ? std::max(widest_vector(channels, depth), product.arithmetic.elements_in(32)) : depth;
}

}  // namespace

bool add_wgmma_products(const Problem& problem, const Product& product, Candidates& candidates) {
  const int depth = stage_depth(problem, product);
  const std::optional<Left> left = describe_left(problem, product, 64, depth);
  if (!left) return false;
  const std::size_t before = candidates.tactics.size();
  for (const WgmmaTile& tile : promising_tiles(problem, product, depth, left->steps, halo_of(problem, product))) {
    add_tile(problem, product, tile, candidates);
  }
  return candidates.tactics.size() > before;
}

}  // namespace tiercel::cuda
