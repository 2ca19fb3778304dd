#include "cpu/tile/tile_program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plan/fault_word.h"

namespace tiercel::cpu {
namespace {

constexpr Index kPieceElements = 2048;
/// Transposed memory is walked in runs of this many rows.
constexpr Index kTransposedRows = 64;
/// This many rows share the setting up of a shuffle.
constexpr Index kSharingRows = 4;
/// Shorter rows are copied together, so that an op makes one pass over them all.
constexpr Index kShortestRowInPlace = 16;

}  // namespace

/// The state of one call. A value that varies only along the rows is held as one row, with an element for each.
class TileProgram::Pass {
 public:
  Pass(const TileProgram& program, Worker& worker, Index piece_elements)
      : program_(program),
        worker_(worker),
        // The odd line keeps the slots from sharing cache sets.
        slot_size_(round_up(std::max(piece_elements, kMaxLanes), 8) + 8),
        slots_(worker.scratch.take<Index>(program.slots_ * slot_size_)),
        values_(worker.scratch.take<MapOperand>(std::ssize(program.operations_))) {}

  /// `row` and `column` say where the piece lies in `results` and `out`.
  void run(const Tile& piece, Index row, Index column, std::span<const Matrix> results, const Matrix* out) {
    piece_ = piece;
    const std::vector<Operation>& operations = program_.operations_;
    for (std::size_t i = 0; i < operations.size(); ++i) {
      const Operation& operation = operations[i];
      if (operation.kind == Kind::literal) {
        values_[i] = {operation.literal.data(), 0, 0};
      } else if (operation.kind == Kind::result) {
        const Matrix result = results[operation.result].from(row, column, lane_size(operation.dtype));
        values_[i] = {result.data, result.stride};
      } else if (operation.kind == Kind::store) {
        store(operation);
      } else if (operation.kind == Kind::check) {
        check(operation);
      } else if (out && i + 1 == operations.size()) {
        compute(operation, piece, out->from(row, column, lane_size(operation.dtype)));
      } else {
        values_[i] = produce(operation);
      }
    }
  }

 private:
  [[nodiscard]] std::optional<Matrix> in_place(const Access& access, const Tile& tile) const {
    const std::optional<Matrix> found = access.in_place(worker_, tile);
    if (found && tile.columns < kShortestRowInPlace && found->stride != tile.columns) return std::nullopt;
    return found;
  }

  MapOperand produce(const Operation& operation) {
    Tile tile = piece_;
    if ((operation.varies & kAlongRows) == 0) tile.rows = 1;
    if ((operation.varies & kAlongColumns) == 0) tile.columns = 1;

    std::optional<Matrix> out;
    if (operation.kind == Kind::load && operation.varies != 0) out = in_place(*operation.access, tile);
    const bool streams = out && operation.access->streams();
    if (!out) {
      const Access* home = operation.stored_by >= 0 ? &*program_.operations_[operation.stored_by].access : nullptr;
      if (home) out = in_place(*home, tile);
      const bool out_streams = out && home->streams();
      if (!out) out.emplace(slots_ + operation.slot * slot_size_, tile.columns);
      compute(operation, tile, *out, out_streams);
    }
    if (operation.varies == 0) {
      repeat(lane_size(operation.dtype), out->data, 1, kMaxLanes, *out);
      return {out->data, 0, 0};
    }
    return {out->data, operation.varies == kAlongColumns ? 0 : out->stride, -1, streams};
  }

  void compute(const Operation& operation, const Tile& tile, const Matrix& out, bool out_streams = false) {
    const Scratch::Scope scope(worker_.scratch);
    switch (operation.kind) {
      case Kind::load: operation.access->load(worker_, tile, out, lookups(operation, operation.inputs.size())); break;
      case Kind::apply: apply(operation, tile, out); break;
      case Kind::sequence: run_sequence(operation, tile, out, out_streams); break;
      case Kind::spread: spread(operation, out); break;
      case Kind::index: evaluate(operation.functions.front(), tile, out); break;
      default: test(operation.functions, tile, out); break;
    }
  }

  void apply(const Operation& operation, const Tile& tile, Matrix out) const {
    std::array<MapOperand, 3> in;
    for (std::size_t i = 0; i < operation.inputs.size(); ++i) in[i] = values_[operation.inputs[i]];
    (*operation.op)(tile.rows, tile.columns, out, in[0], in[1], in[2]);
  }

  void run_sequence(const Operation& operation, Tile tile, Matrix out, bool out_streams) {
    auto* in = worker_.scratch.take<MapOperand>(std::ssize(operation.inputs));
    bool is_dense = out.stride == tile.columns;
    for (std::size_t i = 0; i < operation.inputs.size(); ++i) {
      in[i] = values_[operation.inputs[i]];
      if (program_.operations_[operation.inputs[i]].varies == kAlongRows) in[i].column_mask = 0;
      is_dense = is_dense && in[i].stride == (in[i].column_mask == 0 ? 0 : tile.columns);
    }
    if (is_dense) tile.columns *= std::exchange(tile.rows, 1);
    program_.routines_->map_sequence(
        {operation.steps, in, out.row<float>(0), out.stride, tile.rows, tile.columns, out_streams});
  }

  static void evaluate(const GridFunction& function, Tile tile, Matrix out) {
    if (tile.columns == 1 && out.stride == 1 && variation_of(function) == kAlongRows) {
      std::fill_n(out.row<Index>(0), tile.rows, function.constant);
      function.by_row.add_to(tile.row, tile.rows, out.row<Index>(0));
      return;
    }
    for (Index row = 0; row < tile.rows; ++row)
      function.evaluate(tile.row + row, tile.column, tile.columns, out.row<Index>(row));
  }

  void test(std::span<const GridFunction> guards, Tile tile, Matrix out) {
    const Matrix values(worker_.scratch.take<Index>(tile.rows * tile.columns), tile.columns);
    const float all_hold =
        std::ranges::any_of(guards, [&](const GridFunction& guard) { return guard.holds_throughout(tile) == false; })
            ? 0.0F
            : 1.0F;
    fill(sizeof(float), &all_hold, tile, out);
    for (const GridFunction& guard : guards) {
      if (all_hold == 0 || guard.holds_throughout(tile).has_value()) continue;
      evaluate(guard, tile, values);
      for (Index row = 0; row < tile.rows; ++row) {
        const Index* in = values.row<Index>(row);
        auto* holds = out.row<float>(row);
        for (Index column = 0; column < tile.columns; ++column) holds[column] = in[column] < 0 ? 0.0F : holds[column];
      }
    }
  }

  /// Fills each row with one of `values`.
  void repeat(Index size, const void* values, Index rows, Index columns, Matrix out) const {
    if (size == sizeof(float)) {
      program_.routines_->spread(static_cast<const float*>(values), rows, columns, out.row<float>(0), out.stride);
      return;
    }
    for (Index row = 0; row < rows; ++row) {
      const Index value = static_cast<const Index*>(values)[row];
      std::fill_n(out.row<Index>(row), columns, value);
    }
  }

  void fill(Index size, const void* value, Tile tile, Matrix out) const {
    if (out.stride == tile.columns) tile.columns *= std::exchange(tile.rows, 1);
    for (Index row = 0; row < tile.rows; ++row) repeat(size, value, 1, tile.columns, out.from(row, 0, size));
  }

  void spread(const Operation& operation, Matrix out) const {
    const Index size = lane_size(operation.dtype);
    const void* in = values_[operation.inputs[0]].data;
    const Directions varies = program_.operations_[operation.inputs[0]].varies;
    if (varies == 0 || (varies == kAlongRows &&
                        std::memcmp(in, static_cast<const std::byte*>(in) + size, (piece_.rows - 1) * size) == 0)) {
      fill(size, in, piece_, out);
    } else if (varies == kAlongRows && piece_.columns == 1 && out.stride == 1) {
      std::memcpy(out.data, in, piece_.rows * size);
    } else if (varies == kAlongRows) {
      repeat(size, in, piece_.rows, piece_.columns, out);
    } else {
      for (Index row = 0; row < piece_.rows; ++row) std::memcpy(out.from(row, 0, size).data, in, piece_.columns * size);
    }
  }

  std::span<const LookupValues> lookups(const Operation& operation, std::size_t count) {
    auto* found = worker_.scratch.take<LookupValues>(static_cast<Index>(count));
    for (std::size_t i = 0; i < count; ++i) {
      const MapOperand& value = values_[operation.inputs[i]];
      const bool by_column = (program_.operations_[operation.inputs[i]].varies & kAlongColumns) != 0;
      found[i] = {static_cast<const Index*>(value.data), value.stride, by_column ? 1 : 0};
    }
    return {found, count};
  }

  void check(const Operation& operation) const {
    const MapOperand& holds = values_[operation.inputs[0]];
    const Index rows = (operation.varies & kAlongRows) != 0 ? piece_.rows : 1;
    const Index columns = (operation.varies & kAlongColumns) != 0 ? piece_.columns : 1;
    for (Index row = 0; row < rows && worker_.faults != nullptr; ++row) {
      const float* first = static_cast<const float*>(holds.data) + (row * holds.stride);
      if (std::count(first, first + columns, 0.0F) > 0) return worker_.faults->report(operation.fault);
    }
  }

  void store(const Operation& operation) {
    const MapOperand& value = values_[operation.inputs.back()];
    const std::optional<Matrix> target = operation.access->in_place(worker_, piece_);
    if (target && target->data == value.data) return;
    const Scratch::Scope scope(worker_.scratch);
    const Tile tile = piece_;
    const Matrix in(const_cast<void*>(value.data), value.stride);
    if (target && !operation.op && target->stride == tile.columns && in.stride == tile.columns) {
      std::memcpy(target->data, in.data, tile.rows * tile.columns * lane_size(operation.dtype));
      return;
    }
    operation.access->store(worker_, tile, in, lookups(operation, operation.inputs.size() - 1),
                            operation.op ? &*operation.op : nullptr);
  }

  const TileProgram& program_;
  Worker& worker_;
  Index slot_size_;
  Index* slots_;
  MapOperand* values_;
  Tile piece_;
};

void TileProgram::execute(Worker& worker, Tile tile, std::span<const Matrix> results, const Matrix* out) const {
  if (tile.rows == 0 || tile.columns == 0) return;
  const Index least_rows = std::min(tile.rows, transposes_ ? kTransposedRows : shares_columns_ ? kSharingRows : 1);
  const Index columns = std::min(tile.columns, round_up(kPieceElements / least_rows, kMaxLanes));
  const Index rows =
      std::min(tile.rows, transposes_ ? std::max(kTransposedRows, kPieceElements / columns) : kPieceElements / columns);
  const Scratch::Scope scope(worker.scratch);
  Pass pass(*this, worker, rows * columns);
  for (Index row = 0; row < tile.rows; row += rows) {
    for (Index column = 0; column < tile.columns; column += columns) {
      const Tile piece = {tile.row + row, std::min(rows, tile.rows - row), tile.column + column,
                          std::min(columns, tile.columns - column)};
      pass.run(piece, row, column, results, out);
    }
  }
}

void TileProgram::run(Worker& worker, Tile tile, std::span<const Matrix> results) const {
  execute(worker, tile, results, nullptr);
}

std::optional<Matrix> TileProgram::destination(const Worker& worker, Tile tile) const {
  if (operations_.size() != 2 || operations_[0].kind != Kind::result) return std::nullopt;
  const Operation& store = operations_[1];
  const std::optional<Matrix> found = store.access && !store.op ? store.access->in_place(worker, tile) : std::nullopt;
  return found && found->stride == tile.columns ? found : std::nullopt;
}

Matrix TileProgram::view(Worker& worker, Tile tile) const {
  if (tile.rows == 0 || tile.columns == 0) return {worker.scratch.take<std::byte>(0), 0};
  const Operation& first = operations_.front();
  if (operations_.size() == 1 && first.access && !transposes_) return first.access->view(worker, tile);
  const Matrix out(worker.scratch.take<std::byte>(tile.rows * tile.columns * lane_size(dtype())), tile.columns);
  execute(worker, tile, {}, &out);
  return out;
}

}  // namespace tiercel::cpu
