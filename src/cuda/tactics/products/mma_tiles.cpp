#include "cuda/tactics/products/mma_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.h"
#include "cuda/tactics/blocks.h"

namespace tiercel::cuda {
namespace {

constexpr int kMostSums = 128;
constexpr int kMostCompensatedSums = 48;  // Compensation needs a second set.

const std::array kShapes{
    MmaTile{.rows = 256, .columns = 128, .warps_down = 4, .warps_across = 2},
    MmaTile{.rows = 128, .columns = 128, .warps_down = 2, .warps_across = 2},
    MmaTile{.rows = 128, .columns = 128, .warps_down = 2, .warps_across = 4},
    MmaTile{.rows = 128, .columns = 192, .warps_down = 4, .warps_across = 2},
    MmaTile{.rows = 256, .columns = 64, .warps_down = 4},
    MmaTile{.rows = 128, .columns = 96, .warps_down = 4},
    MmaTile{.rows = 128, .columns = 64, .warps_down = 4},
    MmaTile{.rows = 128, .columns = 64, .warps_down = 4, .warps_across = 2},
    MmaTile{.rows = 64, .columns = 128, .warps_down = 2, .warps_across = 4},
    MmaTile{.rows = 256, .columns = 32, .warps_down = 4},
    MmaTile{.rows = 64, .columns = 96, .warps_down = 2, .warps_across = 3},
    MmaTile{.rows = 128, .columns = 32, .warps_down = 4},
    MmaTile{.rows = 64, .columns = 64, .warps_down = 2, .warps_across = 2},
    MmaTile{.rows = 64, .columns = 64, .warps_down = 2, .warps_across = 2, .slices = 2},
    MmaTile{.rows = 64, .columns = 32, .warps_down = 2, .slices = 2},
    MmaTile{.rows = 32, .columns = 64, .warps_down = 2, .warps_across = 2, .slices = 2},
    MmaTile{.rows = 32, .columns = 32, .warps_down = 2, .slices = 4},
    MmaTile{.rows = 16, .columns = 32, .warps_down = 1, .slices = 4},
};

/// A norm needs each row whole in one warp.
std::vector<MmaTile> shapes_for(const Product& product) {
  if (!product.norm) return {kShapes.begin(), kShapes.end()};
  const auto columns = static_cast<int>(product.columns().constant());
  return {{.rows = 128, .columns = columns, .warps_down = 4},
          {.rows = 128, .columns = columns, .warps_down = 8},
          {.rows = 64, .columns = columns, .warps_down = 4},
          {.rows = 32, .columns = columns, .warps_down = 2, .slices = 2},
          {.rows = 16, .columns = columns, .warps_down = 1, .slices = 2}};
}

int registers_needed(const MmaTile& tile, const Arithmetic& arithmetic, bool copies_async) {
  constexpr int kOtherRegisters = 28;
  const int fragments = arithmetic.parts() * 8 * ((tile.rows / tile.warps_down / 16) + 1);
  const int chunks = ((tile.halo ? 0 : tile.rows) + tile.columns) * tile.depth_bytes / kRunBytes / tile.threads();
  return (arithmetic.parts() * tile.sums()) + fragments + (chunks * (copies_async ? 3 : 6)) + kOtherRegisters;
}

/// Chooses the stages and the blocks that share a multiprocessor. False if it cannot run.
bool fit(MmaTile& tile, const Problem& problem, const Arithmetic& arithmetic, double each, std::int64_t steps) {
  constexpr int kMostStages = 8;
  const Capabilities gpu = problem.target->capabilities();
  const int least = gpu.copies_async ? 3 : 2;
  int most = gpu.copies_async ? static_cast<int>(std::clamp<std::int64_t>(steps + 1, least, kMostStages)) : least;
  if (tile.halo) most = std::min(most, tile.halo->taps() + 1);
  for (tile.resident = static_cast<int>(std::clamp(each, 1.0, 4.0)); tile.resident >= 1; --tile.resident) {
    const int registers = registers_each(tile.resident, tile.threads() / 32);
    if (tile.resident * tile.threads() > gpu.threads ||
        registers < registers_needed(tile, arithmetic, gpu.copies_async))
      continue;
    for (tile.stages = most; tile.stages >= least; --tile.stages) {
      if (tile.shared_bytes() <= problem.target->shared_bytes_each(tile.resident)) return true;
    }
  }
  return false;
}

/// A step takes as long as its busiest unit, unless the ring is too short to hide the memory's latency.
double estimate(const MmaTile& tile, const Problem& problem, const Product& product, double each, double steps) {
  constexpr double kBytesACycleFromL2 = 36;
  constexpr double kSharedBytesACycle = 128;
  constexpr double kLatency = 700;
  constexpr double kSecondKernel = 4000;
  const Arithmetic& arithmetic = product.arithmetic;
  const double area = static_cast<double>(tile.rows) * tile.columns;
  const double left =
      tile.halo ? static_cast<double>(tile.halo_bytes()) / tile.halo->taps() : tile.rows * tile.depth_bytes;
  const double loaded = left + (tile.columns * tile.depth_bytes);
  const double read = ((tile.rows * tile.warps_across) + (tile.columns * tile.warps_down)) * tile.depth_bytes;
  const double multiplying =
      area * arithmetic.elements_in(tile.depth_bytes) / arithmetic.mma_rate(problem.target->capabilities());
  const double busiest = std::max({multiplying, (read + loaded) / kSharedBytesACycle, loaded / kBytesACycleFromL2});
  const double step = busiest + (0.3 * (read + loaded) / kSharedBytesACycle);
  const double waves = std::ceil(each / tile.resident);
  const double finish = area * (4.0 + static_cast<double>(product.epilogue.instructions.size())) / 100;
  return (steps * std::max(each * step, waves * kLatency / (tile.stages - 1))) +
         (waves * ((steps * 40) + (2 * kLatency))) + (each * finish) +
         (tile.split > 1 ? kSecondKernel + (each * area / 4) : 0);
}

/// The tile at the better of two depths of a stage, if it can run.
std::optional<MmaTile> completed(MmaTile tile, const Problem& problem, const Product& product) {
  const Arithmetic& arithmetic = product.arithmetic;
  const double each =
      std::ceil(static_cast<double>(problem.typical(tile.blocks(problem, product))) / problem.processors());
  if (tile.sums() > (arithmetic.compensates ? kMostCompensatedSums : kMostSums) || (tile.split > 1 && each > 2))
    return std::nullopt;
  std::optional<MmaTile> best;
  for (const int bytes : {128, 64, 32}) {
    tile.depth_bytes = bytes * tile.slices;
    const int depth = arithmetic.elements_in(tile.depth_bytes);
    const std::int64_t steps = problem.typical(ceil_div(ceil_div(product.depth(), depth), tile.split));
    const Expr& channels = problem.kernel.operands[0].space.back();
    if (tile.halo ? !channels.is_multiple_of(depth) : bytes == 32) continue;
    tile.halo_copies = channels == depth ? 1 : 2;
    if ((tile.split > 1 && steps < 2) || !fit(tile, problem, arithmetic, each, steps)) continue;
    tile.cycles = estimate(tile, problem, product, each, static_cast<double>(steps));
    if (!best || tile.cycles < best->cycles) best = tile;
  }
  return best;
}

}  // namespace

std::optional<Halo> Halo::of(const Problem& problem, const Product& product) {
  const auto* conv = problem.kernel.anchored_by<ir::Conv>();
  const auto slides = [](const ir::Window& window) { return window.stride == 1; };
  const plan::ScalarProgram& image = problem.kernel.operands[0];
  if (conv == nullptr || conv->windows.size() != 2 || conv->groups != 1 ||
      !std::ranges::all_of(conv->windows, slides) || !image.space.back().is_constant() ||
      !is_copyable(problem.slots, image, product.arithmetic.left_element)) {
    return std::nullopt;
  }
  constexpr std::int64_t kFarthestReach = 32;
  for (const ir::Window& window : conv->windows) {
    if ((window.size - 1) * window.dilation > kFarthestReach) return std::nullopt;
  }
  const Halo halo{conv->windows[0], conv->windows[1], problem.kernel.pools_result};
  return halo.taps() > 1 ? std::optional(halo) : std::nullopt;
}

Shape Halo::tiles(const Problem& problem, int rows) const {
  const Shape& result = problem.kernel.epilogue.space;
  const int shrink = pools ? 2 : 1;
  return {result[0], ceil_div(result[1], rows / kTileWidth / shrink), ceil_div(result[2], kTileWidth / shrink)};
}

int stored_row_bytes(int bytes) { return bytes % 128 == 0 || bytes == 64 || bytes == 32 ? bytes : bytes + kRunBytes; }

int MmaTile::halo_bytes() const {
  if (!halo) return 0;
  const int gaps = halo->pools ? (halo->width() + 1) / 2 : halo->width();
  return halo->height(rows) * ((halo->width() * depth_bytes) + (gaps * kRunBytes));
}

int MmaTile::shared_bytes() const {
  const int line_bytes = stages * stored_row_bytes(depth_bytes);
  const int left = halo ? ((halo_copies * halo_bytes()) + 127) / 128 * 128 : rows * line_bytes;
  return std::max(left + (columns * line_bytes), (slices - 1) * rows * columns * 4);
}

Expr MmaTile::all_rows(const Problem& problem, const Product& product) const {
  return halo ? tiercel::product(halo->tiles(problem, rows)) * rows : product.rows();
}

Expr MmaTile::blocks(const Problem& problem, const Product& product) const {
  return product.batch() * ceil_div(all_rows(problem, product), rows * turns) * ceil_div(product.columns(), columns) *
         split;
}

std::string MmaTile::name(const Arithmetic& arithmetic) const {
  const std::string size = fmt::format("{}x{}x{}", rows, columns, arithmetic.elements_in(depth_bytes));
  if (stages == 1) return fmt::format("mma {} turns {}", size, turns);
  return fmt::format("mma {}{} warps {} stages {} split {}", halo ? "halo " : "", size, threads() / 32, stages, split);
}

std::vector<MmaTile> shallow_mma_tiles(const Problem& problem, const Product& product) {
  constexpr std::int64_t kLargeTile = std::int64_t{128} * 128;
  const std::int64_t columns = problem.typical(product.columns());
  const std::int64_t outputs = problem.typical(product.batch() * product.rows()) * columns;
  const auto bytes = static_cast<int>((product.depth().upper() * product.arithmetic.bytes() + 31) / 32 * 32);
  const auto padding_with = [&](int width) { return (width - (columns % width)) % width; };
  const int width = columns <= 32 ? 32 : (padding_with(96) < padding_with(64) ? 96 : 64);
  std::vector<MmaTile> tiles{{.rows = 128, .columns = width, .warps_down = 4}};
  if (outputs < kLargeTile * problem.processors())
    tiles.push_back({.rows = 32, .columns = 64, .warps_down = 2, .warps_across = 2});
  // Whole rounds of the four blocks that share a multiprocessor.
  const std::int64_t rounds = outputs / (std::int64_t{tiles[0].rows} * width * 4 * problem.processors()) + 1;
  for (const std::int64_t waves : {1, 3}) {
    const auto turns = static_cast<int>((rounds + waves - 1) / waves);
    if (turns > 1) tiles.emplace_back(MmaTile(tiles[0])).turns = turns;
  }
  for (MmaTile& tile : tiles) {
    tile.depth_bytes = bytes;
    tile.resident = product.arithmetic.element == DType::float32 ? 2 : 4;
    if (product.arithmetic.compensates && tile.sums() > kMostCompensatedSums) tile.warps_down *= 2;
  }
  std::erase_if(tiles, [&](const MmaTile& x) { return x.shared_bytes() > problem.target->shared_bytes_each(1); });
  return tiles;
}

std::vector<MmaTile> promising_mma_tiles(const Problem& problem, const Product& product, bool may_split) {
  std::vector<MmaTile> found;
  // Each kind gets its share, since the estimates compare tiles of one kind best.
  const auto add_best = [&](std::size_t count, std::initializer_list<int> splits, const std::optional<Halo>& halo) {
    std::vector<MmaTile> tiles;
    for (MmaTile shape : shapes_for(product)) {
      shape.halo = halo;
      if (product.left_norm && (shape.slices > 1 || shape.rows > 32 * shape.warps_down)) continue;
      if (halo && halo->pools && shape.rows / shape.warps_down % 32 != 0) continue;
      if (halo && shape.rows < 2 * Halo::kTileWidth) continue;
      for (const int split : splits) {
        shape.split = split;
        if (const std::optional<MmaTile> tile = completed(shape, problem, product)) tiles.push_back(*tile);
      }
    }
    std::ranges::stable_sort(tiles, {}, &MmaTile::cycles);
    std::ranges::copy(std::span(tiles).first(std::min(tiles.size(), count)), std::back_inserter(found));
  };
  const std::optional<Halo> halo = Halo::of(problem, product);
  if (halo) add_best(4, {1}, halo);
  if (!problem.kernel.pools_result) add_best(product.norm || product.left_norm ? 3 : (halo ? 4 : 6), {1}, std::nullopt);
  if (may_split) add_best(2, {2, 4, 8, 16}, std::nullopt);
  std::ranges::stable_sort(found, {}, &MmaTile::cycles);
  constexpr double kHopeless = 2;
  if (!found.empty())
    std::erase_if(found, [best = found[0].cycles](const MmaTile& x) { return x.cycles > kHopeless * best; });
  return found;
}

}  // namespace tiercel::cuda
