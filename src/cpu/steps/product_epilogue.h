#pragma once

#include <optional>

#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {

/// The epilogue of a product of floats. A bias, a residual and a clamp at its start are done in registers. Where only a
/// store is left the sums go straight to memory; else they wait in scratch memory for the rest of the program.
class ProductEpilogue {
 public:
  ProductEpilogue(Grid grid, const Environment& environment);

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index columns() const { return columns_; }
  [[nodiscard]] bool is_direct() const { return !rest_; }

  /// Whether guards may keep some rows from being stored.
  [[nodiscard]] bool may_discard() const { return !rest_ && destination_->has_row_guards(); }

  /// Where the tile's sums go. It lives in the worker's scratch memory. Rows that are not stored go to `discarded`.
  [[nodiscard]] Landing begin(Worker& worker, Tile tile, float* discarded) const;
  /// Once they are there.
  void end(Worker& worker, Tile tile, const Landing& landing) const;

 private:
  bool absorb(const plan::Apply& apply, const plan::Instruction& other, const Grid& grid,
              const Environment& environment);

  const Routines* routines_;
  Index rows_;
  Index columns_;
  std::optional<Access> bias_;
  std::optional<Access> residual_;
  Landing clamp_;
  std::optional<Access> destination_;
  std::optional<TileProgram> rest_;
};

}  // namespace tiercel::cpu
