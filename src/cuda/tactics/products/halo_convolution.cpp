#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/products/pairs.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

constexpr int kTileWidth = 8;
constexpr int kTileFilters = 64;
constexpr int kRoundBytes = 16 * (kTileFilters + 4) * 4;

/// The sizes of `halo_tiles.cuh`.
struct HaloTile {
  HaloTile(const Problem& convolution, const Product& its_product, Boxes its_weights, int tile_height)
      : problem(&convolution),
        product(&its_product),
        down(convolution.kernel.anchored_by<ir::Conv>()->windows[0]),
        across(convolution.kernel.anchored_by<ir::Conv>()->windows[1]),
        height(tile_height),
        channels(convolution.kernel.operands[0].space[3].constant()),
        depth(widest_vector(channels, its_product.arithmetic.elements_in(128))),
        weights(std::move(its_weights)) {}

  [[nodiscard]] std::int64_t halo_width() const { return kTileWidth + ((across.size - 1) * across.dilation); }
  [[nodiscard]] std::int64_t halo_height() const { return height + ((down.size - 1) * down.dilation); }
  [[nodiscard]] std::int64_t stage_bytes() const {
    return ((halo_width() * halo_height() * depth * product->arithmetic.bytes()) + 1023) / 1024 * 1024;
  }
  [[nodiscard]] std::int64_t fixed_bytes() const {
    return (product->depth().constant() * kTileFilters * product->arithmetic.bytes()) + (2 * kRoundBytes) +
           kSharedOverhead + further_bytes;
  }
  [[nodiscard]] std::int64_t stages() const {
    return std::min<std::int64_t>((problem->target->shared_bytes_each(1) - fixed_bytes()) / stage_bytes(), 6);
  }
  [[nodiscard]] bool fits() const {
    return stages() >= (product->arithmetic.is_tf32() ? 2 : 3) && std::max(halo_width(), halo_height()) <= 256;
  }

  /// Gives the source all that `halo_tiles.cuh` needs.
  void launch(KernelSource& source, std::string entry, int producer_threads) const {
    const Shape& result = problem->kernel.epilogue.space;
    const int shrink = problem->kernel.pools_result ? 2 : 1;
    const Expr groups = ceil_div(result[3], kTileFilters);
    const Expr tiles = result[0] * ceil_div(result[1] * shrink, height) * ceil_div(result[2] * shrink, kTileWidth);
    source.arithmetic(product->arithmetic)
        .constant("kTileHeight", height)
        .constant("kTapsDown", down.size)
        .constant("kTapsAcross", across.size)
        .constant("kDilationDown", down.dilation)
        .constant("kDilationAcross", across.dilation)
        .constant("kChannels", channels)
        .constant("kTileK", depth)
        .constant("kStages", stages())
        .constant("kPooled", shrink - 1)
        .constant("kFilters", result[3].constant())
        .size("images", result[0])
        .size("height", result[1])
        .size("width", result[2])
        .tensor_map("weight_map", weights.map)
        .coordinates("image_box", 4,
                     Shape{free_index(3), free_index(2) - across.pad, free_index(1) - down.pad, free_index(0)})
        .shared_product("multiply", product->arithmetic.swapped(), height * kTileWidth)
        .epilogue(problem->kernel.epilogue, 8)
        .launch(std::move(entry), groups * min(tiles, max(Expr(problem->processors()) / groups, 1)),
                (2 * 128) + producer_threads, static_cast<int>(fixed_bytes() + (stages() * stage_bytes())));
  }

  const Problem* problem;
  const Product* product;
  ir::Window down;
  ir::Window across;
  int height;
  std::int64_t channels;
  int depth;
  Boxes weights;
  std::int64_t further_bytes = 0;  ///< What the kernel that fills the stages needs.
};

/// One for each height, the tallest first, where the convolution suits halo tiles.
std::vector<HaloTile> halo_tiles(const Problem& problem, const Product& product) {
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  const Arithmetic& arithmetic = product.arithmetic;
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 || !arithmetic.suits_wgmma(*problem.target) ||
      !arithmetic.has_tensor_cores() || arithmetic.compensates) {
    return {};
  }
  const Expr& channels = problem.kernel.operands[0].space[3];
  const auto slides = [](const ir::Window& window) { return window.stride == 1; };
  if (!is_static(product.right.space) || !channels.is_multiple_of(arithmetic.elements_in(32)) ||
      !std::ranges::all_of(conv->windows, slides) || !product.columns().is_multiple_of(8) ||
      product.columns().constant() < 32 || !problem.slots[product.right.as_load()->buffer].is_constant()) {
    return {};
  }
  const std::optional<Boxes> weights =
      describe_boxes(product.right, arithmetic, kTileFilters, widest_vector(channels, arithmetic.elements_in(128)));
  if (!weights) return {};
  return {HaloTile(problem, product, *weights, 32), HaloTile(problem, product, *weights, 16)};
}

/// The stem's image with its padding, and that of the convolution after it, in front. It reaches beyond the last tile.
plan::ScalarProgram padded_image(const plan::Kernel& stem, const HaloTile& tile) {
  const plan::ScalarProgram& image = stem.operands[0];
  const std::vector<ir::Window>& own = stem.anchored_by<ir::Conv>()->windows;
  const Shape space{image.space[0], (tile.down.output + tile.halo_height()) * own[0].stride + own[0].size,
                    (tile.across.output + tile.halo_width()) * own[1].stride + own[1].size, image.space[3]};
  const std::vector<Expr> at = indices_of(space);
  ir::IndexMap position{{at[0]}, {}};
  add_window_axis(position, {.pad = own[0].pad + tile.down.pad * own[0].stride}, image.space[1], at[1], 0);
  add_window_axis(position, {.pad = own[1].pad + tile.across.pad * own[1].stride}, image.space[2], at[2], 0);
  position.coordinates.push_back(at[3]);
  return operand_at(image, space, position);
}

void launch_after_stem(const Problem& problem, const plan::ScalarProgram& epilogue, HaloTile tile,
                       Candidates& candidates) {
  // A warpgroup for each 64 pixels of the usual halo.
  constexpr int kStemThreads = 3 * 128;
  constexpr std::int64_t kMostLoadsEach = 12;
  const plan::Kernel& stem = problem.kernel;
  const std::vector<ir::Window>& windows = stem.anchored_by<ir::Conv>()->windows;
  const Arithmetic& arithmetic = tile.product->arithmetic;
  const std::int64_t channels = stem.operands[0].space[3].constant();
  const std::int64_t patch_height = ((tile.halo_height() - 1) * windows[0].stride) + windows[0].size;
  const std::int64_t patch_width = ((tile.halo_width() - 1) * windows[1].stride) + windows[1].size;
  const std::int64_t patch = patch_height * patch_width * channels;
  const std::int64_t padded_depth = ((windows[0].size * windows[1].size * channels) + 15) / 16 * 16;
  tile.further_bytes = ((padded_depth * tile.channels) + (2 * patch)) * arithmetic.bytes();
  if (patch > kMostLoadsEach * kStemThreads || !tile.fits()) return;

  KernelSource source(problem, candidates.add(problem, fmt::format("stem and halo {}x{}", tile.height, kTileWidth)));
  source
      .narrowing("kLeftFault", problem.slots[stem.operands[0].as_load()->buffer].dtype, arithmetic.element,
                 plan::overflow_of_operands(stem.origins))
      .narrowing("kStemFault", epilogue.instructions[epilogue.stores[0].value].dtype, arithmetic.element,
                 problem.slots[problem.passed].overflow)
      .constant("kStemThreads", kStemThreads)
      .constant("kStemChannels", channels)
      .constant("kStemTapsDown", windows[0].size)
      .constant("kStemTapsAcross", windows[1].size)
      .constant("kStemStrideDown", windows[0].stride)
      .constant("kStemStrideAcross", windows[1].stride)
      .constant("kPatchHeight", patch_height)
      .constant("kPatchWidth", patch_width)
      .size("stem_height", stem.epilogue.space[1])
      .size("stem_width", stem.epilogue.space[2])
      .pointer("stem_weights", stem.operands[1].as_load()->buffer)
      .register_product("multiply_stem", arithmetic, static_cast<int>(tile.channels), false)
      .loader("Image", padded_image(stem, tile), 1)
      .epilogue(epilogue, 8, 1, "Stem");
  tile.launch(source, "conv_halo_stem", kStemThreads);
}

}  // namespace

void add_halo_convolutions(const Problem& problem, const Product& product, Candidates& candidates) {
  for (const HaloTile& tile : halo_tiles(problem, product)) {
    std::optional<TensorMap> image = describe_image(problem, product);
    if (!image || !tile.fits()) continue;
    image->dims.emplace_back(1);
    image->strides.emplace_back(kRunBytes);
    image->box = {tile.depth, tile.halo_width(), tile.halo_height(), 1, 1};
    KernelSource source(
        problem, candidates.add(problem, fmt::format("halo {}x{} stages {}", tile.height, kTileWidth, tile.stages())));
    tile.launch(source.tensor_map("image_map", std::move(*image)), "conv_halo", 32);
    if (candidates.untuned == 0) candidates.prefer_last();
  }
}

void add_halo_after_stem(const Problem& problem, const Problem& second, Candidates& candidates) {
  constexpr std::int64_t kDeepestStem = 48;
  const std::optional<plan::ScalarProgram> epilogue = passed_by_channel(problem, second);
  if (!epilogue || !is_ordinary_convolution(problem)) return;
  const Product stem(problem);
  const Product after(second);
  const DType element = after.arithmetic.element;
  if (!is_16_bit_float(element) || stem.arithmetic.element != element || stem.depth().constant() > kDeepestStem ||
      stem.depth() == 0 || (stem.columns() != 32 && stem.columns() != 64) ||
      problem.slots[stem.right.as_load()->buffer].dtype != element || problem.slots[problem.passed].dtype != element) {
    return;
  }
  // A taller tile's sums would leave no registers for the stem's warpgroups.
  const std::vector<HaloTile> tiles = halo_tiles(second, after);
  if (!tiles.empty()) launch_after_stem(problem, *epilogue, tiles.back(), candidates);
}

}  // namespace tiercel::cuda
