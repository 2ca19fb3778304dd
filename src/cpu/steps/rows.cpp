#include "cpu/steps/rows.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/expressions.h"
#include "cpu/steps/row_functions.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {
namespace {

constexpr Index kBlockElements = 2048;

/// Brings the elements that belong together into one row, a few rows at a time, and hands them to a row function.
class RowStep final : public Step {
 public:
  RowStep(const plan::Kernel& kernel, const Environment& environment)
      : RowStep(kernel, environment, AxisRoles(kernel)) {}

  void run(Team& team) const override {
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      // Index lanes are the widest, so they do for any result.
      const Index width = epilogue_.columns();
      const std::array results = {
          Matrix(worker.scratch.take<Index>(block_rows_ * width), width),
          Matrix(worker.scratch.take<Index>(has_two_results_ ? block_rows_ * width : 0), width)};
      const Index end = tasks_.first(task + 1);
      for (Index row = tasks_.first(task), rows = 0; row < end; row += rows) {
        const Scratch::Scope scope(worker.scratch);
        const Index within = row % rows_per_line_;
        rows = std::min(block_rows_ - within % block_rows_, end - row);
        if (rows_per_line_ > 1) rows = std::min(rows, rows_per_line_ - within);
        const Tile tile = {row, rows, 0, width};
        const std::optional<Matrix> out = has_two_results_ ? std::nullopt : epilogue_.destination(worker, tile);
        function_(worker.scratch, view(worker, row, rows), rows,
                  out ? std::span(&*out, 1) : std::span<const Matrix>(results));
        if (!out) epilogue_.run(worker, tile, results);
      }
    });
  }

 private:
  RowStep(const plan::Kernel& kernel, const Environment& environment, const AxisRoles& axes)
      : length_(extent_of(kernel.operands[0], axes.combined)),
        rows_per_line_(count_rows_per_line(kernel.operands[0], axes)),
        operand_(operand_grid(kernel.operands[0], axes), environment),
        epilogue_(make_grid(kernel.epilogue, axes.kept, axes.combined), environment),
        function_(make_row_function(*kernel.anchor, dtype_of(kernel.operands[0]), length_, environment.routines)),
        has_two_results_(kernel.anchored_by<ir::TopK>() != nullptr) {
    const Index grain = operand_.transposes() || epilogue_.transposes() || rows_per_line_ > 1 ? kMaxLanes : 1;
    block_rows_ = std::min(round_up(divide_up(kBlockElements, length_ + 1), grain), epilogue_.rows());
    const Index passes = operand_.passes() + epilogue_.passes() + 2;
    constexpr Index kRowOverhead = kMaxLanes / 4;
    const auto work = static_cast<double>(epilogue_.rows() * (length_ + kRowOverhead) * passes);
    tasks_ = Partition(epilogue_.rows(), epilogue_.is_ordered() ? 1 : task_count(environment, work), grain);
  }

  /// Very short rows would waste the lanes of an operand that is computed. It is then seen as lines of many rows each.
  [[nodiscard]] Index count_rows_per_line(const plan::ScalarProgram& operand, const AxisRoles& axes) const {
    const bool is_last = !axes.kept.empty() && !axes.combined.empty() && axes.kept.back() < axes.combined.front();
    if (!is_last || length_ >= kMaxLanes / 2 || operand.as_load()) return 1;
    const Index rows = operand.space[axes.kept.back()].constant();
    return rows >= 4 * kMaxLanes && rows <= 16 * kBlockElements ? rows : 1;
  }

  [[nodiscard]] Grid operand_grid(const plan::ScalarProgram& operand, const AxisRoles& axes) const {
    if (rows_per_line_ == 1) return make_grid(operand, axes.kept, axes.combined);
    return make_grid(operand, {axes.kept.begin(), axes.kept.end() - 1}, Axes{axes.kept.back()} + axes.combined);
  }

  Matrix view(Worker& worker, Index row, Index rows) const {
    if (rows_per_line_ == 1) return operand_.view(worker, {row, rows, 0, length_});
    return {operand_.view(worker, {row / rows_per_line_, 1, row % rows_per_line_ * length_, rows * length_}).data,
            length_};
  }

  Index length_;
  Index rows_per_line_;
  TileProgram operand_;
  TileProgram epilogue_;
  RowFunction function_;
  bool has_two_results_;
  Index block_rows_;
  Partition tasks_;
};

/// Reduces down the columns, so that each lane has a result of its own. Blocks of rows are folded in halves.
class ColumnReduceStep final : public Step {
 public:
  ColumnReduceStep(const plan::Kernel& kernel, const Environment& environment)
      : ColumnReduceStep(kernel, environment, Layout(kernel)) {}

  void run(Team& team) const override {
    team.for_each(outer_.parts() * columns_.parts(), [&](Worker& worker, Index task) {
      const Index part = task / columns_.parts();
      const Index column = columns_.first(task % columns_.parts());
      const Index columns = columns_.size(task % columns_.parts());
      const Matrix total(worker.scratch.take<Index>(columns), columns);
      for (Index outer = outer_.first(part); outer < outer_.first(part + 1); ++outer) {
        fill_lanes(dtype_, identity_, columns, total.data);
        const Index block = std::max<Index>(kMaxLanes, 2 * kBlockElements / columns);
        for (Index done = 0; done < length_; done += block) {
          fold(worker, {outer * length_ + done, std::min(block, length_ - done), column, columns}, total);
        }
        epilogue_.run(worker, {outer, 1, column, columns}, total);
      }
    });
  }

 private:
  static constexpr Index kWidestBlock = 256;

  /// The columns are the kept axes after the last reduced one, or all the kept axes where those are too few.
  struct Layout : AxisRoles {
    Axes outer;
    Axes inner;

    explicit Layout(const plan::Kernel& kernel) : AxisRoles(kernel) {
      for (const int axis : kept) (combined.empty() || axis > combined.back() ? inner : outer).push_back(axis);
      if (extent_of(kernel.epilogue, inner) >= kMaxLanes / 2) return;
      inner = kept;
      outer = {};
    }
  };

  ColumnReduceStep(const plan::Kernel& kernel, const Environment& environment, const Layout& layout)
      : operand_(make_grid(kernel.operands[0], layout.outer + layout.combined, layout.inner), environment),
        epilogue_(make_grid(kernel.epilogue, layout.outer, layout.inner), environment),
        dtype_(dtype_of(kernel.operands[0])),
        identity_(ir::identity_of(kernel.anchored_by<ir::Reduce>()->combine, dtype_)),
        combine_(environment.routines, kernel.anchored_by<ir::Reduce>()->combine, lane_type(dtype_), lane_type(dtype_)),
        length_(extent_of(kernel.operands[0], layout.combined)) {
    const auto work = static_cast<double>(operand_.rows() * operand_.columns() * (operand_.passes() + 1));
    const Index tasks = task_count(environment, work);
    outer_ = Partition(epilogue_.rows(), tasks);
    const Index column_parts = std::min(divide_up(tasks, outer_.parts()), environment.threads);
    columns_ =
        Partition(epilogue_.columns(), std::max(column_parts, divide_up(epilogue_.columns(), kWidestBlock)), kMaxLanes);
  }

  void fold(Worker& worker, Tile tile, Matrix total) const {
    const Scratch::Scope scope(worker.scratch);
    const Index size = lane_size(dtype_);
    Matrix in = operand_.view(worker, tile);
    const Matrix halves(worker.scratch.take<std::byte>(tile.rows / 2 * tile.columns * size), tile.columns);
    for (Index rows = tile.rows; rows > 0; rows /= 2, in = halves) {
      if (rows % 2 != 0) combine_(1, tile.columns, total, {total.data}, {in.from(rows - 1, 0, size).data});
      combine_(rows / 2, tile.columns, halves, {in.data, in.stride}, {in.from(rows / 2, 0, size).data, in.stride});
    }
  }

  TileProgram operand_;
  TileProgram epilogue_;
  DType dtype_;
  Scalar identity_;
  LaneOp combine_;
  Index length_;
  Partition outer_;
  Partition columns_;
};

}  // namespace

std::vector<Tactic> row_tactics(const Request& request) {
  std::vector tactics{tactic_of<RowStep>("rows", 1)};
  add_tactics_in_pieces(request, tactics);
  return tactics;
}

std::vector<Tactic> reduce_tactics(const Request& request) {
  const AxisRoles axes(request.typical);
  const plan::ScalarProgram& operand = request.typical.operands[0];
  bool kept_axis_is_contiguous = false;
  for_each_address(operand, [&](const plan::Address& address) {
    const Dims strides = first_strides(address, rank_of(operand));
    const auto is_used = [&](int axis) { return strides[axis] != 0; };
    const auto is_unit = [&](int axis) {
      return strides[axis] == 1 && operand.space[axis].constant() >= kMaxLanes / 2;
    };
    kept_axis_is_contiguous |= std::ranges::any_of(axes.combined, is_used) && std::ranges::any_of(axes.kept, is_unit);
  });
  const bool rows_are_short =
      extent_of(operand, axes.combined) < kMaxLanes && extent_of(operand, axes.kept) >= kMaxLanes;
  std::vector tactics{tactic_of<RowStep>("rows", 1),
                      tactic_of<ColumnReduceStep>("columns", kept_axis_is_contiguous || rows_are_short ? 0 : 2)};
  add_tactics_in_pieces(request, tactics);
  return tactics;
}

}  // namespace tiercel::cpu
