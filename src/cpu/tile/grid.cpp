#include "cpu/tile/grid.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/expressions.h"

namespace tiercel::cpu {
namespace {

struct Split {
  int axis;
  Index inner;
};

/// An axis that falls into two, of which the outer would move some quotient in whole steps.
std::optional<Split> find_split(const plan::ScalarProgram& program) {
  std::optional<Split> found;
  const auto consider = [&](const Atom& atom) {
    const bool divides = atom.kind == Atom::Kind::quotient || atom.kind == Atom::Kind::remainder;
    if (found || !divides || !atom.right.is_constant()) return;
    for (const Term& term : atom.left.terms()) {
      if (term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::index) continue;
      const int axis = term.factors[0]->id;
      const Index extent = program.space[axis].constant();
      const Index inner = atom.right.constant() / std::gcd(term.coefficient, atom.right.constant());
      if (inner > 1 && inner < extent && extent % inner == 0) found = {axis, inner};
    }
  };
  for_each_expr(program, [&](const Expr& expr) { for_each_atom(expr, consider); });
  return found;
}

void split_axes(Grid& grid) {
  while (const std::optional<Split> split = find_split(grid.program)) {
    const auto [axis, inner] = *split;
    grid.dims[axis] /= inner;
    grid.dims.insert(grid.dims.begin() + axis + 1, inner);
    if (axis < grid.row_rank) ++grid.row_rank;
    const Shape space = to_shape(grid.dims);
    std::vector<Expr> indices = indices_of(space);
    indices[axis] = indices[axis] * inner + indices[axis + 1];
    indices.erase(indices.begin() + axis + 1);
    grid.program = grid.program.reindexed(space, indices);
  }
}

/// An axis other than `inner` along which a load is contiguous, so that square tiles suit it.
std::optional<int> find_transposed_axis(const Grid& grid, int inner) {
  std::optional<int> found;
  for_each_address(grid.program, [&](const plan::Address& address) {
    const Dims strides = first_strides(address, grid.rank());
    if (found || std::abs(strides[inner]) <= 1) return;
    for (int axis = 0; axis < grid.rank(); ++axis) {
      if (strides[axis] == 1) found = axis;
    }
  });
  return found;
}

/// Whether every address goes on along `outer` as it does along `inner`, so that the two are as good as one axis.
bool continues(const Grid& grid, int outer, int inner) {
  bool all = true;
  for_each_address(grid.program, [&](const plan::Address& address) {
    const Dims strides = first_strides(address, grid.rank());
    all = all && strides[outer] == strides[inner] * grid.dims[inner];
  });
  return all;
}

}  // namespace

Axes axes_between(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes operator+(Axes a, const Axes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Dims first_strides(const plan::Address& address, int rank) {
  Dims position(rank, 0);
  Dims strides(rank);
  const Index origin = address.offset.evaluate({}, position);
  for (int axis = 0; axis < rank; ++axis) {
    position[axis] = 1;
    strides[axis] = address.offset.evaluate({}, position) - origin;
    position[axis] = 0;
  }
  return strides;
}

Grid make_grid(const plan::ScalarProgram& program, const Axes& row_axes, const Axes& column_axes) {
  Grid grid;
  std::vector<Expr> indices(program.space.size(), 0);
  const auto take = [&](const Axes& axes) {
    Index count = 1;
    for (const int axis : axes) {
      const Index extent = program.space[axis].constant();
      count *= extent;
      if (extent <= 1) continue;
      indices[axis] = Expr::index(grid.rank(), extent);
      grid.dims.push_back(extent);
    }
    return count;
  };
  grid.rows = take(row_axes);
  grid.row_rank = grid.rank();
  grid.columns = take(column_axes);
  grid.program = program.reindexed(to_shape(grid.dims), indices);
  split_axes(grid);
  return grid;
}

Grid make_grid(const plan::ScalarProgram& program) {
  const int last = static_cast<int>(program.space.size()) - 1;
  return make_grid(program, axes_between(0, last), {last});
}

Grid choose_grid(const plan::ScalarProgram& program) {
  Grid flat = make_grid(program, {}, axes_between(0, static_cast<int>(program.space.size())));
  if (flat.rank() <= 1 || flat.program.stores.empty()) return flat;

  bool looks_up = false;
  for_each_address(flat.program,
                   [&](const plan::Address& address) { looks_up = looks_up || !address.lookups.empty(); });
  const bool scatters = std::ranges::any_of(program.stores, [](const auto& s) { return !s.address.lookups.empty(); });

  // A scatter keeps its order, so that the last of several updates to one place wins.
  Axes rows = axes_between(0, flat.rank());
  std::optional<int> transposed;
  if (!scatters) {
    const Dims strides = first_strides(flat.program.stores.front().address, flat.rank());
    std::ranges::stable_sort(rows, std::greater(), [&](int axis) { return std::abs(strides[axis]); });
    if (!looks_up) transposed = find_transposed_axis(flat, rows.back());
  }

  // Shorter rows would waste lanes. Longer ones would lose the values and lookups that hold for a whole row or column.
  constexpr Index kEnough = kMaxLanes / 2;
  Axes columns;
  for (Index count = 1; count < kEnough && !rows.empty() && rows.back() != transposed; rows.pop_back()) {
    columns.insert(columns.begin(), rows.back());
    count *= flat.dims[rows.back()];
  }
  // Each row pays for its lookups, so rows that are looked up are made as long as they can be.
  while (looks_up && !scatters && !rows.empty() && continues(flat, rows.back(), columns.front())) {
    columns.insert(columns.begin(), rows.back());
    rows.pop_back();
  }
  if (transposed) std::ranges::stable_partition(rows, [&](int axis) { return axis != *transposed; });
  return make_grid(flat.program, rows, columns);
}

}  // namespace tiercel::cpu
