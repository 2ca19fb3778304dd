#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/products/product.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

/// How `conv_stem.cuh` lays out one tile.
struct Stem {
  static constexpr int kWidth = 16;
  static constexpr int kWarps = 4;

  ir::Window down;
  ir::Window across;
  int pixel_bytes = 0;
  int lines = 0;
  int columns = 0;

  [[nodiscard]] std::int64_t halo_height() const { return ((lines - 1) * down.stride) + down.size; }
  [[nodiscard]] std::int64_t halo_width() const { return ((kWidth - 1) * across.stride) + across.size; }
  [[nodiscard]] std::int64_t row_chunks() const { return ((across.size * pixel_bytes) + kRunBytes - 1) / kRunBytes; }
  [[nodiscard]] std::int64_t instructions() const { return ((down.size * row_chunks()) + 1) / 2; }
  [[nodiscard]] std::int64_t shared_bytes() const {
    const std::int64_t line_bytes = ((kWidth - 1) * across.stride * pixel_bytes) + (row_chunks() * kRunBytes);
    return (columns * ((2 * instructions()) + 1) * kRunBytes) + (halo_height() * line_bytes);
  }
  [[nodiscard]] Shape tiles(const Shape& result) const { return pixel_tiles(result, lines, kWidth); }
};

/// Over (tile, y, x, channel), with zeros beyond the image.
plan::ScalarProgram halo_of(const plan::Kernel& kernel, const Stem& stem) {
  const plan::ScalarProgram& image = kernel.operands[0];
  const Shape tiles = stem.tiles(kernel.epilogue.space);
  const Shape space{product(tiles), stem.halo_height(), stem.halo_width(), image.space[3]};
  const std::vector<Expr> at = indices_of(space);
  const std::vector<Expr> tile = unflatten(at[0], tiles);
  ir::IndexMap input{{tile[0]}, {}};
  add_window_axis(input, {.pad = stem.down.pad}, image.space[1], tile[1] * (stem.lines * stem.down.stride), at[1]);
  add_window_axis(input, {.pad = stem.across.pad}, image.space[2], tile[2] * (Stem::kWidth * stem.across.stride),
                  at[2]);
  input.coordinates.push_back(at[3]);
  return operand_at(image, space, input);
}

void add_stem(const Problem& problem, const Product& product, const Stem& stem, Candidates& candidates) {
  const plan::Kernel& kernel = problem.kernel;
  const Arithmetic& arithmetic = product.arithmetic;
  const int sums = stem.lines * stem.columns / (2 * Stem::kWarps) * (arithmetic.compensates ? 2 : 1);
  int resident = sums > 64 ? 3 : 4;
  while (resident > 0 && stem.shared_bytes() > problem.target->shared_bytes_each(resident)) --resident;
  if (resident == 0) return;

  Tactic& tactic = candidates.add(problem, fmt::format("stem {}x{}x{}", stem.lines, Stem::kWidth, stem.columns));
  const std::int64_t channels = kernel.operands[0].space[3].constant();
  const int pixel = arithmetic.elements_in(stem.pixel_bytes);
  const int weights = tactic.add_slot({Slot::Kind::derived, arithmetic.element,
                                       product.columns() * (stem.down.size * stem.across.size * pixel),
                                       kernel.operands[1].as_load()->buffer, channels, pixel});
  const Expr tiles = tiercel::product(stem.tiles(kernel.epilogue.space));
  const Expr across = ceil_div(product.columns(), stem.columns);
  KernelSource(problem, tactic)
      .arithmetic(arithmetic)
      .narrowing("kLeftFault", problem.slots[kernel.operands[0].as_load()->buffer].dtype, arithmetic.element,
                 plan::overflow_of_operands(kernel.origins))
      .constant("kLines", stem.lines)
      .constant("kTileN", stem.columns)
      .constant("kWarps", Stem::kWarps)
      .constant("kBlocksPerProcessor", resident)
      .constant("kChannels", channels)
      .constant("kPixel", pixel)
      .constant("kTapsDown", stem.down.size)
      .constant("kTapsAcross", stem.across.size)
      .constant("kStrideDown", stem.down.stride)
      .constant("kStrideAcross", stem.across.stride)
      .constant("kHaloHeight", stem.halo_height())
      .constant("kHaloWidth", stem.halo_width())
      .truth("kShuffledColumns", true)
      .size("tiles", tiles)
      .size("rows", stem.lines * Stem::kWidth)
      .size("columns", product.columns())
      .pointer("weights", weights)
      .loader("Image", halo_of(kernel, stem), 1)
      .epilogue(by_pixel_tiles(kernel.epilogue, stem.lines, Stem::kWidth), widest_vector(product.columns(), 8))
      .launch("conv_stem", across * min(tiles, max(Expr(resident * problem.processors()) / across, 1)),
              32 * Stem::kWarps, static_cast<int>(stem.shared_bytes()));
}

}  // namespace

void add_stem_convolutions(const Problem& problem, const Product& product, Candidates& candidates) {
  constexpr std::int64_t kMostInstructions = 64;
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  const Arithmetic& arithmetic = product.arithmetic;
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 || problem.kernel.pools_result ||
      !arithmetic.has_tensor_cores() || is_copyable(problem.slots, product.left, arithmetic.left_element)) {
    return;
  }
  const plan::ScalarProgram& weights = problem.kernel.operands[1];
  const Slot& slot = problem.slots[weights.as_load()->buffer];
  const auto is_dilated = [](const ir::Window& window) { return window.dilation != 1; };
  if (slot.kind != Slot::Kind::constant || !is_static(weights.space) || !is_dense(*weights.as_load(), weights.space) ||
      slot.elements != tiercel::product(weights.space) || std::ranges::any_of(conv->windows, is_dilated)) {
    return;
  }
  // Each window must begin at a multiple of 16 bytes.
  Stem stem{conv->windows[0], conv->windows[1], 4};
  while (stem.pixel_bytes < weights.space[3].constant() * arithmetic.bytes() ||
         stem.pixel_bytes * stem.across.stride % kRunBytes != 0) {
    stem.pixel_bytes *= 2;
  }
  if (stem.pixel_bytes > kRunBytes || stem.instructions() > kMostInstructions) return;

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
