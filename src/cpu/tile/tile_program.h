#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "cpu/tile/access.h"

namespace tiercel::cpu {

/// Runs a grid's scalar program one instruction at a time over pieces small enough for the first-level cache.
/// A value that is the same in every row, or in every column, is computed once for them all.
class TileProgram {
 public:
  TileProgram(const Grid& grid, const Environment& environment);

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index columns() const { return columns_; }
  /// The type of an operand's value.
  [[nodiscard]] DType dtype() const { return operations_.back().dtype; }
  /// Whether some access wants tiles of many rows.
  [[nodiscard]] bool transposes() const { return transposes_; }
  /// Whether its stores can collide, so that tiles must run one by one in row-major order.
  [[nodiscard]] bool is_ordered() const { return is_ordered_; }
  /// A rough count of the passes that it makes over a tile.
  [[nodiscard]] Index passes() const { return std::ssize(operations_); }

  /// For an epilogue. `results` are the anchor's, over the tile.
  void run(Worker& worker, Tile tile, std::span<const Matrix> results = {}) const;
  void run(Worker& worker, Tile tile, Matrix result) const { run(worker, tile, std::span(&result, 1)); }
  /// For an epilogue that only stores its result: where the tile goes, if that is a dense matrix of lanes.
  [[nodiscard]] std::optional<Matrix> destination(const Worker& worker, Tile tile) const;
  /// For an operand: its values in place, or else in scratch memory.
  [[nodiscard]] Matrix view(Worker& worker, Tile tile) const;

 private:
  class Compiler;
  class Pass;
  class Sequencer;

  enum class Kind : std::uint8_t { literal, index, guard, load, result, apply, sequence, spread, store, check };

  struct Operation {
    Kind kind;
    DType dtype;
    Directions varies = 0;
    std::vector<int> inputs;  ///< Earlier operations. An access's lookups come first, and then a store's value.
    int slot = -1;            ///< Where in scratch memory its value goes.
    int stored_by = -1;       ///< A store whose memory it may write itself.
    int result = 0;
    std::optional<Access> access;
    std::optional<LaneOp> op;  ///< What an `apply` computes, or how a store combines.
    std::vector<SequenceStep> steps;
    std::vector<GridFunction> functions;
    std::vector<Index> literal;  ///< `kMaxLanes` copies, as lanes.
    ir::Fault fault;             ///< What a `check` reports where its input is false.
  };

  /// Joins runs of arithmetic into sequences.
  void join_arithmetic();
  void execute(Worker& worker, Tile tile, std::span<const Matrix> results, const Matrix* out) const;

  const Routines* routines_;
  std::vector<Operation> operations_;
  Index slots_ = 0;
  Index rows_;
  Index columns_;
  bool transposes_ = false;
  bool is_ordered_ = false;
  bool shares_columns_ = false;  ///< Whether some work on the columns is done once for all the rows of a piece.
};

}  // namespace tiercel::cpu
