#include "cpu/tile/index_function.h"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/expressions.h"

namespace tiercel::cpu {
namespace {

constexpr Index kLargestTable = Index{1} << 16;
constexpr Index kBatch = 64;
using Batch = std::array<Index, kBatch>;

/// The least and greatest axes that a term uses.
struct Reach {
  int first = std::numeric_limits<int>::max();
  int last = -1;
};

Reach reach_of(const Summand& summand) {
  Reach reach;
  const auto widen = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::index) reach = {std::min(reach.first, atom.id), std::max(reach.last, atom.id)};
  };
  for (const Term& term : summand.terms) {
    for (const auto& factor : term.factors) {
      widen(*factor);
      for_each_atom(factor->left, widen);
      for_each_atom(factor->right, widen);
    }
  }
  return reach;
}

bool is_linear(const Summand& summand) {
  return !summand.table && summand.terms[0].factors.size() == 1 &&
         summand.terms[0].factors[0]->kind == Atom::Kind::index;
}

Index combine(Atom::Kind kind, Index a, Index b) {
  if (kind == Atom::Kind::minimum) return std::min(a, b);
  if (kind == Atom::Kind::maximum) return std::max(a, b);
  if (b <= 0) return 0;
  const Index quotient = a / b - (a % b < 0 ? 1 : 0);
  return kind == Atom::Kind::quotient ? quotient : a - quotient * b;
}

}  // namespace

IndexFunction::IndexFunction(std::span<const Summand> summands, const Dims& dims, int first_axis, int last_axis)
    : is_zero_(summands.empty()) {
  if (is_zero_) return;
  dims_ = dims;
  axis_strides_.assign(dims.size(), 1);
  for (int axis = last_axis - 1; axis > first_axis; --axis) axis_strides_[axis - 1] = axis_strides_[axis] * dims[axis];

  std::vector<Reach> reaches(summands.size());
  std::ranges::transform(summands, reaches.begin(), reach_of);
  for (int axis = first_axis; axis < last_axis;) {
    // A digit grows until no term reaches out of it.
    std::vector<Summand> own;
    Digit digit;
    for (int last = axis; axis <= last; ++axis) {
      digit.extent *= dims[axis];
      for (std::size_t i = 0; i < summands.size(); ++i) {
        if (reaches[i].first != axis) continue;
        own.push_back(summands[i]);
        last = std::max(last, reaches[i].last);
      }
    }
    if (std::ranges::all_of(own, is_linear)) {
      for (const Summand& summand : own) digit.stride += summand.terms[0].coefficient;
    } else if (digit.extent <= kLargestTable) {
      digit.table.resize(digit.extent);
      add_summands(own, 0, digit.extent, axis_strides_[axis - 1], digit.table.data());
    } else {
      untabulated_.insert(untabulated_.end(), own.begin(), own.end());
    }
    append(std::move(digit));
  }
  if (digits_.back().table.empty() && untabulated_.empty()) {
    run_ = digits_.back().extent;
    step_ = digits_.back().stride;
  }
  join_short_digits();
}

/// Each carry out of the innermost digit costs divisions.
void IndexFunction::join_short_digits() {
  constexpr Index kLongEnough = 32;
  constexpr Index kLargestJoined = 4096;
  while (digits_.size() > 1 && digits_.back().extent < kLongEnough) {
    const Digit& inner = digits_.back();
    Digit& outer = digits_[digits_.size() - 2];
    if (outer.extent * inner.extent > kLargestJoined) return;
    Digit joined = {outer.extent * inner.extent};
    for (Index i = 0; i < outer.extent; ++i) {
      for (Index j = 0; j < inner.extent; ++j) joined.table.push_back(outer.at(i) + inner.at(j));
    }
    outer = std::move(joined);
    digits_.pop_back();
  }
}

void IndexFunction::add_summands(std::span<const Summand> summands, Index first, Index count, Index scale,
                                 Index* sums) const {
  for (const Summand& summand : summands) {
    for (Index done = 0; done < count; done += kBatch) {
      const Index size = std::min(kBatch, count - done);
      Batch values;
      values.fill(summand.offset);
      add_terms(summand.terms, first + done, size, scale, values.data());
      for (Index i = 0; i < size; ++i) sums[done + i] += summand.table ? (*summand.table)[values[i]] : values[i];
    }
  }
}

void IndexFunction::append(Digit digit) {
  if (!digits_.empty() && digits_.back().table.empty() && digit.table.empty() &&
      digits_.back().stride == digit.stride * digit.extent) {
    digits_.back().extent *= digit.extent;
    digits_.back().stride = digit.stride;
  } else {
    digits_.push_back(std::move(digit));
  }
}

/// Positions are counted in units of `scale`.
void IndexFunction::add_terms(std::span<const Term> terms, Index first, Index count, Index scale, Index* sums) const {
  for (Index done = 0; done < count; done += kBatch) {
    const Index size = std::min(kBatch, count - done);
    for (const Term& term : terms) {
      Batch product;
      Batch values;
      product.fill(term.coefficient);
      for (const auto& factor : term.factors) {
        evaluate_atom(*factor, first + done, size, scale, values.data());
        for (Index i = 0; i < size; ++i) product[i] *= values[i];
      }
      for (Index i = 0; i < size; ++i) sums[done + i] += product[i];
    }
  }
}

void IndexFunction::evaluate_atom(const Atom& atom, Index first, Index count, Index scale, Index* values) const {
  if (atom.kind == Atom::Kind::index) {
    const Index period = axis_strides_[atom.id] / scale;
    Index phase = first % period;
    Index value = first / period % dims_[atom.id];
    for (Index i = 0; i < count; ++i) {
      values[i] = value;
      if (++phase < period) continue;
      phase = 0;
      if (++value == dims_[atom.id]) value = 0;
    }
    return;
  }
  Batch right;
  std::fill_n(values, count, atom.left.offset());
  right.fill(atom.right.offset());
  add_terms(atom.left.terms(), first, count, scale, values);
  add_terms(atom.right.terms(), first, count, scale, right.data());
  for (Index i = 0; i < count; ++i) values[i] = combine(atom.kind, values[i], right[i]);
}

std::optional<Index> IndexFunction::step(Index first, Index count) const {
  if (is_zero_) return 0;
  if (run_ == 0 || divide(first, run_).remainder + count > run_) return std::nullopt;
  return step_;
}

Index IndexFunction::at(Index position) const {
  if (position < run_ && digits_.size() == 1 && digits_[0].table.empty()) return position * step_;
  Index value = 0;
  add_to(position, 1, &value);
  return value;
}

void IndexFunction::add_to(Index first, Index count, Index* sums) const {
  if (is_zero_) return;
  if (!untabulated_.empty()) add_summands(untabulated_, first, count, 1, sums);
  const Digit& inner = digits_.back();
  for (auto [line, start] = divide(first, inner.extent); count > 0; start = 0, ++line) {
    Index base = 0;
    Index rest = line;
    for (auto digit = digits_.rbegin() + 1; digit != digits_.rend(); ++digit) {
      const auto [above, place] = divide(rest, digit->extent);
      rest = above;
      base += digit->at(place);
    }
    const Index size = std::min(count, inner.extent - start);
    if (inner.table.empty()) {
      const Index stride = inner.stride;
      for (Index i = 0; i < size; ++i) sums[i] += base + (start + i) * stride;
    } else {
      const Index* table = inner.table.data() + start;
      for (Index i = 0; i < size; ++i) sums[i] += base + table[i];
    }
    sums += size;
    count -= size;
  }
}

GridFunction::GridFunction(const Expr& expr, const Grid& grid, std::span<const Summand> more)
    : constant(expr.offset()), columns(grid.columns) {
  std::vector<Summand> of_rows;
  std::vector<Summand> of_columns;
  std::vector<Summand> of_both;
  const auto file = [&](const Summand& summand) {
    const Reach reach = reach_of(summand);
    if (reach.last < 0) {
      constant += (*summand.table)[summand.offset];
    } else if (reach.last < grid.row_rank) {
      of_rows.push_back(summand);
    } else {
      (reach.first >= grid.row_rank ? of_columns : of_both).push_back(summand);
    }
  };
  for (const Term& term : expr.terms()) file({{term}});
  std::ranges::for_each(more, file);
  by_row = IndexFunction(of_rows, grid.dims, 0, grid.row_rank);
  by_column = IndexFunction(of_columns, grid.dims, grid.row_rank, grid.rank());
  by_both = IndexFunction(of_both, grid.dims, 0, grid.rank());
}

void GridFunction::evaluate(Index row, Index column, Index count, Index* values) const {
  std::fill_n(values, count, constant + by_row.at(row));
  by_column.add_to(column, count, values);
  by_both.add_to(row * columns + column, count, values);
}

std::optional<bool> GridFunction::holds_throughout(const Tile& tile) const {
  const std::optional<Index> step = by_row.step(tile.row, tile.rows);
  if (!step || !by_column.is_zero() || !by_both.is_zero()) return std::nullopt;
  const Index first = constant + by_row.at(tile.row);
  if ((first < 0) != (first + *step * (tile.rows - 1) < 0)) return std::nullopt;
  return first >= 0;
}

Directions variation_of(const GridFunction& function) {
  if (!function.by_both.is_zero()) return kBothWays;
  return (function.by_row.is_zero() ? 0 : kAlongRows) | (function.by_column.is_zero() ? 0 : kAlongColumns);
}

}  // namespace tiercel::cpu
