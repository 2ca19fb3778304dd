#pragma once

#include <optional>

#include "cpu/simd/codes.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {

/// The epilogue of a product of 8-bit integers. As much of its start as fits a `Rescaling` is done in one pass.
class CodeEpilogue {
 public:
  CodeEpilogue(const plan::ScalarProgram& program, const Environment& environment);

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index columns() const { return columns_; }

  /// Each row of `sums` is padded to whole vectors. `corrections` has a number to add to each column, or is null.
  void run(Worker& worker, const Tile& tile, Matrix sums, const std::int32_t* corrections) const;

 private:
  class Matcher;

  /// A number, or a load.
  struct Factor {
    float number;
    std::optional<Access> access;

    [[nodiscard]] const float* by_column(Worker& worker, const Tile& tile) const;
  };

  void run_on_integers(Worker& worker, const Tile& tile, Matrix sums, const std::int32_t* corrections) const;

  const CodeRoutines* routines_;
  Index rows_ = 0;
  Index columns_ = 0;
  std::optional<Access> subtracted_;  ///< From each column's sums.
  bool gives_floats_ = false;
  Factor scale_{1};
  Factor offset_{0};
  std::optional<Access> residual_;
  Rescaling fixed_;
  std::optional<Access> destination_;
  std::optional<TileProgram> rest_;
};

}  // namespace tiercel::cpu
