#include <cmath>
#include <functional>
#include <numeric>
#include <type_traits>

#include "cpu/steps/row_functions.h"
#include "cpu/steps/rows.h"
#include "cpu/tile/tile_program.h"

namespace tiercel::cpu {
namespace {

constexpr Index kPiece = 4096;

/// Reduces pieces of each row on any thread, and then their results.
class LongReduceStep final : public Step {
 public:
  LongReduceStep(const plan::Kernel& kernel, const Environment& environment)
      : LongReduceStep(kernel, environment, AxisRoles(kernel)) {}

  void run(Team& team) const override {
    const Scratch::Scope scope(team.scratch());
    const Index size = lane_size(operand_.dtype());
    const Matrix partials(team.scratch().take<Index>(epilogue_.rows() * pieces_), pieces_);
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      for (Index number = tasks_.first(task); number < tasks_.first(task + 1); ++number) {
        const Scratch::Scope inner(worker.scratch);
        const auto [row, piece] = divide(number, pieces_);
        const Tile tile{row, 1, piece * kPiece, std::min(kPiece, operand_.columns() - piece * kPiece)};
        const Matrix partial = partials.from(row, piece, size);
        (tile.columns == kPiece ? of_piece_ : of_rest_)(worker.scratch, operand_.view(worker, tile), 1, {&partial, 1});
      }
    });
    team.for_each(1, [&](Worker& worker, Index /*task*/) {
      const Matrix totals(worker.scratch.take<Index>(epilogue_.rows()), 1);
      of_partials_(worker.scratch, partials, epilogue_.rows(), {&totals, 1});
      epilogue_.run(worker, {0, epilogue_.rows(), 0, 1}, totals);
    });
  }

 private:
  LongReduceStep(const plan::Kernel& kernel, const Environment& environment, const AxisRoles& axes)
      : operand_(make_grid(kernel.operands[0], axes.kept, axes.combined), environment),
        epilogue_(make_grid(kernel.epilogue, axes.kept, axes.combined), environment),
        pieces_(divide_up(operand_.columns(), kPiece)) {
    const auto of_length = [&](Index length) {
      return make_row_function(*kernel.anchor, dtype_of(kernel.operands[0]), length, environment.routines);
    };
    of_piece_ = of_length(kPiece);
    of_rest_ = of_length(operand_.columns() % kPiece);
    of_partials_ = of_length(pieces_);
    const auto work = static_cast<double>(operand_.rows() * operand_.columns() * (operand_.passes() + 1));
    tasks_ = Partition(operand_.rows() * pieces_, task_count(environment, work));
  }

  TileProgram operand_;
  TileProgram epilogue_;
  Index pieces_;
  RowFunction of_piece_, of_rest_, of_partials_;
  Partition tasks_;
};

/// Scans along rows a piece at a time, or with `kDownColumns` many columns side by side.
template <bool kDownColumns>
class ScanStep final : public Step {
 public:
  ScanStep(const plan::Kernel& kernel, const Environment& environment)
      : scan_(*kernel.anchored_by<ir::Scan>()),
        dtype_(dtype_of(kernel.operands[0])),
        length_(kernel.epilogue.space[scan_.axis].constant()),
        operand_(grid_of(kernel.operands[0]), environment),
        epilogue_(grid_of(kernel.epilogue), environment),
        strips_(kDownColumns ? divide_up(epilogue_.columns(), kStrip) : 1) {
    const Index results = epilogue_.rows() * epilogue_.columns();
    const auto work = static_cast<double>(results * (operand_.passes() + epilogue_.passes() + 4));
    tasks_ = Partition(epilogue_.rows() / (kDownColumns ? length_ : 1) * strips_, task_count(environment, work));
  }

  void run(Team& team) const override {
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      visit_lane(dtype_, [&]<typename T>(T) {
        for (Index line = tasks_.first(task); line < tasks_.first(task + 1); ++line) {
          scan_.combine == ir::ScalarOp::add ? scan<T>(worker, line, 0, std::plus())
                                             : scan<T>(worker, line, 1, std::multiplies());
        }
      });
    });
  }

 private:
  static constexpr Index kStrip = 512;

  [[nodiscard]] Grid grid_of(const plan::ScalarProgram& program) const {
    const Axes before = axes_between(0, scan_.axis);
    const Axes after = axes_between(scan_.axis + 1, rank_of(program));
    return kDownColumns ? make_grid(program, before + Axes{scan_.axis}, after)
                        : make_grid(program, before + after, {scan_.axis});
  }

  template <typename T>
  void scan(Worker& worker, Index line, int identity, const auto& combine) const {
    using Running = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const Scratch::Scope scope(worker.scratch);
    const auto [outer, strip] = divide(line, strips_);
    const Index width = kDownColumns ? std::min(kStrip, epilogue_.columns() - strip * kStrip) : 1;
    const Index block = kPiece / 2 / width;
    auto* running = worker.scratch.take<Running>(width);
    std::fill_n(running, width, identity);
    T* out = worker.scratch.take<T>(block * width);
    for (Index done = 0; done < length_; done += block) {
      const Scratch::Scope inner(worker.scratch);
      const Index count = std::min(block, length_ - done);
      const Tile tile =
          kDownColumns ? Tile{outer * length_ + done, count, strip * kStrip, width} : Tile{outer, 1, done, count};
      const Matrix in = operand_.view(worker, tile);
      if constexpr (kDownColumns) {
        for (Index row = 0; row < count; ++row) {
          const T* values = in.row<T>(row);
          for (Index i = 0; i < width; ++i)
            out[row * width + i] = static_cast<T>(running[i] = combine(running[i], values[i]));
        }
      } else {
        const T* values = in.row<T>(0);
        Running total = *running;
#pragma GCC unroll 8
        for (Index i = 0; i < count; ++i) out[i] = static_cast<T>(total = combine(total, values[i]));
        *running = total;
      }
      epilogue_.run(worker, tile, Matrix(out, tile.columns));
    }
  }

  ir::Scan scan_;
  DType dtype_;
  Index length_;
  TileProgram operand_;
  TileProgram epilogue_;
  Index strips_;
  Partition tasks_;
};

/// Rows that take turns in memory, as a channels-last GroupNorm's do: [outer, pixels, groups, members].
struct InterleavedAxes {
  Axes outer, pixels, groups, members;

  explicit InterleavedAxes(const plan::Kernel& kernel) {
    const AxisRoles axes(kernel);
    for (const int axis : axes.combined)
      (!axes.kept.empty() && axis < axes.kept.back() ? pixels : members).push_back(axis);
    for (const int axis : axes.kept) (!pixels.empty() && axis < pixels.back() ? outer : groups).push_back(axis);
  }
};

/// Measures blocks of pixels, merges the blocks' moments, and reads the pixels again to rescale them.
class InterleavedNormStep final : public Step {
 public:
  InterleavedNormStep(const plan::Kernel& kernel, const Environment& environment)
      : InterleavedNormStep(kernel, environment, InterleavedAxes(kernel)) {}

  void run(Team& team) const override {
    const Scratch::Scope scope(team.scratch());
    const Index columns = epilogue_.columns();
    const Index images = epilogue_.rows() / pixels_;
    // Each has a row of means and one of squares for each block, or of shifts and factors for each image.
    const Matrix moments(team.scratch().take<float>(2 * images * blocks_ * columns), columns);
    const Matrix scales(team.scratch().take<float>(2 * images * columns), columns);
    for_each_block(team, [&](Worker& worker, Index block, const Tile& tile) {
      const Matrix in = operand_.view(worker, tile);
      routines_.measure_columns({in.row<float>(0), in.stride, tile.rows, columns}, norm_.centred,
                                moments.row<float>(2 * block), moments.row<float>((2 * block) + 1));
    });
    team.for_each(tasks_.parts() > 1 ? images : 1, [&](Worker& worker, Index task) {
      for (Index image = task; image < (tasks_.parts() > 1 ? task + 1 : images); ++image) {
        merge(worker, moments.from(2 * image * blocks_, 0, sizeof(float)), scales.from(2 * image, 0, sizeof(float)));
      }
    });
    for_each_block(team, [&](Worker& worker, Index block, const Tile& whole) {
      const float* shifts = scales.row<float>(2 * (block / blocks_));
      const Index rows = divide_up(kPiece, columns);
      const Matrix out(worker.scratch.take<float>(rows * columns), columns);
      for (Index done = 0; done < whole.rows; done += rows) {
        const Scratch::Scope inner(worker.scratch);
        const Tile tile{whole.row + done, std::min(rows, whole.rows - done), 0, columns};
        const Matrix in = operand_.view(worker, tile);
        subtract_(tile.rows, columns, out, {in.data, in.stride}, {shifts});
        multiply_(tile.rows, columns, out, {out.data, columns}, {shifts + columns});
        epilogue_.run(worker, tile, out);
      }
    });
  }

 private:
  static constexpr Index kBlockPixels = 128;

  InterleavedNormStep(const plan::Kernel& kernel, const Environment& environment, const InterleavedAxes& axes)
      : norm_(*kernel.anchored_by<ir::Norm>()),
        routines_(environment.routines),
        operand_(make_grid(kernel.operands[0], axes.outer + axes.pixels, axes.groups + axes.members), environment),
        epilogue_(make_grid(kernel.epilogue, axes.outer + axes.pixels, axes.groups + axes.members), environment),
        subtract_(routines_, ir::ScalarOp::sub, DType::float32, DType::float32),
        multiply_(routines_, ir::ScalarOp::mul, DType::float32, DType::float32),
        pixels_(extent_of(kernel.epilogue, axes.pixels)),
        members_(extent_of(kernel.epilogue, axes.members)),
        blocks_(divide_up(pixels_, kBlockPixels)) {
    const auto work = static_cast<double>(epilogue_.rows() * epilogue_.columns() * (operand_.passes() + 2));
    tasks_ = Partition(epilogue_.rows() / pixels_ * blocks_, task_count(environment, work));
  }

  [[nodiscard]] Index pixels_in(Index block) const { return std::min(kBlockPixels, pixels_ - block * kBlockPixels); }

  void for_each_block(Team& team, const auto& visit) const {
    team.for_each(tasks_.parts(), [&](Worker& worker, Index task) {
      for (Index block = tasks_.first(task); block < tasks_.first(task + 1); ++block) {
        const Scratch::Scope scope(worker.scratch);
        const auto [image, own] = divide(block, blocks_);
        visit(worker, block, Tile{image * pixels_ + own * kBlockPixels, pixels_in(own), 0, epilogue_.columns()});
      }
    });
  }

  void merge(Worker& worker, Matrix moments, Matrix scales) const {
    const Scratch::Scope scope(worker.scratch);
    const Index columns = epilogue_.columns();
    auto* sums = worker.scratch.take<double>(columns);
    const auto group_means = [&](const auto& term, const auto& take) {
      std::fill_n(sums, columns, 0.0);
      for (Index block = 0; block < blocks_; ++block) {
        const float* means = moments.row<float>(2 * block);
        const auto count = static_cast<double>(pixels_in(block));
        for (Index i = 0; i < columns; ++i) sums[i] += term(count, means[i], means[columns + i], i);
      }
      for (Index first = 0; first < columns; first += members_) {
        take(first,
             std::accumulate(sums + first, sums + first + members_, 0.0) / static_cast<double>(pixels_ * members_));
      }
    };
    float* shifts = scales.row<float>(0);
    group_means([](double count, double mean, double /*squares*/, Index /*i*/) { return count * mean; },
                [&](Index first, double mean) { std::fill_n(shifts + first, members_, static_cast<float>(mean)); });
    group_means([&](double count, double mean, double squares,
                    Index i) { return squares + count * (mean - shifts[i]) * (mean - shifts[i]); },
                [&](Index first, double variance) {
                  std::fill_n(scales.row<float>(1) + first, members_,
                              static_cast<float>(1 / std::sqrt(variance + norm_.epsilon)));
                });
  }

  ir::Norm norm_;
  const Routines& routines_;
  TileProgram operand_;
  TileProgram epilogue_;
  LaneOp subtract_;
  LaneOp multiply_;
  Index pixels_;
  Index members_;
  Index blocks_;  ///< In each image.
  Partition tasks_;
};

}  // namespace

void add_tactics_in_pieces(const Request& request, std::vector<Tactic>& tactics) {
  const plan::Kernel& kernel = request.typical;
  const plan::ScalarProgram& operand = kernel.operands[0];
  const InterleavedAxes axes(kernel);
  const Index length = extent_of(operand, axes.pixels + axes.members);
  const Index columns = axes.pixels.empty() ? 0 : extent_of(operand, axes.groups + axes.members);
  const bool is_interleaved = columns >= kMaxLanes / 2 && extent_of(operand, axes.groups) > 1;
  if (kernel.anchored_by<ir::Scan>()) {
    if (is_interleaved) tactics.push_back(tactic_of<ScanStep<true>>("columns"));
    if (!is_interleaved && length > kPiece) tactics.push_back(tactic_of<ScanStep<false>>("rows in pieces"));
  } else if (kernel.anchored_by<ir::Reduce>()) {
    if (!is_interleaved && length > 4 * kPiece) tactics.push_back(tactic_of<LongReduceStep>("rows in pieces", 0.5));
  } else if (kernel.anchored_by<ir::Norm>() && lane_type(dtype_of(operand)) == DType::float32) {
    const bool has_pixels = extent_of(operand, axes.pixels) >= 2 * kMaxLanes;
    if (is_interleaved && has_pixels && columns <= kPiece) tactics.push_back(tactic_of<InterleavedNormStep>("columns"));
  }
}

}  // namespace tiercel::cpu
