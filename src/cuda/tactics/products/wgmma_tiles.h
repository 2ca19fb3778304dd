#pragma once

#include <vector>

#include "cuda/tactics/blocks.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {

/// For a convolution with strides of 1 whose tiles are loaded with their halos. See `wgmma_ring.cuh`.
struct HaloTiling {
  static constexpr int kTileWidth = 8;

  Shape result;  ///< Over (image, y, x, channel).
  int taps;
  int extra_height;
  int extra_width;
};

/// One configuration of `gemm_wgmma.cuh`.
struct WgmmaTile {
  Arithmetic arithmetic;
  int rows;
  int columns;
  int depth;
  int warpgroups;
  int split = 1;                 ///< Blocks that share out the depth.
  int sharers = 1;               ///< Blocks that share the right operand's loads.
  int peers = 1;                 ///< Blocks that share out the rows of a norm.
  bool watches_left = false;     ///< Whether it takes the left operand's norm.
  bool persists = false;         ///< Whether a block takes tile after tile, loading the next while it stores the last.
  bool takes_turns = false;      ///< Whether each warpgroup has whole tiles.
  bool moves_registers = false;  ///< Whether a whole producer warpgroup hands its registers to the others.
  int stages = 0;
  int resident = 1;  ///< Blocks on one multiprocessor.
  std::optional<HaloTiling> halo = std::nullopt;
  int halos = 0;  ///< How many it has room for.
  double cycles = 0;

  [[nodiscard]] int sums() const { return rows * columns / (128 * (takes_turns ? 1 : warpgroups)); }
  [[nodiscard]] int producer_warps() const { return moves_registers ? 4 : 1; }
  [[nodiscard]] int warps() const { return (4 * warpgroups) + producer_warps(); }
  /// Beyond those that the main loop needs.
  [[nodiscard]] int spare_registers() const;
  [[nodiscard]] int taps() const { return halo ? halo->taps : 1; }
  [[nodiscard]] int height() const { return rows / HaloTiling::kTileWidth; }
  [[nodiscard]] int halo_height() const { return height() + (halo ? halo->extra_height : 0); }
  [[nodiscard]] int halo_width() const { return HaloTiling::kTileWidth + (halo ? halo->extra_width : 0); }
  /// Of one load, which serves all `taps()`.
  [[nodiscard]] int left_bytes() const {
    return ((halo_height() * halo_width() * depth * arithmetic.bytes()) + 1023) / 1024 * 1024;
  }
  [[nodiscard]] int right_bytes() const { return arithmetic.parts() * columns * depth * arithmetic.bytes(); }
  [[nodiscard]] int stage_bytes() const { return (halo ? 0 : left_bytes()) + right_bytes(); }
  [[nodiscard]] int exchange_bytes() const;
  [[nodiscard]] int shared_bytes() const;
  /// How many blocks it would take for each to have one tile.
  [[nodiscard]] Expr blocks_for(const Product& product) const;
  [[nodiscard]] std::string name() const;
};

/// The few tiles that are worth timing, the most promising first. A tile has `steps` stages of this depth.
std::vector<WgmmaTile> promising_tiles(const Problem& problem, const Product& product, int depth, const Expr& steps,
                                       const std::optional<HaloTiling>& halo);

}  // namespace tiercel::cuda
