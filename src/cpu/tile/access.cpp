#include "cpu/tile/access.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>

#include "core/fail.h"

namespace tiercel::cpu {
namespace {

constexpr Index kMasked = -1;
constexpr Index kStreamedElements = Index{1} << 18;
constexpr Index kMostTabulatedColumns = Index{1} << 18;
/// Below this average length, copying segments is slower than gathering elements.
constexpr Index kShortestSegment = 4;

const plan::Address& sole_address(const Grid& grid) {
  const plan::Address* address = grid.program.as_load();
  expect(address != nullptr, "an operand that is one load");
  return *address;
}

void mask_where_negative(const Index* guard, Index count, Index* offsets) {
  for (Index i = 0; i < count; ++i) offsets[i] = guard[i] < 0 ? kMasked : offsets[i];
}

/// Rows that are a few elements apart, as behind a pixel shuffle, share cache lines but cannot be transposed.
constexpr Index kNearRows = 4;

bool has_near_rows(const Index* rows, const Tile& tile) {
  return tile.rows >= kMaxLanes && rows[1] - rows[0] > 1 && rows[1] - rows[0] <= kNearRows;
}

void gather_down_columns(const float* buffer, const Index* rows, const Index* columns, const Tile& tile, Matrix out) {
  const Index reach = rows[tile.rows - 1] - rows[0];
  for (Index column = 0; column < tile.columns; ++column) {
    const float* in = buffer + columns[column];
    float* to = out.row<float>(0) + column;
    for (Index row = 0; row < tile.rows; ++row) {
      if (row % kNearRows == 0) __builtin_prefetch(in + rows[row] + reach, 0, 2);
      to[row * out.stride] = (rows[row] | columns[column]) < 0 ? 0.0F : in[rows[row]];
    }
  }
}

}  // namespace

Access::Access(const Grid& grid, const Environment& environment) : Access(sole_address(grid), grid, environment) {}

Access::Access(const plan::Address& address, const Grid& grid, const Environment& environment, Directions lookups_vary,
               std::span<const Summand> more)
    : routines_(&environment.routines),
      buffer_(address.buffer),
      dtype_(environment.buffers[address.buffer].dtype),
      streams_(environment.buffers[address.buffer].elements.upper() >= kStreamedElements),
      converter_(converter_for(dtype_)),
      lane_size_(lane_size(dtype_)),
      offset_(address.offset, grid, more),
      variation_(variation_of(offset_) | lookups_vary) {
  if (dtype_ == DType::int32) {
    converter_.read = routines_->read_int32;
    converter_.write = routines_->write_int32;
  }
  bool separable = offset_.by_both.is_zero() && (lookups_vary & kAlongColumns) == 0;
  for (const Expr& guard : address.guards) {
    const Directions directions = variation_of(guards_.emplace_back(guard, grid));
    variation_ |= directions;
    separable = separable && directions != kBothWays;
  }
  for (const plan::Lookup& lookup : address.lookups) {
    lookups_.push_back({lookup.extent.constant(), lookup.stride.constant()});
    // Nothing can be looked up along an empty axis.
    if (lookups_.back().extent == 0) guards_.emplace_back(-1, grid);
  }
  if (!separable || grid.empty()) return;

  const auto of_columns = std::ranges::stable_partition(
      guards_, [](const GridFunction& guard) { return variation_of(guard) != kAlongColumns; });
  study_columns(grid.columns, of_columns);
  if (pattern_ != Pattern::irregular) guards_.erase(of_columns.begin(), of_columns.end());
}

void Access::study_columns(Index columns, std::span<const GridFunction> guards) {
  if (const std::optional<Index> step = offset_.by_column.step(0, columns); step && guards.empty()) {
    column_step_ = columns == 1 ? 1 : *step;
    least_column_offset_ = std::min<Index>(0, column_step_ * (columns - 1));
    pattern_ = column_step_ == 1 ? Pattern::segments : Pattern::scattered;
    if (column_step_ == 1) segments_ = {{0, columns, 0}};
    if (column_step_ != -1 && std::abs(column_step_) != 2) return;
  }
  if (columns > kMostTabulatedColumns && column_step_ != 0) return;
  std::optional<std::vector<Segment>> segments = find_segments(columns, guards);
  if (!segments) return;

  least_column_offset_ = segments->empty() ? 0 : std::ranges::min(*segments, {}, &Segment::offset).offset;
  Index live = 0;
  for (Segment& segment : *segments) {
    segment.offset -= least_column_offset_;
    live += segment.count;
  }
  masks_columns_ = live < columns;
  pattern_ = live >= kShortestSegment * std::ssize(*segments) ? Pattern::segments : Pattern::scattered;
  const bool may_shuffle = dtype_ == DType::float32 && live < 2 * routines_->lanes * std::ssize(*segments);
  if (columns > kMostTabulatedColumns) pattern_ = Pattern::segments;
  if (columns <= kMostTabulatedColumns && (may_shuffle || pattern_ == Pattern::scattered)) {
    std::vector<Index> offsets(columns, kMasked);
    for (const Segment& segment : *segments)
      std::iota(&offsets[segment.column], &offsets[segment.column] + segment.count, segment.offset);
    if (may_shuffle) plan_shuffles(offsets);
    if (pattern_ == Pattern::scattered) column_offsets_ = std::move(offsets);
  }
  if (pattern_ == Pattern::segments) segments_ = std::move(*segments);
}

std::optional<std::vector<Access::Segment>> Access::find_segments(Index columns,
                                                                  std::span<const GridFunction> guards) const {
  constexpr Index kBatch = 1024;
  // Of a very long row, only a few long segments are worth their memory.
  const Index most = columns <= kMostTabulatedColumns ? columns : columns / 64;
  std::vector<Segment> segments;
  std::vector<Index> offsets(std::min(kBatch, columns));
  std::vector<Index> masks(offsets.size());
  std::vector<Index> values(offsets.size());
  for (Index first = 0; first < columns; first += kBatch) {
    const Index count = std::min(kBatch, columns - first);
    std::ranges::fill(offsets, 0);
    std::ranges::fill(masks, 0);
    offset_.by_column.add_to(first, count, offsets.data());
    for (const GridFunction& guard : guards) {
      guard.evaluate(0, first, count, values.data());
      mask_where_negative(values.data(), count, masks.data());
    }
    for (Index i = 0; i < count; ++i) {
      if (masks[i] == kMasked) continue;
      Segment* last = segments.empty() ? nullptr : &segments.back();
      if (last && last->column + last->count == first + i && last->offset + last->count == offsets[i]) {
        ++last->count;
      } else {
        segments.push_back({first + i, 1, offsets[i]});
      }
    }
    if (std::ssize(segments) > most) return std::nullopt;
  }
  return segments;
}

void Access::plan_shuffles(std::span<const Index> offsets) {
  const Index lanes = routines_->lanes;
  // Only memory between the first and the last column may be read.
  const Index last_start = std::ranges::max(offsets) + 1 - lanes;
  if (lanes == 1 || last_start < 0 || last_start > std::numeric_limits<std::int32_t>::max()) return;

  std::vector<Shuffle> shuffles;
  for (Index first = 0; first < std::ssize(offsets); first += lanes) {
    const auto columns = offsets.subspan(first, std::min(lanes, std::ssize(offsets) - first));
    Shuffle& shuffle = shuffles.emplace_back();
    std::ranges::fill(shuffle.picks, Shuffle::kZero);
    for (Index covered = 0;; ++shuffle.sources) {
      std::optional<Index> start;
      for (const Index offset : columns)
        start = offset < covered ? start : std::min(start.value_or(last_start), offset);
      if (!start) break;
      // More than two vectors of memory pay only where each gives several lanes.
      if (shuffle.sources == std::clamp<Index>(lanes / 4, 2, Shuffle::kMostSources)) return;
      shuffle.starts[shuffle.sources] = static_cast<std::int32_t>(*start);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        if (columns[i] < covered || columns[i] >= *start + lanes) continue;
        shuffle.picks[i] = static_cast<std::int32_t>(columns[i] - *start + (shuffle.sources * lanes));
      }
      covered = *start + lanes;
    }
  }
  shuffles_ = std::move(shuffles);
}

bool Access::transposes() const {
  const Index row_step = offset_.by_row.step(0, 1).value_or(0);
  return pattern_ == Pattern::scattered && variation_ == kBothWays && lookups_.empty() && !masks_columns_ &&
         (row_step == 1 || (row_step > 1 && row_step <= kNearRows && shuffles_.empty()));
}

std::optional<bool> Access::guards_hold(const Tile& tile) const {
  std::optional<bool> all = true;
  for (const GridFunction& guard : guards_) {
    const std::optional<bool> holds = guard.holds_throughout(tile);
    if (holds == false) return false;
    if (!holds) all.reset();
  }
  return all;
}

void Access::locate_rows(Worker& worker, const Tile& tile, float* masked, float** rows) const {
  if (const std::optional<Matrix> found = in_place(worker, tile)) {
    routines_->point_at_rows(found->row<float>(0), found->stride, tile.rows, const_cast<const float**>(rows));
    return;
  }
  const Scratch::Scope scope(worker.scratch);
  const Index* offsets = row_offsets(worker, tile, {});
  auto* buffer = reinterpret_cast<float*>(worker.buffers[buffer_]);
  for (Index row = 0; row < tile.rows; ++row)
    rows[row] = offsets[row] < 0 ? masked : buffer + offsets[row] + tile.column;
}

std::byte* const* Access::locate_bytes(Worker& worker, const Tile& tile, std::byte* masked) const {
  auto* rows = worker.scratch.take<std::byte*>(tile.rows);
  const Scratch::Scope scope(worker.scratch);
  const Index* offsets = row_offsets(worker, tile, {});
  const auto size = static_cast<Index>(item_size(dtype_));
  std::byte* first = worker.buffers[buffer_] + tile.column * size;
  for (Index row = 0; row < tile.rows; ++row) rows[row] = offsets[row] < 0 ? masked : first + offsets[row] * size;
  return rows;
}

void Access::load_bytes(Worker& worker, const Tile& tile, Matrix out) const {
  if (tile.rows == 0 || tile.columns == 0) return;
  const Scratch::Scope scope(worker.scratch);
  if (!has_rows()) {
    const Matrix lanes = view(worker, tile);
    for (Index row = 0; row < tile.rows; ++row)
      std::copy_n(lanes.row<Index>(row), tile.columns, out.row<std::uint8_t>(row));
    return;
  }
  std::byte* const* rows = locate_bytes(worker, tile, nullptr);
  for (Index row = 0; row < tile.rows; ++row) {
    std::byte* to = out.row<std::byte>(row);
    rows[row] ? std::memcpy(to, rows[row], tile.columns) : std::memset(to, 0, tile.columns);
  }
}

std::optional<Matrix> Access::in_place(const Worker& worker, const Tile& tile) const {
  if (column_step_ != 1 && (tile.columns > 1 || pattern_ != Pattern::scattered || masks_columns_)) return std::nullopt;
  if (lane_type(dtype_) != dtype_ || !lookups_.empty() || guards_hold(tile) != true) return std::nullopt;
  const std::optional<Index> stride = tile.rows == 1 ? tile.columns : offset_.by_row.step(tile.row, tile.rows);
  if (!stride) return std::nullopt;
  const Index start = offset_.constant + offset_.by_row.at(tile.row) + offset_.by_column.at(tile.column);
  return Matrix(worker.buffers[buffer_] + start * lane_size(dtype_), *stride);
}

std::optional<Index> Access::start_of_byte_run(const Tile& tile, const Matrix& lanes) const {
  const bool is_run = is_code(dtype_) && has_rows() && guards_.empty() && lanes.stride == tile.columns &&
                      tile.rows > 1 && offset_.by_row.step(tile.row, tile.rows) == tile.columns;
  return is_run ? std::optional(offset_.constant + offset_.by_row.at(tile.row) + tile.column) : std::nullopt;
}

Matrix Access::view(Worker& worker, const Tile& tile) const {
  if (const std::optional<Matrix> found = in_place(worker, tile)) return *found;
  const Matrix copy(worker.scratch.take<std::byte>(tile.rows * tile.columns * lane_size(dtype_)), tile.columns);
  load(worker, tile, copy);
  return copy;
}

const Index* Access::row_offsets(Worker& worker, const Tile& tile, std::span<const LookupValues> lookups) const {
  auto* offsets = worker.scratch.take<Index>(tile.rows);
  std::fill_n(offsets, tile.rows, offset_.constant + least_column_offset_);
  offset_.by_row.add_to(tile.row, tile.rows, offsets);
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    const auto [extent, stride] = lookups_[i];
    for (Index row = 0; row < tile.rows; ++row) {
      offsets[row] += std::max<Index>(0, std::min(lookups[i].data[row * lookups[i].row_stride], extent - 1)) * stride;
    }
  }
  for (const GridFunction& guard : guards_) {
    if (guard.holds_throughout(tile) == true) continue;
    auto* values = worker.scratch.take<Index>(tile.rows);
    std::fill_n(values, tile.rows, guard.constant);
    guard.by_row.add_to(tile.row, tile.rows, values);
    mask_where_negative(values, tile.rows, offsets);
  }
  return offsets;
}

const Index* Access::column_offsets(Worker& worker, const Tile& tile) const {
  if (!column_offsets_.empty()) return column_offsets_.data() + tile.column;
  auto* offsets = worker.scratch.take<Index>(tile.columns);
  const Index step = column_step_;
  const Index first = tile.column * step - least_column_offset_;
  for (Index i = 0; i < tile.columns; ++i) offsets[i] = first + i * step;
  return offsets;
}

const Index* Access::element_offsets(Worker& worker, const Tile& tile, Index row,
                                     std::span<const LookupValues> lookups) const {
  auto* offsets = worker.scratch.take<Index>(tile.columns);
  offset_.evaluate(tile.row + row, tile.column, tile.columns, offsets);
  for (std::size_t i = 0; i < lookups.size(); ++i) {
    const auto [extent, stride] = lookups_[i];
    const Index* values = lookups[i].data + row * lookups[i].row_stride;
    const Index step = lookups[i].column_stride;
    for (Index column = 0; column < tile.columns; ++column) {
      offsets[column] += std::max<Index>(0, std::min(values[column * step], extent - 1)) * stride;
    }
  }
  for (const GridFunction& guard : guards_) {
    auto* values = worker.scratch.take<Index>(tile.columns);
    guard.evaluate(tile.row + row, tile.column, tile.columns, values);
    mask_where_negative(values, tile.columns, offsets);
  }
  return offsets;
}

/// Gives each segment's part of the tile, with columns counted from the tile's first.
template <typename Visit>
void Access::for_each_segment(const Tile& tile, const Visit& visit) const {
  const Index end = tile.column + tile.columns;
  auto segment =
      std::ranges::partition_point(segments_, [&](const Segment& s) { return s.column + s.count <= tile.column; });
  for (; segment != segments_.end() && segment->column < end; ++segment) {
    const Index first = std::max(segment->column, tile.column);
    const Index last = std::min(segment->column + segment->count, end);
    visit(Segment{first - tile.column, last - first, segment->offset + first - segment->column});
  }
}

/// Rows of floats that are neighbours in memory go to `block` together, with their offsets in a matrix of that stride.
template <typename Block, typename Single>
void Access::for_each_row_group(Worker& worker, const Tile& tile, const Index* rows, Index stride, bool in_order,
                                const Block& block, const Single& single) const {
  const bool can_transpose = dtype_ == DType::float32 && !masks_columns_ && !in_order;
  auto* starts = worker.scratch.take<Index>(tile.rows);
  for (Index row = 0; row < tile.rows;) {
    Index end = row + 1;
    while (can_transpose && rows[row] >= 0 && end < tile.rows && rows[end] == rows[end - 1] + 1) ++end;
    if (end - row > 1) {
      for (Index i = row; i < end; ++i) starts[i] = i * stride;
      block(rows[row], std::span<const Index>(starts + row, starts + end));
    } else if (rows[row] >= 0) {
      single(row);
    }
    row = end;
  }
}

void Access::use_float_lanes() {
  converter_ = code_converter(*routines_, dtype_);
  lane_size_ = sizeof(float);
}

void Access::load(Worker& worker, const Tile& tile, Matrix out, std::span<const LookupValues> lookups) const {
  if (tile.rows == 0 || tile.columns == 0) return;
  const std::byte* buffer = worker.buffers[buffer_];
  const Index size = lane_size_;
  if (out.stride == tile.columns && guards_hold(tile) == false) {
    std::memset(out.data, 0, tile.rows * tile.columns * size);
    return;
  }
  if (pattern_ == Pattern::irregular) {
    for (Index row = 0; row < tile.rows; ++row) {
      const Scratch::Scope scope(worker.scratch);
      converter_.gather(buffer, 0, element_offsets(worker, tile, row, lookups), tile.columns,
                        out.from(row, 0, size).data);
    }
    return;
  }

  if (const std::optional<Index> start = start_of_byte_run(tile, out)) {
    return converter_.read(buffer, *start, tile.rows * tile.columns, out.data);
  }

  const Scratch::Scope scope(worker.scratch);
  const Index* rows = row_offsets(worker, tile, lookups);
  if (tile.columns == 1 && out.stride == 1 && !masks_columns_) {
    converter_.gather(buffer, offset_.by_column.at(tile.column) - least_column_offset_, rows, tile.rows, out.data);
    return;
  }
  const auto clear = [&](Index row, Index first, Index last) {
    if (first < last) std::memset(out.from(row, first, size).data, 0, (last - first) * size);
  };
  const bool shuffles = !shuffles_.empty() && tile.column % routines_->lanes == 0 && !transposes();
  const bool routine_clears = dtype_ == DType::float32 && pattern_ == Pattern::segments && !shuffles;
  for (Index row = 0; !guards_.empty() && !routine_clears && row < tile.rows; ++row) {
    if (rows[row] < 0) clear(row, 0, tile.columns);
  }

  const auto* floats = reinterpret_cast<const float*>(buffer);
  if (shuffles) {
    routines_->shuffle_rows(floats, rows, tile.rows, &shuffles_[tile.column / routines_->lanes], tile.columns,
                            out.row<float>(0), out.stride);
    return;
  }
  if (pattern_ == Pattern::scattered && dtype_ == DType::float32 && has_near_rows(rows, tile)) {
    gather_down_columns(floats, rows, column_offsets(worker, tile), tile, out);
    return;
  }
  if (pattern_ == Pattern::scattered) {
    const Index* columns = column_offsets(worker, tile);
    for_each_row_group(
        worker, tile, rows, out.stride, false,
        [&](Index offset, std::span<const Index> starts) {
          routines_->transpose(floats + offset, {columns, columns + tile.columns}, out.row<float>(0), starts);
        },
        [&](Index row) { converter_.gather(buffer, rows[row], columns, tile.columns, out.from(row, 0, size).data); });
    return;
  }

  Index done = 0;
  for_each_segment(tile, [&](Segment segment) {
    for (Index row = 0; done < segment.column && row < tile.rows; ++row) clear(row, done, segment.column);
    done = segment.column + segment.count;
    if (dtype_ == DType::float32) {
      routines_->read_rows(floats + segment.offset, rows, tile.rows, segment.count, out.row<float>(0) + segment.column,
                           out.stride);
      return;
    }
    for (Index row = 0; row < tile.rows; ++row) {
      if (rows[row] < 0) continue;
      converter_.read(buffer, rows[row] + segment.offset, segment.count, out.from(row, segment.column, size).data);
    }
  });
  for (Index row = 0; done < tile.columns && row < tile.rows; ++row) clear(row, done, tile.columns);
}

void Access::store(Worker& worker, const Tile& tile, Matrix in, std::span<const LookupValues> lookups,
                   const LaneOp* combine) const {
  if (guards_hold(tile) == false) return;
  std::byte* buffer = worker.buffers[buffer_];
  const Index size = lane_size_;
  const auto scatter = [&](Index base, const Index* offsets, Index row) {
    if (!combine) return converter_.scatter(buffer, base, offsets, tile.columns, in.from(row, 0, size).data);
    converter_.combine(combine->op(), buffer, base, offsets, tile.columns, in.from(row, 0, size).data);
  };
  if (pattern_ == Pattern::irregular) {
    for (Index row = 0; row < tile.rows; ++row) {
      const Scratch::Scope scope(worker.scratch);
      scatter(0, element_offsets(worker, tile, row, lookups), row);
    }
    return;
  }

  if (const std::optional<Index> start = combine ? std::nullopt : start_of_byte_run(tile, in)) {
    return converter_.write(buffer, *start, tile.rows * tile.columns, in.data);
  }

  const Scratch::Scope scope(worker.scratch);
  const Index* rows = row_offsets(worker, tile, lookups);
  if (tile.columns == 1 && in.stride == 1 && !masks_columns_ && !combine) {
    converter_.scatter(buffer, offset_.by_column.at(tile.column) - least_column_offset_, rows, tile.rows, in.data);
    return;
  }
  auto* floats = reinterpret_cast<float*>(buffer);
  if (pattern_ == Pattern::scattered) {
    const Index* columns = column_offsets(worker, tile);
    for_each_row_group(
        worker, tile, rows, in.stride, combine || !lookups_.empty(),
        [&](Index offset, std::span<const Index> starts) {
          routines_->transpose(in.row<float>(0), starts, floats + offset, {columns, columns + tile.columns});
        },
        [&](Index row) { scatter(rows[row], columns, row); });
    return;
  }

  if (!lookups_.empty() && column_step_ == 1) {
    // Rows at arbitrary places each miss the cache, so all are asked for before any is needed.
    const auto item = static_cast<Index>(item_size(dtype_));
    for (Index row = 0; row < tile.rows; ++row) {
      __builtin_prefetch(buffer + (rows[row] + tile.column) * item, 1, 2);
      __builtin_prefetch(buffer + (rows[row] + tile.column + tile.columns - 1) * item, 1, 2);
    }
    for (Index row = 0; !combine && row < tile.rows; ++row) {
      if (rows[row] >= 0) converter_.write(buffer, rows[row] + tile.column, tile.columns, in.from(row, 0, size).data);
    }
    if (!combine) return;
  }
  if (dtype_ == DType::float32 && lookups_.empty() && !combine) {
    for_each_segment(tile, [&](Segment segment) {
      routines_->write_rows(in.row<float>(0) + segment.column, in.stride, tile.rows, segment.count,
                            floats + segment.offset, rows);
    });
    return;
  }
  auto* combined = worker.scratch.take<Index>(combine ? tile.columns : 0);
  for (Index row = 0; row < tile.rows; ++row) {
    if (rows[row] < 0) continue;
    for_each_segment(tile, [&](Segment segment) {
      const void* values = in.from(row, segment.column, size).data;
      if (combine) {
        converter_.read(buffer, rows[row] + segment.offset, segment.count, combined);
        (*combine)(1, segment.count, {combined, 0}, {combined}, {values});
      }
      converter_.write(buffer, rows[row] + segment.offset, segment.count, combine ? combined : values);
    });
  }
}

}  // namespace tiercel::cpu
