#include "cpu/codes/code_epilogue.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "cpu/expressions.h"

namespace tiercel::cpu {

/// Follows the anchor's result from one sole user to the next.
class CodeEpilogue::Matcher {
 public:
  Matcher(CodeEpilogue& epilogue, Grid& grid, const Environment& environment)
      : epilogue_(epilogue), grid_(grid), environment_(environment), instructions_(grid.program.instructions) {}

  void run() {
    const auto is_result = [](const plan::Instruction& i) {
      return std::holds_alternative<plan::AnchorResult>(i.what);
    };
    if (std::ranges::count_if(instructions_, is_result) != 1) return;
    value_ = static_cast<int>(std::ranges::find_if(instructions_, is_result) - instructions_.begin());
    take_subtraction();
    if (const auto cast = next(ScalarOp::cast); cast && instructions_[cast->user].dtype == DType::float32) {
      value_ = cast->user;
      take_float_arithmetic();
    }
    const auto rounding = epilogue_.gives_floats_ && has_finite_factors_ ? next(ScalarOp::round_cast) : std::nullopt;
    if (rounding && is_integer(instructions_[rounding->user].dtype) && take_store(rounding->user)) {
      narrow(epilogue_.fixed_.bounds, instructions_[rounding->user].dtype);
    } else if (!take_store(value_)) {
      instructions_[value_].what = plan::AnchorResult{0};
    }
  }

 private:
  using ScalarOp = ir::ScalarOp;

  struct Use {
    int user;
    int other;
  };

  [[nodiscard]] std::optional<Use> next(ScalarOp op, int value) const {
    const std::optional<int> user = sole_user(grid_.program, value);
    const auto* apply = user ? &std::get<plan::Apply>(instructions_[*user].what) : nullptr;
    if (!apply || apply->op != op || (op == ScalarOp::sub && apply->operands[0] != value)) return std::nullopt;
    return Use{*user, apply->operands.front() == value ? apply->operands.back() : apply->operands.front()};
  }
  [[nodiscard]] std::optional<Use> next(ScalarOp op) const { return next(op, value_); }

  [[nodiscard]] std::optional<float> number_at(int position) const {
    const auto* literal = std::get_if<plan::Literal>(&instructions_[position].what);
    return literal && std::isfinite(literal->value.real()) ? std::optional<float>(literal->value.real()) : std::nullopt;
  }

  [[nodiscard]] std::optional<Access> load_at(int position) const {
    const auto* load = std::get_if<plan::Load>(&instructions_[position].what);
    if (!load || !load->address.lookups.empty()) return std::nullopt;
    return Access(load->address, grid_, environment_);
  }

  [[nodiscard]] const plan::Apply* apply_at(int position, ScalarOp op) const {
    const auto* apply = std::get_if<plan::Apply>(&instructions_[position].what);
    return apply && apply->op == op ? apply : nullptr;
  }

  [[nodiscard]] bool is_finite_constant(int position) const {
    const Array& data = environment_.buffers[std::get<plan::Load>(instructions_[position].what).address.buffer].data;
    return data.size() > 0 && data.dtype() == DType::float32 &&
           std::ranges::all_of(std::span(data.data<float>(), data.size()), [](float x) { return std::isfinite(x); });
  }

  void take_subtraction() {
    const std::optional<Use> use = next(ScalarOp::sub);
    std::optional<Access> access = use ? load_at(use->other) : std::nullopt;
    if (!use || !access || (access->variation() & kAlongRows) != 0) return;
    epilogue_.subtracted_ = std::move(access);
    value_ = use->user;
  }

  void take_float_arithmetic() {
    epilogue_.gives_floats_ = true;
    take_factor(ScalarOp::mul, epilogue_.scale_);
    take_factor(ScalarOp::add, epilogue_.offset_);
    take_clamps();
    take_round_trip();
    if (!has_clamped_) take_residual();
    take_clamps();
  }

  void take_factor(ScalarOp op, Factor& factor) {
    const std::optional<Use> use = next(op);
    if (!use) return;
    std::optional<Access> access = load_at(use->other);
    if (const std::optional<float> number = number_at(use->other)) {
      factor.number = *number;
    } else if (access &&
               ((access->variation() & kAlongRows) == 0 || (op == ScalarOp::add && access->has_float_rows()))) {
      factor.access = std::move(access);
      has_finite_factors_ &= is_finite_constant(use->other);
    } else {
      return;
    }
    value_ = use->user;
  }

  bool take_number(ScalarOp op, float& target) {
    const std::optional<Use> use = next(op);
    const std::optional<float> number = use ? number_at(use->other) : std::nullopt;
    if (!use || !number) return false;
    target = *number;
    value_ = use->user;
    return true;
  }

  void take_clamps() {
    if (has_clamped_) return;
    has_clamped_ = take_number(ScalarOp::max, epilogue_.fixed_.bounds.lower);
    has_clamped_ |= take_number(ScalarOp::min, epilogue_.fixed_.bounds.upper);
  }

  static void narrow(Bounds& bounds, DType code) {
    const auto least = static_cast<float>(lowest(code).real());
    const auto greatest = static_cast<float>(highest(code).real());
    bounds = {std::clamp(bounds.lower, least, greatest), std::clamp(bounds.upper, least, greatest)};
  }

  void take_round_trip() {
    const std::optional<Use> rounding = next(ScalarOp::round_cast);
    const std::optional<Use> back = rounding ? next(ScalarOp::cast, rounding->user) : std::nullopt;
    if (!has_finite_factors_ || !rounding || !back || instructions_[back->user].dtype != DType::float32 ||
        !is_integer(instructions_[rounding->user].dtype)) {
      return;
    }
    Rescaling& fixed = epilogue_.fixed_;
    fixed.rounds = true;
    fixed.code_bounds = std::exchange(fixed.bounds, {});
    narrow(fixed.code_bounds, instructions_[rounding->user].dtype);
    has_clamped_ = false;
    value_ = back->user;
    take_number(ScalarOp::mul, fixed.code_scale);
    take_number(ScalarOp::add, fixed.code_offset);
  }

  void take_residual() {
    const std::optional<Use> sum = next(ScalarOp::add);
    if (!sum) return;
    int source = sum->other;
    const plan::Apply* scaled = apply_at(source, ScalarOp::mul);
    const std::optional<float> scale = scaled ? number_at(scaled->operands[1]) : std::nullopt;
    if (scale) source = scaled->operands[0];
    if (const plan::Apply* cast = apply_at(source, ScalarOp::cast)) source = cast->operands[0];
    std::optional<Access> access = load_at(source);
    if (!access || !access->has_rows() || (access->dtype() != DType::float32 && !is_8_bit_integer(access->dtype())))
      return;
    epilogue_.fixed_.residual_type = access->dtype();
    epilogue_.fixed_.residual_scale = scale.value_or(1);
    epilogue_.residual_ = std::move(access);
    value_ = sum->user;
  }

  bool take_store(int value) {
    const std::vector<plan::Store>& stores = grid_.program.stores;
    if (stores.size() != 1 || stores[0].value != value || stores[0].combine || !stores[0].address.lookups.empty()) {
      return false;
    }
    Access access(stores[0].address, grid_, environment_);
    if (!access.has_rows() || access.dtype() != instructions_[value].dtype) return false;
    epilogue_.fixed_.out_type = access.dtype();
    epilogue_.destination_ = std::move(access);
    return true;
  }

  CodeEpilogue& epilogue_;
  Grid& grid_;
  const Environment& environment_;
  std::vector<plan::Instruction>& instructions_;
  int value_ = -1;
  bool has_clamped_ = false;
  bool has_finite_factors_ = true;
};

CodeEpilogue::CodeEpilogue(const plan::ScalarProgram& program, const Environment& environment)
    : routines_(environment.routines.codes) {
  Grid grid = make_grid(program);
  rows_ = grid.rows;
  columns_ = grid.columns;
  Matcher(*this, grid, environment).run();
  if (!destination_) rest_.emplace(grid, environment);
}

const float* CodeEpilogue::Factor::by_column(Worker& worker, const Tile& tile) const {
  if (access) return access->view(worker, {0, 1, tile.column, tile.columns}).row<float>(0);
  auto* copies = worker.scratch.take<float>(tile.columns);
  std::fill_n(copies, tile.columns, number);
  return copies;
}

void CodeEpilogue::run(Worker& worker, const Tile& tile, Matrix sums, const std::int32_t* corrections) const {
  const Scratch::Scope scope(worker.scratch);
  const Index padded = round_up(tile.columns, kMaxLanes);
  auto* added = worker.scratch.take<std::int32_t>(padded);
  auto* zeros = worker.scratch.take<float>(padded);
  std::fill_n(added, padded, 0);
  std::fill_n(zeros, padded, 0.0F);
  if (corrections) std::copy_n(corrections, tile.columns, added);
  if (subtracted_) {
    const Index* values = subtracted_->view(worker, {0, 1, tile.column, tile.columns}).row<Index>(0);
    for (Index column = 0; column < tile.columns; ++column) added[column] -= static_cast<std::int32_t>(values[column]);
  }
  if (!gives_floats_ && !destination_) return run_on_integers(worker, tile, sums, added);

  Rescaling rescaling = fixed_;
  rescaling.sums = sums.row<std::int32_t>(0);
  rescaling.corrections = added;
  rescaling.stride = sums.stride;
  rescaling.rows = tile.rows;
  rescaling.columns = tile.columns;
  rescaling.scales = scale_.by_column(worker, tile);
  auto* offsets = worker.scratch.take<float*>(tile.rows);
  if (offset_.access && (offset_.access->variation() & kAlongRows) != 0) {
    offset_.access->locate_rows(worker, tile, zeros, offsets);
  } else {
    std::fill_n(offsets, tile.rows, const_cast<float*>(offset_.by_column(worker, tile)));
  }
  rescaling.offsets = offsets;
  if (residual_) rescaling.residuals = residual_->locate_bytes(worker, tile, reinterpret_cast<std::byte*>(zeros));
  if (destination_) {
    rescaling.out = destination_->locate_bytes(worker, tile, worker.scratch.take<std::byte>(padded * 4));
    return routines_->rescale(rescaling);
  }
  const Matrix staged(worker.scratch.take<float>(tile.rows * tile.columns), tile.columns);
  auto* rows = worker.scratch.take<std::byte*>(tile.rows);
  for (Index row = 0; row < tile.rows; ++row) rows[row] = staged.from(row, 0, sizeof(float)).data;
  rescaling.out = rows;
  routines_->rescale(rescaling);
  if (rest_) rest_->run(worker, tile, staged);
}

void CodeEpilogue::run_on_integers(Worker& worker, const Tile& tile, Matrix sums,
                                   const std::int32_t* corrections) const {
  const Matrix lanes(worker.scratch.take<Index>(tile.rows * tile.columns), tile.columns);
  for (Index row = 0; row < tile.rows; ++row) {
    std::transform(corrections, corrections + tile.columns, sums.row<std::int32_t>(row), lanes.row<Index>(row),
                   std::plus{});
  }
  if (rest_) rest_->run(worker, tile, lanes);
}

}  // namespace tiercel::cpu
