// A Resample's axes either choose a point, whose taps are its own, or a plane, in which the same taps are read.
// A block of points gets one table of offsets and weights, which then serves all its planes.
#include <algorithm>
#include <utility>

#include "cpu/expressions.h"
#include "cpu/steps/sliding.h"
#include "cpu/steps/step.h"
#include "cpu/tile/tile_program.h"
#include "plan/program_writer.h"

namespace tiercel::cpu {
namespace {

constexpr Index kTileResults = 8192;
constexpr Index kMostTableEntries = 4096;

/// The result is [outer, planes, points], or with `in_lines` [outer and points, planes], where planes are contiguous.
struct SampledSpace {
  explicit SampledSpace(const plan::Kernel& kernel) : data(kernel.operands[0]), space(kernel.epilogue.space) {
    const ir::Addressing& addressing = kernel.anchored_by<ir::Resample>()->addressing;
    start = data.base;
    for (std::size_t axis = 0; axis < addressing.size(); ++axis) {
      start = start + addressing[axis].value_or(0) * data.strides[axis];
    }
    Axes axes = axes_between(0, rank_of(kernel.epilogue));
    std::erase_if(axes, [&](int axis) { return space[axis] == 1; });
    const auto plane_stride = [&](int axis) {
      bool has_own_taps = false;
      for (const plan::ScalarProgram& taps : std::span(kernel.operands).subspan(1)) {
        for_each_expr(taps, [&](const Expr& expr) { has_own_taps = has_own_taps || expr.uses_index(axis + 1); });
      }
      return has_own_taps ? std::nullopt : plan::stride_along(start, space, axis);
    };
    const auto take_last = [&](Axes& into) {
      into.insert(into.begin(), axes.back());
      axes.pop_back();
    };
    while (!axes.empty() && plane_stride(axes.back()) == Expr(extent_of(kernel.epilogue, planes))) take_last(planes);
    in_lines = extent_of(kernel.epilogue, planes) >= kMaxLanes / 2;
    if (in_lines) {
      points = axes;
      return;
    }
    points = std::exchange(planes, {});
    while (!axes.empty() && (extent_of(kernel.epilogue, points) < kMaxLanes || !plane_stride(axes.back())))
      take_last(points);
    for (const int axis : axes) (plane_stride(axis) ? planes : outer).push_back(axis);
  }

  /// How `start` moves along some axes, as a function of the row-major position among them.
  [[nodiscard]] GridFunction start_along(const Axes& axes) const {
    const Grid grid = make_grid({space, {{plan::IndexValue{start}, DType::int64}}}, {}, axes);
    return {std::get<plan::IndexValue>(grid.program.instructions[0].what).value, grid};
  }

  StridedOperand data;
  Shape space;
  Expr start;  ///< Where a result reads when every position is zero.
  Axes outer, planes, points;
  bool in_lines;
};

class ResampleStep final : public Step {
 public:
  ResampleStep(const plan::Kernel& kernel, const Environment& environment)
      : ResampleStep(kernel, environment, SampledSpace(kernel)) {}

  void run(Team& team) const override {
    team.for_each(blocks_.parts() * planes_.parts(), [&](Worker& worker, Index task) {
      const Index part = task / planes_.parts();
      for (Index block = blocks_.first(part); block < blocks_.first(part + 1); ++block) {
        run_block(worker, block, task % planes_.parts());
      }
    });
  }

 private:
  struct Filter {
    TileProgram positions;
    TileProgram weights;
    Index extent;
    Index stride;
  };

  ResampleStep(const plan::Kernel& kernel, const Environment& environment, const SampledSpace& axes)
      : routines_(environment.routines.resample),
        buffer_(axes.data.buffer),
        skips_(kernel.anchored_by<ir::Resample>()->skips),
        in_lines_(axes.in_lines),
        points_(extent_of(kernel.epilogue, axes.points)),
        plane_count_(extent_of(kernel.epilogue, axes.planes)),
        point_start_(axes.start_along(axes.outer + axes.points)),
        plane_start_(axes.start_along(axes.planes)),
        epilogue_(in_lines_ ? make_grid(kernel.epilogue, axes.points, axes.planes)
                            : make_grid(kernel.epilogue, axes.outer + axes.planes, axes.points),
                  environment),
        is_empty_(element_count(axes.data.dims) == 0) {
    Axes columns = axes.outer + axes.points;
    for (int& axis : columns) ++axis;
    const ir::Addressing& addressing = kernel.anchored_by<ir::Resample>()->addressing;
    Index terms = 1;
    for (std::size_t axis = 0; axis < addressing.size(); ++axis) {
      const Index extent = axes.data.dims[axis];
      const Index stride = axes.data.strides[axis];
      if (addressing[axis]) continue;
      const auto taps = [&](std::size_t which) {
        return TileProgram(make_grid(kernel.operands[(2 * filters_.size()) + which], {0}, columns), environment);
      };
      filters_.push_back({taps(1), taps(2), extent, stride});
      terms *= filters_.back().positions.rows();
      // Offsets count from the tap that lies first in memory, so that a negative one means that it is skipped.
      origin_ += std::min<Index>(stride, 0) * (extent - 1);
    }
    is_empty_ = is_empty_ || terms == 0;

    const Index tile_planes = std::min(plane_count_, in_lines_ ? kTileResults / kMaxLanes : kMaxLanes * 2);
    block_points_ =
        std::min({points_, kTileResults / tile_planes, std::max<Index>(kMostTableEntries / (terms + 1), 1)});
    if (block_points_ > kMaxLanes && block_points_ < points_) block_points_ -= block_points_ % kMaxLanes;
    block_planes_ = std::min(plane_count_, round_up(kTileResults / block_points_, kMaxLanes));
    const Index results = epilogue_.rows() * epilogue_.columns();
    const Index tasks =
        task_count(environment, static_cast<double>(results) *
                                    static_cast<double>((terms * (in_lines_ ? 1 : 4)) + epilogue_.passes()));
    blocks_ = Partition(results / points_ / plane_count_ * divide_up(points_, block_points_), tasks);
    planes_ = Partition(plane_count_, divide_up(tasks, blocks_.parts()), kMaxLanes);
  }

  /// The offsets and weights of every combination of taps, for some points.
  Blend table_for(Worker& worker, Index first, Index count) const {
    auto* starts = worker.scratch.take<Index>(count);
    point_start_.evaluate(0, first, count, starts);
    const Index least = *std::min_element(starts, starts + count);
    for (Index i = 0; i < count; ++i) starts[i] -= least;
    auto* ones = worker.scratch.take<float>(count);
    std::fill_n(ones, count, 1.0F);
    TapTable table{1, starts, count, ones, count};
    for (const Filter& filter : filters_) {
      const Tile tile{0, filter.positions.rows(), first, count};
      const Matrix positions = filter.positions.view(worker, tile);
      const Matrix weights = filter.weights.view(worker, tile);
      auto* offsets = worker.scratch.take<Index>(table.count * tile.rows * count);
      auto* products = worker.scratch.take<float>(table.count * tile.rows * count);
      routines_.add_taps(table,
                         {tile.rows, positions.row<Index>(0), positions.stride, weights.row<float>(0), weights.stride},
                         {count, filter.extent, filter.stride, skips_}, offsets, products);
      table = {table.count * tile.rows, offsets, count, products, count};
    }
    const auto* data = reinterpret_cast<const float*>(worker.buffers[buffer_]);
    return {data + origin_ + least, table.places, table.weights, table.count, count};
  }

  void run_block(Worker& worker, Index block, Index part) const {
    const Scratch::Scope scope(worker.scratch);
    const auto [outer, number] = divide(block, divide_up(points_, block_points_));
    const Index point = number * block_points_;
    const Index points = std::min(block_points_, points_ - point);
    const Blend table = is_empty_ ? Blend{.points = points} : table_for(worker, (outer * points_) + point, points);
    auto* results = worker.scratch.take<float>(points * block_planes_);
    auto* starts = worker.scratch.take<Index>(block_planes_);
    for (Index plane = planes_.first(part); plane < planes_.first(part + 1); plane += block_planes_) {
      const Index planes = std::min(block_planes_, planes_.first(part + 1) - plane);
      const Tile tile =
          in_lines_ ? Tile{point, points, plane, planes} : Tile{(outer * plane_count_) + plane, planes, point, points};
      const std::optional<Matrix> destination = epilogue_.destination(worker, tile);
      Blend blend = table;
      blend.out = destination ? destination->row<float>(0) : results;
      blend.out_stride = tile.columns;
      if (in_lines_) {
        if (!is_empty_) blend.data += plane;
        routines_.blend_lines(blend, planes);
      } else {
        std::fill_n(starts, planes, 0);
        if (!is_empty_) plane_start_.by_column.add_to(plane, planes, starts);
        routines_.blend_planes(blend, {starts, starts + planes});
      }
      if (!destination) epilogue_.run(worker, tile, Matrix(results, tile.columns));
    }
  }

  ResampleRoutines routines_;
  int buffer_;
  bool skips_;
  bool in_lines_;
  Index points_;  ///< For each outer index.
  Index plane_count_;
  GridFunction point_start_;
  GridFunction plane_start_;
  TileProgram epilogue_;
  bool is_empty_;
  std::vector<Filter> filters_;
  Index origin_ = 0;
  Index block_points_;
  Index block_planes_;
  Partition blocks_;
  Partition planes_;
};

}  // namespace

std::vector<Tactic> resample_tactics(const Request& /*request*/) { return {tactic_of<ResampleStep>("blend")}; }

}  // namespace tiercel::cpu
