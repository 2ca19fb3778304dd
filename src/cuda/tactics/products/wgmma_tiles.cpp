#include "cuda/tactics/products/wgmma_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/fail.h"
#include "cuda/tactics/programs.h"

namespace tiercel::cuda {
namespace {

using Tiles = std::vector<WgmmaTile>;

/// Takes as many stages as there is room for, up to `useful`.
void fit_stages(WgmmaTile& tile, int room, int useful, std::int64_t most_halos) {
  for (tile.stages = useful; tile.stages > 0; --tile.stages) {
    // A halo is loaded with its first tap's weights, while the stages before may still read earlier ones.
    const int in_use = ((tile.stages + tile.taps() - 2) / tile.taps()) + 1;
    tile.halos = tile.halo ? static_cast<int>(std::min<std::int64_t>(in_use, most_halos)) : 0;
    if (tile.shared_bytes() <= room) return;
  }
}

/// Chooses the stages and the blocks that share a multiprocessor, and estimates the time. False if it cannot run.
bool complete(WgmmaTile& tile, const Problem& problem, const Product& product, const Expr& all_steps) {
  const double each = std::ceil(static_cast<double>(problem.typical(tile.blocks_for(product))) / problem.processors());
  const Expr all_loads = all_steps / tile.taps();
  const std::int64_t steps = problem.typical(ceil_div(all_loads, tile.split)) * tile.taps();
  if (tile.split > 1 && (each > 2 || steps < 2 || tile.sums() > 64 || problem.typical(all_loads) < tile.split))
    return false;
  tile.watches_left = product.left_norm.has_value();
  if ((product.norm || product.left_norm) && tile.split > 1) return false;
  if (product.norm) {
    constexpr int kLargestCluster = 8;
    tile.peers = static_cast<int>(product.columns().constant() / tile.columns);
    if (!product.columns().is_multiple_of(tile.columns) || tile.peers > kLargestCluster ||
        (tile.peers > 1 && (tile.persists || tile.sharers > 1))) {
      return false;
    }
  }
  const std::int64_t most_stages = tile.halo ? 18 : 12;
  const std::int64_t loads =
      std::clamp<std::int64_t>(ceil_div(all_loads * (tile.persists ? 3 : 1), tile.split).upper(), 1, most_stages);
  const auto useful = static_cast<int>(std::min(loads * tile.taps(), most_stages));
  // Even a lone block leaves room for a second, so that the next kernel's can start early.
  for (tile.resident = tile.moves_registers ? 1 : (each > 2 ? 4 : 2); tile.resident >= 1; --tile.resident) {
    fit_stages(tile, problem.target->shared_bytes_each(tile.resident), useful, tile.persists ? most_stages : loads);
    if (tile.stages >= std::min(useful, tile.resident > 2 ? 4 : 3) && tile.spare_registers() >= 0) break;
  }
  if (tile.resident == 0 || (tile.persists && each <= (tile.moves_registers && !tile.takes_turns ? 0 : tile.resident)))
    return false;

  constexpr double kBytesACycleFromL2 = 45;
  const double area = static_cast<double>(tile.rows) * tile.columns;
  const double loaded =
      (static_cast<double>(tile.left_bytes()) / tile.taps()) + (static_cast<double>(tile.right_bytes()) / tile.sharers);
  const double step = std::max(
      {area * tile.depth / tile.arithmetic.rate(problem.target->capabilities()), loaded / kBytesACycleFromL2, 120.0});
  const double multiplying = static_cast<double>(steps) * step;
  const double finish = area / tile.split * (4.0 + static_cast<double>(product.epilogue.instructions.size())) / 100;
  const double latency = 1500 + (tile.split > 1 ? 900 + (area / 8) : 0) + (tile.peers > 1 ? 900 : 0);
  if (tile.takes_turns) {
    tile.cycles = latency + (each * std::max(multiplying, (multiplying + finish) / 2)) + finish;
  } else if (tile.moves_registers && tile.persists) {
    tile.cycles = latency + (each * (multiplying + finish));
  } else {
    tile.cycles = (each * multiplying) + (std::ceil(each / std::min<double>(tile.resident, each)) * (latency + finish));
  }
  return true;
}

Tiles fastest(Tiles tiles, std::size_t count) {
  std::ranges::stable_sort(tiles, {}, &WgmmaTile::cycles);
  tiles.resize(std::min(tiles.size(), count));
  return tiles;
}

constexpr std::array kWidths{32, 64, 96, 128, 192, 256};

/// Whether a narrower tile covers all the product's columns.
bool is_too_wide(const Product& product, int columns) {
  return std::ranges::any_of(kWidths, [&](int other) { return other < columns && other >= product.columns().upper(); });
}

/// Tiles that are small enough for several blocks to share a multiprocessor, or for a block to have only one.
Tiles plain_tiles(const Problem& problem, const Product& product, int depth, const Expr& steps,
                  const std::optional<HaloTiling>& halo) {
  Tiles tiles;
  for (const auto& [rows, warpgroups] : {std::pair{64, 1}, {128, 2}, {128, 1}, {256, 2}}) {
    for (const int columns : kWidths) {
      if (is_too_wide(product, columns)) continue;
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        WgmmaTile tile{product.arithmetic, rows, columns, depth, warpgroups, split};
        tile.halo = halo;
        const bool has_two_slabs = rows > 64 * warpgroups;
        if (tile.sums() > 128 || (has_two_slabs && (split > 1 || product.arithmetic.compensates))) continue;
        tile.moves_registers = product.arithmetic.compensates && warpgroups == 2 && columns > 64;
        if (complete(tile, problem, product, steps)) tiles.push_back(tile);
      }
    }
  }
  // Compiling these is most of a build, and the others seldom win. A pair adds to both its kernels'.
  tiles = fastest(std::move(tiles), product.norm || product.left_norm || halo ? 3 : 7);
  for (WgmmaTile& tile : tiles) {
    WgmmaTile persistent = tile;
    persistent.persists = true;
    if (tile.split == 1 && complete(persistent, problem, product, steps)) tile = persistent;
  }
  return tiles;
}

/// For a product that keeps every multiprocessor busy for long: one block on each, with all its registers.
Tiles large_tiles(const Problem& problem, const Product& product, int depth, const Expr& steps,
                  const std::optional<HaloTiling>& halo, bool takes_turns) {
  Tiles tiles;
  const int least_sums = takes_turns ? 64 : 96;
  for (const int rows : takes_turns ? std::array{64, 128} : std::array{128, 256}) {
    for (const int columns : kWidths) {
      WgmmaTile tile{product.arithmetic, rows, columns, depth, 2};
      tile.persists = tile.moves_registers = true;
      tile.takes_turns = takes_turns;
      tile.halo = halo;
      const bool fills_gpu = 4 * problem.typical(tile.blocks_for(product)) >= 3 * problem.processors();
      if (!fills_gpu || tile.sums() < least_sums || is_too_wide(product, columns)) continue;
      if (complete(tile, problem, product, steps)) tiles.push_back(tile);
    }
  }
  tiles = fastest(std::move(tiles), (takes_turns ? 3 : 2) - (halo ? 1 : 0));
  // Blocks that share also wait for each other, so it pays only where many tiles read the same long columns.
  constexpr std::int64_t kLeastStepsToShare = 6;
  constexpr std::int64_t kLeastColumnsToShare = 512;
  // The last cluster's second block may have no row, and an im2col load traps if it begins outside the images.
  if (problem.kernel.anchored_by<ir::Conv>() != nullptr || problem.typical(steps) < kLeastStepsToShare ||
      problem.typical(product.columns()) < kLeastColumnsToShare) {
    return tiles;
  }
  for (WgmmaTile tile : fastest(tiles, takes_turns ? 2 : 1)) {
    tile.sharers = 2;
    if (tile.columns % (2 * kPatchColumns) == 0 && complete(tile, problem, product, steps)) tiles.push_back(tile);
  }
  return tiles;
}

}  // namespace

int WgmmaTile::spare_registers() const {
  constexpr int kMovedRegisters = 232;
  constexpr int kOtherRegisters = 32;
  const int watching = watches_left ? 16 * sums() / (columns / 2) : 0;
  const int fragments = depth;  // Of the left operand, in two parts.
  return (moves_registers ? kMovedRegisters : registers_each(resident, warps())) - kOtherRegisters - watching -
         (arithmetic.compensates ? (3 * sums()) + fragments : sums());
}

int WgmmaTile::exchange_bytes() const {
  if (peers > 1) return 8 * rows * peers;
  const int patches = rows / 16 * columns / kPatchColumns;
  return split > 1 ? (patches + split - 1) / split * split * 16 * kPatchColumns * 4 : 0;
}

int WgmmaTile::shared_bytes() const {
  constexpr int kMoreBarrierBytes = 128;
  return (stages * stage_bytes()) + (halos * left_bytes()) + exchange_bytes() + kSharedOverhead +
         (halo ? kMoreBarrierBytes : 0);
}

Expr WgmmaTile::blocks_for(const Product& product) const {
  const Expr down = halo ? tiercel::product(pixel_tiles(halo->result, height(), HaloTiling::kTileWidth))
                         : product.batch() * ceil_div(product.rows(), rows * sharers);
  return down * ceil_div(product.columns(), columns) * (sharers * split);
}

std::string WgmmaTile::name() const {
  return fmt::format("wgmma {}x{}x{} warpgroups {} stages {} split {}{}{}{}", rows, columns, depth, warpgroups, stages,
                     split,
                     takes_turns ? " in turns" : (persists ? (moves_registers ? " resident" : " persistent") : ""),
                     sharers > 1 ? " multicast" : "", halo ? " halo" : "");
}

std::vector<WgmmaTile> promising_tiles(const Problem& problem, const Product& product, int depth, const Expr& steps,
                                       const std::optional<HaloTiling>& halo) {
  const auto tiles_with = [&](const std::optional<HaloTiling>& choice) {
    Tiles tiles = plain_tiles(problem, product, depth, steps, choice);
    for (const bool takes_turns : {true, false}) {
      if (product.arithmetic.compensates) break;
      std::ranges::copy(large_tiles(problem, product, depth, steps, choice, takes_turns), std::back_inserter(tiles));
    }
    return tiles;
  };
  Tiles tiles = tiles_with(std::nullopt);
  if (!halo || tiles.empty()) return tiles;
  // Tiles of pixels overhang an image on two sides, which can cost more than their halos save.
  constexpr double kMostLoss = 1.25;
  const double limit = kMostLoss * std::ranges::min(tiles, {}, &WgmmaTile::cycles).cycles;
  std::ranges::copy_if(tiles_with(halo), std::back_inserter(tiles),
                       [&](const WgmmaTile& x) { return x.cycles <= limit; });
  return tiles;
}

}  // namespace tiercel::cuda
