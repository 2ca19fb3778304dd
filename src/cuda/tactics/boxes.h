#pragma once

#include <optional>

#include "cuda/tactics/arithmetic.h"

namespace tiercel::cuda {

/// A batch of matrices as the copy engine sees it: the map's axes are the column, the row, and up to three for the
/// batch.
struct Boxes {
  TensorMap map;
  std::vector<Expr> batch_coordinates;  ///< Over index 0.

  /// The five coordinates of a box.
  [[nodiscard]] std::vector<Expr> at(const Expr& row, const Expr& column) const;
};

/// Describes a load over (batch, row, column), if its rows are aligned and evenly spaced.
std::optional<Boxes> describe_boxes(const plan::ScalarProgram& operand, const Arithmetic& arithmetic, int box_rows,
                                    int box_columns);

/// Makes a map of one matrix deliver its rows as `column_in_place` in patch.cuh orders them. Its rows and its box's
/// are multiples of 32, and its last coordinate then counts those.
void shuffle_rows(TensorMap& map);

/// An index that a kernel passes to a generated function, and that may lie beyond any tensor.
inline Expr free_index(int axis) { return Expr::index(axis, std::int64_t{1} << 30U); }

}  // namespace tiercel::cuda
