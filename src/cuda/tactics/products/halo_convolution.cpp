#include <algorithm>

#include "core/fail.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/kernel_source.h"
#include "cuda/tactics/blocks.h"
#include "cuda/tactics/boxes.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {
namespace {

constexpr int kTileWidth = 8;
constexpr int kTileFilters = 64;
constexpr int kRoundBytes = 16 * (kTileFilters + 4) * 4;

void add_halo_tile(const Problem& problem, const Product& product, TensorMap image_map, int height,
                   Candidates& candidates) {
  const auto& conv = *problem.kernel.anchored_by<ir::Conv>();
  const ir::Window& down = conv.windows[0];
  const ir::Window& across = conv.windows[1];
  const std::int64_t channels = image_map.dims[0].constant();
  const Arithmetic& arithmetic = product.arithmetic;
  const int depth = widest_vector(channels, arithmetic.elements_in(128));
  const std::int64_t halo_width = kTileWidth + ((across.size - 1) * across.dilation);
  const std::int64_t halo_height = height + ((down.size - 1) * down.dilation);
  const std::int64_t stage_bytes = ((halo_width * halo_height * depth * arithmetic.bytes()) + 1023) / 1024 * 1024;
  const std::int64_t fixed_bytes =
      (product.depth().constant() * kTileFilters * arithmetic.bytes()) + (2 * kRoundBytes) + kSharedOverhead;
  const std::int64_t stages =
      std::min<std::int64_t>((problem.target->shared_bytes_each(1) - fixed_bytes) / stage_bytes, 6);
  const std::optional<Boxes> weights = describe_boxes(product.right, arithmetic, kTileFilters, depth);
  if (stages < (arithmetic.is_tf32() ? 2 : 3) || !weights || std::max(halo_width, halo_height) > 256) return;
  image_map.box = {depth, halo_width, halo_height, 1, 1};

  const Shape& result = problem.kernel.epilogue.space;
  const int shrink = problem.kernel.pools_result ? 2 : 1;
  const Expr groups = ceil_div(result[3], kTileFilters);
  const Expr tiles = result[0] * ceil_div(result[1] * shrink, height) * ceil_div(result[2] * shrink, kTileWidth);
  KernelSource(problem, candidates.add(problem, fmt::format("halo {}x{} stages {}", height, kTileWidth, stages)))
      .arithmetic(arithmetic)
      .constant("kTileHeight", height)
      .constant("kTapsDown", down.size)
      .constant("kTapsAcross", across.size)
      .constant("kDilationDown", down.dilation)
      .constant("kDilationAcross", across.dilation)
      .constant("kChannels", channels)
      .constant("kTileK", depth)
      .constant("kStages", stages)
      .constant("kPooled", shrink - 1)
      .constant("kFilters", result[3].constant())
      .size("images", result[0])
      .size("height", result[1])
      .size("width", result[2])
      .tensor_map("image_map", std::move(image_map))
      .tensor_map("weight_map", weights->map)
      .coordinates("image_box", 4,
                   Shape{free_index(3), free_index(2) - across.pad, free_index(1) - down.pad, free_index(0)})
      .shared_product("multiply", arithmetic.swapped(), height * kTileWidth)
      .epilogue(problem.kernel.epilogue, 8)
      .launch("conv_halo", groups * min(tiles, max(Expr(problem.processors()) / groups, 1)), (2 * 128) + 32,
              static_cast<int>(fixed_bytes + (stages * stage_bytes)));
  if (candidates.untuned == 0) candidates.prefer_last();
}

}  // namespace

void add_halo_convolutions(const Problem& problem, const Product& product, Candidates& candidates) {
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 ||
      !product.arithmetic.suits_wgmma(*problem.target) || !product.arithmetic.has_tensor_cores() ||
      product.arithmetic.compensates) {
    return;
  }
  std::optional<TensorMap> image = describe_image(problem, product);
  const auto slides = [](const ir::Window& window) { return window.stride == 1; };
  if (!image || !image->dims[0].is_multiple_of(product.arithmetic.elements_in(32)) ||
      !std::ranges::all_of(conv->windows, slides) || !is_static(product.right.space) ||
      !product.columns().is_multiple_of(8) || product.columns().constant() < 32 ||
      !problem.slots[product.right.as_load()->buffer].is_constant()) {
    return;
  }
  image->dims.emplace_back(1);
  image->strides.emplace_back(kRunBytes);
  for (const int height : {32, 16}) add_halo_tile(problem, product, *image, height, candidates);
}

}  // namespace tiercel::cuda
