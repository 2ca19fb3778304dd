#pragma once

#include <vector>

#include "cuda/tactics/blocks.h"
#include "cuda/tactics/products/product.h"

namespace tiercel::cuda {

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
  double cycles = 0;

  [[nodiscard]] int sums() const { return rows * columns / (128 * (takes_turns ? 1 : warpgroups)); }
  [[nodiscard]] int producer_warps() const { return moves_registers ? 4 : 1; }
  [[nodiscard]] int warps() const { return (4 * warpgroups) + producer_warps(); }
  /// Beyond those that the main loop needs.
  [[nodiscard]] int spare_registers() const;
  [[nodiscard]] int left_bytes() const { return rows * depth * arithmetic.bytes(); }
  [[nodiscard]] int right_bytes() const { return arithmetic.parts() * columns * depth * arithmetic.bytes(); }
  [[nodiscard]] int stage_bytes() const { return left_bytes() + right_bytes(); }
  [[nodiscard]] int exchange_bytes() const;
  [[nodiscard]] int shared_bytes() const { return (stages * stage_bytes()) + exchange_bytes() + kSharedOverhead; }
  /// How many blocks it would take for each to have one tile.
  [[nodiscard]] Expr blocks_for(const Product& product) const;
  [[nodiscard]] std::string name() const;
};

/// The few tiles that are worth timing, the most promising first. A tile has `steps` stages of this depth.
std::vector<WgmmaTile> promising_tiles(const Problem& problem, const Product& product, int depth, const Expr& steps);

}  // namespace tiercel::cuda
