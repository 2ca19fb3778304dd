#include "cpu/steps/product.h"

#include <algorithm>

#include "cpu/expressions.h"

namespace tiercel::cpu {
namespace {

/// A strip of rows this deep fits the first-level cache with room to spare.
constexpr Index kDeepestBlock = 768;
/// The block of weights in use and the one being fetched share the second-level cache.
constexpr Index kWeightBlockFloats = 48 << 10;
constexpr Index kTallestBlock = 256;
/// Operands larger than this do not stay in the caches, and are worth fetching ahead.
constexpr Index kCachedFloats = 1536 << 10;
/// Sums that wait for the rest of the epilogue must stay in the cache too.
constexpr Index kStagedFloats = 32 << 10;
/// Multiply-adds that take about as long as one pass over one element.
constexpr double kProductsPerPass = 3;

}  // namespace

Weights::Weights(const Grid& grid, Index batches, Index groups, const Environment& environment, const float* packed)
    : access_(std::in_place, grid, environment),
      routines_(&routines_for_rows(environment.routines, grid.columns / groups)),
      panel_width_(routines_->panel_width),
      batches_(batches),
      groups_(groups),
      depth_(batches == 0 ? 0 : grid.rows / batches),
      columns_(grid.columns / groups),
      packed_(packed) {}

Weights::Weights(Index depth, Index columns, const Routines& routines, Unpack unpack)
    : unpack_(std::move(unpack)),
      routines_(&routines),
      panel_width_(routines.panel_width),
      batches_(1),
      groups_(1),
      depth_(depth),
      columns_(columns),
      packed_(nullptr) {}

void Weights::fill(Worker& worker, Index batch, Index group, Tile part, float* out) const {
  for (Index done = 0; done < part.columns; done += panel_width_, out += part.rows * panel_width_) {
    const Index width = std::min(panel_width_, part.columns - done);
    if (!access_) {
      unpack_({part.row, part.rows, part.column + done, width}, out);
      continue;
    }
    if (width < panel_width_) std::fill_n(out, part.rows * panel_width_, 0.0F);
    access_->load(worker, {batch * depth_ + part.row, part.rows, group * columns_ + part.column + done, width},
                  {out, panel_width_});
  }
}

const float* Weights::pack(Team& team, Scratch& memory) const {
  const Index panels = divide_up(columns_, panel_width_);
  auto* packed = memory.take<float>(batches_ * groups_ * panels * depth_ * panel_width_);
  team.for_each(batches_ * groups_ * panels, [&](Worker& worker, Index task) {
    const Index column = task % panels * panel_width_;
    fill(worker, task / panels / groups_, task / panels % groups_,
         {0, depth_, column, std::min(panel_width_, columns_ - column)}, packed + task * depth_ * panel_width_);
  });
  return packed;
}

Weights::Panels Weights::panels(Worker& worker, Index batch, Index group, Tile part) const {
  if (packed_) {
    const Index column = (batch * groups_ + group) * round_up(columns_, panel_width_) + part.column;
    return {packed_ + column * depth_ + part.row * panel_width_, depth_ * panel_width_};
  }
  auto* copy = worker.scratch.take<float>(part.rows * round_up(part.columns, panel_width_));
  fill(worker, batch, group, part, copy);
  return {copy, part.rows * panel_width_};
}

bool has_fixed_weights(const Request& request, const Axes& axes) {
  const plan::ScalarProgram& operand = request.general.operands[1];
  const plan::Address& address = *operand.as_load();
  bool fixed = request.environment.buffers[address.buffer].kind == plan::KernelBuffer::Kind::constant;
  for_each_expr(address, [&](const Expr& expr) { fixed = fixed && !expr.uses_sizes(); });
  return fixed && std::ranges::all_of(axes, [&](int axis) { return operand.space[axis].is_constant(); });
}

ProductStep::ProductStep(const plan::Kernel& kernel, Weights weights, Index taps, const Environment& environment)
    : routines_(weights.routines()),
      weights_(std::move(weights)),
      epilogue_(make_grid(kernel.epilogue), environment),
      taps_(taps),
      tap_depth_(weights_.depth() / taps),
      zeros_(tap_depth_ + 1) {
  streams_ = epilogue_.rows() * (epilogue_.columns() + tap_depth_) > kCachedFloats;
  choose_blocks(environment);
}

void ProductStep::choose_blocks(const Environment& environment) {
  const Index rows = epilogue_.rows() / weights_.batches();
  const Index columns = weights_.columns();
  const Index panel = routines_.panel_width;

  // A sum of nothing still has one part, which stores the bias.
  depth_parts_ =
      Partition(std::max<Index>(tap_depth_, 1), divide_up(std::max<Index>(tap_depth_, 1), kDeepestBlock), kMaxLanes);
  const Index taps_together =
      depth_parts_.parts() > 1 ? 1 : std::max(kDeepestBlock, depth_parts_.size(0)) / depth_parts_.size(0);
  tap_parts_ = Partition(taps_, divide_up(taps_, taps_together));
  const Index depth = divide_up(taps_, tap_parts_.parts()) * depth_parts_.size(0);

  const Index widest = std::clamp(kWeightBlockFloats / depth, panel, 512 + panel) / panel * panel;
  Index column_parts = divide_up(columns, widest);
  const Index width = divide_up(columns, column_parts);
  const Index tallest = std::clamp(kStagedFloats / (width + depth), kTallestBlock, 4 * kTallestBlock);
  Index row_parts = divide_up(rows, epilogue_.is_direct() ? tallest : std::min(tallest, kStagedFloats / width));

  // More tasks come from whichever cut makes the threads read less twice.
  const Index problems = weights_.batches() * weights_.groups();
  const double products =
      static_cast<double>(epilogue_.rows() * epilogue_.columns()) * static_cast<double>(weights_.depth() + 8);
  const Index wanted = std::min(task_count(environment, products / kProductsPerPass), 4 * environment.threads);
  const auto is_uneven = [&](Index tasks) {
    return tasks < 16 * environment.threads && tasks % environment.threads != 0;
  };
  while (problems * row_parts * column_parts < wanted ||
         (wanted > 1 && is_uneven(problems * row_parts * column_parts))) {
    const bool can_cut_rows = rows / (row_parts + 1) >= 2 * kStripRows;
    const bool can_cut_columns = column_parts < divide_up(columns, panel);
    if (can_cut_columns && (!can_cut_rows || columns > rows)) {
      ++column_parts;
    } else if (can_cut_rows) {
      ++row_parts;
    } else {
      break;
    }
  }
  rows_ = Partition(rows, row_parts, kStripRows);
  columns_ = Partition(columns, column_parts, panel);
}

void ProductStep::run(Team& team) const {
  const Index tasks = weights_.batches() * weights_.groups() * rows_.parts() * columns_.parts();
  team.for_each(tasks, [&](Worker& worker, Index task) { run_task(worker, task); });
}

Tile ProductStep::weight_part(Index part, Index column_part) const {
  const Index taps = part / depth_parts_.parts();
  const Index depths = part % depth_parts_.parts();
  return {tap_parts_.first(taps) * tap_depth_ + depth_parts_.first(depths),
          tap_parts_.size(taps) * std::min(depth_parts_.size(depths), tap_depth_), columns_.first(column_part),
          columns_.size(column_part)};
}

/// Leaves out the rows that are not stored, and finishes the blank ones at once as sums of nothing.
void ProductStep::drop_idle_rows(Worker& worker, ProductBlock& block, const float** pointers,
                                 const float* discarded) const {
  auto* rows = worker.scratch.take<float*>(block.rows);
  auto* residuals = worker.scratch.take<const float*>(block.rows);
  Index busy = 0;
  Index first_blank = block.rows;
  for (Index row = 0; row < block.rows; ++row) {
    if (block.c.rows[row] == discarded) continue;
    const bool is_blank = pointers[row] == zeros();
    if (!is_blank) pointers[busy] = pointers[row];
    const Index place = is_blank ? --first_blank : busy++;
    rows[place] = block.c.rows[row];
    if (block.c.residuals) residuals[place] = block.c.residuals[row];
  }

  const auto landing_from = [&](Index row) {
    Landing landing = block.c;
    landing.rows = rows + row;
    if (landing.residuals) landing.residuals = residuals + row;
    return landing;
  };
  routines_.multiply(
      {.a = pointers, .c = landing_from(first_blank), .rows = block.rows - first_blank, .columns = block.columns});
  block.c = landing_from(0);
  block.rows = busy;
}

void ProductStep::run_task(Worker& worker, Index task) const {
  const Index column_part = task % columns_.parts();
  const Index group = task / columns_.parts() % weights_.groups();
  const Index row_part = task / columns_.parts() / weights_.groups() % rows_.parts();
  const Index batch = task / columns_.parts() / weights_.groups() / rows_.parts();
  const Tile tile = {batch * (epilogue_.rows() / weights_.batches()) + rows_.first(row_part), rows_.size(row_part),
                     group * weights_.columns() + columns_.first(column_part), columns_.size(column_part)};

  auto* pointers = worker.scratch.take<const float*>(taps_ * tile.rows);
  locate(worker, tile.row, tile.rows, group, pointers);
  auto* discarded = worker.scratch.take<float>(tile.columns);
  const Landing landing = epilogue_.begin(worker, tile, discarded);
  ProductBlock block = {.tap_stride = tile.rows, .c = landing, .rows = tile.rows, .columns = tile.columns};
  if (taps_ == 1 && (has_blank_rows_ || epilogue_.may_discard())) drop_idle_rows(worker, block, pointers, discarded);

  const Index parts = tap_parts_.parts() * depth_parts_.parts();
  for (Index part = 0; part < parts && block.rows > 0; ++part) {
    const Scratch::Scope scope(worker.scratch);
    const Tile part_of_weights = weight_part(part, column_part);
    const Weights::Panels panels = weights_.panels(worker, batch, group, part_of_weights);
    const Index skipped = depth_parts_.first(part % depth_parts_.parts());
    block.a = pointers + tap_parts_.first(part / depth_parts_.parts()) * tile.rows;
    block.a_offset = gather_.empty() ? skipped : 0;
    block.gather = gather_.empty() ? nullptr : gather_.data() + skipped;
    block.taps = tap_parts_.size(part / depth_parts_.parts());
    block.depth = part_of_weights.rows / block.taps;
    block.b = panels.data;
    block.panel_stride = panels.stride;
    block.starts = part == 0;
    block.streams = streams_;
    block.finishes = part + 1 == parts;
    if (weights_.is_packed() && parts * columns_.parts() > 1) {
      const Tile next =
          block.finishes ? weight_part(0, (column_part + 1) % columns_.parts()) : weight_part(part + 1, column_part);
      block.next_b = weights_.panels(worker, batch, group, next).data;
    }
    routines_.multiply(block);
  }
  epilogue_.end(worker, tile, landing);
}

}  // namespace tiercel::cpu
