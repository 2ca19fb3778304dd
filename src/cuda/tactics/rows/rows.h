#pragma once

#include "cuda/tactics/tactics.h"

/// What the tactics for Reduce, ArgReduce, Softmax, Norm and Scan share.
namespace tiercel::cuda {

/// A problem over (row, position in the row).
struct Rows {
  plan::ScalarProgram operand;
  plan::ScalarProgram epilogue;
  bool is_interleaved = false;  ///< Whether neighbours in memory belong to different rows.
  /// In memory, `neighbours` rows take turns, each with a run of `members` elements: the groups of a channels-last
  /// GroupNorm, and their channels. Rows that lie one after another have no neighbours but themselves.
  Expr neighbours = 1;
  Expr members = 1;

  [[nodiscard]] const Expr& count() const { return operand.space[0]; }
  [[nodiscard]] const Expr& length() const { return operand.space[1]; }
  [[nodiscard]] DType dtype() const { return operand.instructions.back().dtype; }
  /// The type in which partial results pass between launches.
  [[nodiscard]] DType partial_type() const { return is_16_bit_float(dtype()) ? DType::float32 : dtype(); }
};

/// An epilogue that stores each of the anchor's results, row-major, in a slot of its own.
plan::ScalarProgram stores_to(const std::vector<int>& slots, const Shape& space, DType dtype);

/// Adds a launch in which `team` threads reduce each row.
void launch_reduce(const Problem& problem, Tactic& tactic, const Rows& rows, ir::ScalarOp combine, int width, int team);

void add_scans(const Problem& problem, const Rows& rows, Candidates& candidates);
/// Splits long rows between blocks, and reads interleaved ones in vectors.
void add_columns(const Problem& problem, const Rows& rows, Candidates& candidates);

}  // namespace tiercel::cuda
