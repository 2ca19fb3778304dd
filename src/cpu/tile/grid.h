#pragma once

#include <optional>
#include <vector>

#include "cpu/simd/routines.h"
#include "plan/kernel.h"

namespace tiercel::cpu {

using Axes = std::vector<int>;
/// The axes from `first` up to, but without, `last`.
Axes axes_between(int first, int last);
Axes operator+(Axes a, const Axes& b);

/// A program with no run-time sizes, seen as a matrix: its leading axes number the rows, and the others the columns.
struct Grid {
  plan::ScalarProgram program;
  Dims dims;
  int row_rank = 0;
  Index rows = 0;
  Index columns = 0;

  [[nodiscard]] int rank() const { return static_cast<int>(dims.size()); }
  [[nodiscard]] bool empty() const { return rows == 0 || columns == 0; }
};

/// A rectangle of a grid.
struct Tile {
  Index row = 0;
  Index rows = 0;
  Index column = 0;
  Index columns = 0;
};

/// Rows and columns each count through their axes in row-major order. An axis in neither list is held at zero.
/// Axes are split where the program divides their indices, which makes most addresses affine.
Grid make_grid(const plan::ScalarProgram& program, const Axes& row_axes, const Axes& column_axes);
/// The last axis gives the columns.
Grid make_grid(const plan::ScalarProgram& program);
/// For a program that may run in any order: the columns follow its first store through memory.
Grid choose_grid(const plan::ScalarProgram& program);

/// How far the first step along each axis moves an address.
Dims first_strides(const plan::Address& address, int rank);

}  // namespace tiercel::cpu
