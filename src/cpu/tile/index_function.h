#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cpu/tile/grid.h"

namespace tiercel::cpu {

/// A sum of terms, or a table's entry at that sum.
struct Summand {
  std::vector<Term> terms;
  Index offset = 0;
  std::shared_ptr<const std::vector<Index>> table;
};

/// A sum of terms over some neighbouring axes, as a function of the row-major position among those axes.
/// Terms that are not linear are tabulated over the axes they use, so a run of positions costs an addition each.
class IndexFunction {
 public:
  IndexFunction() = default;
  IndexFunction(std::span<const Summand> summands, const Dims& dims, int first_axis, int last_axis);

  [[nodiscard]] bool is_zero() const { return is_zero_; }
  /// The difference between neighbours, where it is the same throughout these positions.
  [[nodiscard]] std::optional<Index> step(Index first, Index count) const;
  [[nodiscard]] Index at(Index position) const;
  /// Adds the values at `count` positions to `sums`.
  void add_to(Index first, Index count, Index* sums) const;

 private:
  /// One or more axes. The table, if there is one, stands in for the stride.
  struct Digit {
    Index extent = 1;
    Index stride = 0;
    std::vector<Index> table;

    [[nodiscard]] Index at(Index place) const { return table.empty() ? place * stride : table[place]; }
  };

  void append(Digit digit);
  void join_short_digits();
  void add_summands(std::span<const Summand> summands, Index first, Index count, Index scale, Index* sums) const;
  void add_terms(std::span<const Term> terms, Index first, Index count, Index scale, Index* sums) const;
  void evaluate_atom(const Atom& atom, Index first, Index count, Index scale, Index* values) const;

  std::vector<Digit> digits_;         ///< The outermost first.
  std::vector<Summand> untabulated_;  ///< Their tables would be too large.
  Dims dims_;
  Dims axis_strides_;
  bool is_zero_ = true;
  /// Positions fall into runs of this length, within which the function is linear. It is 0 where there are none.
  Index run_ = 0;
  Index step_ = 0;
};

/// An expression over a grid, parted by what its terms depend on.
struct GridFunction {
  GridFunction() = default;
  GridFunction(const Expr& expr, const Grid& grid, std::span<const Summand> more = {});

  /// Writes the values for part of one row.
  void evaluate(Index row, Index column, Index count, Index* values) const;

  /// For a guard on rows: whether it holds for all of the tile's or for none, where that is plain to see.
  [[nodiscard]] std::optional<bool> holds_throughout(const Tile& tile) const;

  Index constant = 0;
  IndexFunction by_row;
  IndexFunction by_column;
  IndexFunction by_both;  ///< Of the position in the whole grid.
  Index columns = 0;
};

/// A set of the two directions of a grid.
using Directions = unsigned;
constexpr Directions kAlongRows = 1;     ///< It differs from row to row.
constexpr Directions kAlongColumns = 2;  ///< It differs from column to column.
constexpr Directions kBothWays = kAlongRows | kAlongColumns;

Directions variation_of(const GridFunction& function);

}  // namespace tiercel::cpu
