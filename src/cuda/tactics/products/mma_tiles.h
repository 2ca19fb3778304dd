#pragma once

#include <optional>
#include <vector>

#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {

/// A convolution whose tiles load their input once, with its halo. See `mma_halo.cuh`.
struct Halo {
  static constexpr int kTileWidth = 16;

  ir::Window down;
  ir::Window across;
  bool pools = false;

  /// Nothing where the problem cannot run so.
  static std::optional<Halo> of(const Problem& problem, const Product& product);

  [[nodiscard]] int taps() const { return static_cast<int>(down.size * across.size); }
  [[nodiscard]] int width() const { return kTileWidth + static_cast<int>((across.size - 1) * across.dilation); }
  [[nodiscard]] int height(int rows) const {
    return (rows / kTileWidth) + static_cast<int>((down.size - 1) * down.dilation);
  }
  /// The images, and how many tiles of so many rows lie down and across each.
  [[nodiscard]] Shape tiles(const Problem& problem, int rows) const;
};

/// One configuration of `gemm_mma.cuh`.
struct MmaTile {
  int rows;
  int columns;
  int warps_down;
  int warps_across = 1;
  int slices = 1;  ///< Sets of warps that share out each stage's depth.
  int depth_bytes = 0;
  int stages = 1;
  int split = 1;     ///< Blocks that share out the depth.
  int turns = 1;     ///< Tiles of rows for each block.
  int resident = 1;  ///< Blocks on one multiprocessor.
  std::optional<Halo> halo;
  int halo_copies = 1;
  double cycles = 0;

  [[nodiscard]] int threads() const { return 32 * warps_down * warps_across * slices; }
  [[nodiscard]] int sums() const { return rows * columns / (32 * warps_down * warps_across); }
  [[nodiscard]] int halo_bytes() const;
  [[nodiscard]] int shared_bytes() const;
  /// The product's, or with a halo those of whole tiles.
  [[nodiscard]] Expr all_rows(const Problem& problem, const Product& product) const;
  [[nodiscard]] Expr blocks(const Problem& problem, const Product& product) const;
  [[nodiscard]] std::string name(const Arithmetic& arithmetic) const;
};

/// The length of a row of so many bytes in `Rows` of `tile_copy.cuh`.
int stored_row_bytes(int bytes);

/// Tiles in which one stage holds the whole depth, so that a gather's offsets are constants.
std::vector<MmaTile> shallow_mma_tiles(const Problem& problem, const Product& product);
/// The few tiles with a ring of stages that are worth timing, the most promising first.
std::vector<MmaTile> promising_mma_tiles(const Problem& problem, const Product& product, bool may_split);

}  // namespace tiercel::cuda
