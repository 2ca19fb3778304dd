#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/products/pairs.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

/// One tile of a convolution's results, and the pixels under it.
struct Stem {
  static constexpr int kWidth = 16;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = 32 * kWarps;

  ir::Window down;
  ir::Window across;
  int pixel_bytes = 0;
  int lines = 0;
  int columns = 0;
  int used_width = kWidth;

  [[nodiscard]] std::int64_t halo_height() const { return ((lines - 1) * down.stride) + down.size; }
  [[nodiscard]] std::int64_t halo_width() const { return ((used_width - 1) * across.stride) + across.size; }
  [[nodiscard]] std::int64_t row_chunks() const { return ((across.size * pixel_bytes) + kRunBytes - 1) / kRunBytes; }
  [[nodiscard]] std::int64_t instructions() const { return ((down.size * row_chunks()) + 1) / 2; }
  [[nodiscard]] std::int64_t shared_bytes() const {
    const std::int64_t line_bytes = ((kWidth - 1) * across.stride * pixel_bytes) + (row_chunks() * kRunBytes);
    return (columns * ((2 * instructions()) + 1) * kRunBytes) + (halo_height() * line_bytes);
  }
};

/// The image, the row and the column of the first result in each of `tiles`, over index 0.
Shape corners_of(const Shape& tiles, std::int64_t lines, std::int64_t width) {
  const std::vector<Expr> tile = unflatten(Expr::index(0, product(tiles)), tiles);
  return {tile[0], tile[1] * lines, tile[2] * width};
}

/// What both kernels are given: `stem_halo.cuh`'s needs, the weights, and the halos, with zeros beyond the image.
KernelSource stem_source(const Problem& problem, const Product& product, const Stem& stem, const Expr& tiles,
                         const Shape& corner, Tactic& tactic) {
  const plan::Kernel& kernel = problem.kernel;
  const plan::ScalarProgram& image = kernel.operands[0];
  const Shape space{tiles, stem.halo_height(), stem.halo_width(), image.space[3]};
  const std::vector<Expr> at = indices_of(space);
  ir::IndexMap input{{corner[0]}, {}};
  add_window_axis(input, stem.down, image.space[1], corner[1], at[1]);
  add_window_axis(input, stem.across, image.space[2], corner[2], at[2]);
  input.coordinates.push_back(at[3]);

  const Arithmetic& arithmetic = product.arithmetic;
  const std::int64_t channels = image.space[3].constant();
  const int pixel = arithmetic.elements_in(stem.pixel_bytes);
  const int weights = tactic.add_slot({Slot::Kind::derived, arithmetic.element,
                                       product.columns() * (stem.down.size * stem.across.size * pixel),
                                       kernel.operands[1].as_load()->buffer, channels, pixel});
  KernelSource source(problem, tactic);
  source.arithmetic(arithmetic)
      .narrowing("kLeftFault", problem.slots[image.as_load()->buffer].dtype, arithmetic.element,
                 plan::overflow_of_operands(kernel.origins))
      .constant("kThreads", Stem::kThreads)
      .constant("kChannels", channels)
      .constant("kPixel", pixel)
      .constant("kTapsDown", stem.down.size)
      .constant("kTapsAcross", stem.across.size)
      .constant("kStrideDown", stem.down.stride)
      .constant("kHaloHeight", stem.halo_height())
      .constant("kHaloWidth", stem.halo_width())
      .size("tiles", tiles)
      .pointer("weights", weights)
      .loader("Image", operand_at(image, space, input), 1);
  return source;
}

/// With its pixels padded so that each window begins at a multiple of 16 bytes. Nothing where the convolution is no
/// stem.
std::optional<Stem> as_stem(const Problem& problem, const Product& product) {
  constexpr std::int64_t kMostInstructions = 64;
  const Arithmetic& arithmetic = product.arithmetic;
  if (!is_ordinary_convolution(problem) || !arithmetic.has_tensor_cores() || product.depth() == 0 ||
      is_copyable(problem.slots, product.left, arithmetic.left_element)) {
    return std::nullopt;
  }
  const std::vector<ir::Window>& windows = problem.kernel.anchored_by<ir::Conv>()->windows;
  Stem stem{windows[0], windows[1], 4};
  while (stem.pixel_bytes < problem.kernel.operands[1].space[3].constant() * arithmetic.bytes() ||
         stem.pixel_bytes * stem.across.stride % kRunBytes != 0) {
    stem.pixel_bytes *= 2;
  }
  if (stem.pixel_bytes > kRunBytes || stem.instructions() > kMostInstructions) return std::nullopt;
  return stem;
}

/// Whether it takes the maxima of 3×3 pixels, two apart.
bool is_overlapping_max_pool(const plan::Kernel& kernel) {
  const auto& pool = *kernel.anchored_by<ir::WindowReduce>();
  const Shape& image = kernel.operands[0].space;
  const auto keeps = [&](int axis) { return pool.windows[axis] == ir::Window{1, 1, 1, 0, image[axis]}; };
  const auto overlaps = [&](int axis) {
    const ir::Window& window = pool.windows[axis];
    return window.size == 3 && window.stride == 2 && window.dilation == 1;
  };
  return pool.combine == ir::ScalarOp::max && keeps(0) && overlaps(1) && overlaps(2) && keeps(3);
}

void add_stem(const Problem& problem, const Product& product, const Stem& stem, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  const Arithmetic& arithmetic = product.arithmetic;
  const int sums = stem.lines * stem.columns / (2 * Stem::kWarps) * (arithmetic.compensates ? 2 : 1);
  int resident = sums > 64 ? 3 : 4;
  while (resident > 0 && stem.shared_bytes() > problem.target->shared_bytes_each(resident)) --resident;
  if (resident == 0) return;

  Tactic& tactic = candidates.add(problem, fmt::format("stem {}x{}x{}", stem.lines, Stem::kWidth, stem.columns));
  const Shape grid = pixel_tiles(kernel.epilogue.space, stem.lines, Stem::kWidth);
  const Expr tiles = tiercel::product(grid);
  const Expr across = ceil_div(product.columns(), stem.columns);
  stem_source(problem, product, stem, tiles, corners_of(grid, stem.lines, Stem::kWidth), tactic)
      .constant("kLines", stem.lines)
      .constant("kTileN", stem.columns)
      .constant("kBlocksPerProcessor", resident)
      .constant("kStrideAcross", stem.across.stride)
      .truth("kShuffledColumns", true)
      .size("rows", stem.lines * Stem::kWidth)
      .size("columns", product.columns())
      .epilogue(by_pixel_tiles(kernel.epilogue, stem.lines, Stem::kWidth), widest_vector(product.columns(), 8))
      .launch("conv_stem", across * min(tiles, max(Expr(resident * problem.processors()) / across, 1)), Stem::kThreads,
              static_cast<int>(stem.shared_bytes()));
}

}  // namespace

void add_pooled_stem(const Problem& problem, const Problem& second, Candidates& candidates) {
  constexpr int kSide = 7;
  constexpr int kTileFilters = 64;
  const Product product(problem);
  const Arithmetic& arithmetic = product.arithmetic;
  std::optional<Stem> stem = as_stem(problem, product);
  const std::optional<plan::ScalarProgram> by_channel = passed_by_channel(problem, second);
  if (!stem || !by_channel || !is_overlapping_max_pool(second.kernel) || !arithmetic.suits_wgmma(*problem.target) ||
      stem->pixel_bytes * stem->across.stride != kRunBytes || !product.columns().is_multiple_of(8)) {
    return;
  }
  // The maxima are taken in the type of the sums.
  const DType passed = problem.slots[problem.passed].dtype;
  const DType computed = by_channel->instructions[by_channel->stores[0].value].dtype;
  const bool are_floats = is_16_bit_float(arithmetic.element) && is_16_bit_float(passed);
  const bool are_codes = is_integer(arithmetic.element) && is_integer(passed) && is_code(passed) && computed == passed;
  if (!are_floats && !are_codes) return;

  stem->lines = stem->used_width = (2 * kSide) + 1;
  const std::int64_t copies = 2 + (stem->down.size * stem->row_chunks() % 2);
  const std::int64_t shared_bytes =
      (2 * stem->instructions() * kRunBytes * kTileFilters) +
      (copies * stem->halo_height() * (Stem::kWidth - 1 + stem->row_chunks()) * kRunBytes) +
      (kSide * kSide * (kTileFilters + 4) * 4) + kSharedOverhead;
  int resident = 3;
  while (resident > 0 && shared_bytes > problem.target->shared_bytes_each(resident)) --resident;
  if (resident == 0) return;

  const plan::ScalarProgram& epilogue = second.kernel.epilogue;
  const std::vector<ir::Window>& pool = second.kernel.anchored_by<ir::WindowReduce>()->windows;
  const Shape grid = pixel_tiles(epilogue.space, kSide, kSide);
  const Expr tiles = tiercel::product(grid);
  const Expr groups = ceil_div(product.columns(), kTileFilters);
  Shape corner = corners_of(grid, 2 * kSide, 2 * kSide);
  for (const int axis : {1, 2}) corner[axis] = corner[axis] - pool[axis].pad;
  const Shape& unpooled = problem.kernel.epilogue.space;
  stem_source(problem, product, *stem, tiles, corner, candidates.add(problem, "stem and pool"))
      .constant("kBlocksPerProcessor", resident)
      .constant("kFilters", product.columns().constant())
      .shared_product("multiply", arithmetic.swapped(), 8 * (stem->lines + (are_codes ? 1 : 0)))
      .reduction(ir::ScalarOp::max, are_codes ? passed : DType::float32)
      .coordinates("room", 1, Shape{corner[1], unpooled[1] - corner[1], corner[2], unpooled[2] - corner[2]})
      .epilogue(*by_channel, 1, 1, "Stem")
      .epilogue(by_pixel_tiles(epilogue, kSide, kSide), 8)
      .launch("conv_stem_pool", groups * min(tiles, max(Expr(resident * problem.processors()) / groups, 1)),
              Stem::kThreads, static_cast<int>(shared_bytes));
}

void add_stem_convolutions(const Problem& problem, const Product& product, Candidates& candidates) {
  const std::optional<Stem> found = as_stem(problem, product);
  if (!found) return;
  Stem stem = *found;
  const Arithmetic& arithmetic = product.arithmetic;
  const std::int64_t columns = product.columns().constant();
  const auto padding_with = [&](int width) { return (width - (columns % width)) % width; };
  stem.columns = columns <= 32 ? 32 : (padding_with(96) < padding_with(64) && !arithmetic.compensates ? 96 : 64);
  const int most_lines = Stem::kWarps * (stem.columns == 32 ? 4 : 2) / (arithmetic.compensates ? 2 : 1);
  for (stem.lines = most_lines; stem.lines >= std::max(most_lines / 2, Stem::kWarps); stem.lines /= 2) {
    const std::size_t before = candidates.tactics.size();
    add_stem(problem, product, stem, candidates);
    // With a stride of 1 and so few channels, most of what it multiplies is padding.
    if (candidates.tactics.size() > before && stem.lines == most_lines && stem.across.stride > 1)
      candidates.prefer_last();
  }
}

}  // namespace tiercel::cuda
