#include "cpu/steps/product_epilogue.h"

#include <algorithm>
#include <cmath>

#include "cpu/expressions.h"

namespace tiercel::cpu {
namespace {

/// Dense rows let the epilogue treat a tile as one run. Only a multiple of 2 KiB crowds a strip into one cache set.
Index staging_stride(Index columns) { return columns % 512 == 0 ? columns + kMaxLanes : columns; }

}  // namespace

ProductEpilogue::ProductEpilogue(Grid grid, const Environment& environment)
    : routines_(&environment.routines), rows_(grid.rows), columns_(grid.columns) {
  std::vector<plan::Instruction>& instructions = grid.program.instructions;
  const auto is_result = [](const plan::Instruction& i) { return std::holds_alternative<plan::AnchorResult>(i.what); };
  int value = -1;
  if (std::ranges::count_if(instructions, is_result) == 1) {
    value = static_cast<int>(std::ranges::find_if(instructions, is_result) - instructions.begin());
    while (const std::optional<int> user = sole_user(grid.program, value)) {
      const auto& apply = std::get<plan::Apply>(instructions[*user].what);
      if (apply.operands.size() != 2) break;
      if (!absorb(apply, instructions[apply.operands[apply.operands[0] == value ? 1 : 0]], grid, environment)) break;
      value = *user;
      instructions[value].what = plan::AnchorResult{0};
    }
  }

  const std::vector<plan::Store>& stores = grid.program.stores;
  if (stores.size() == 1 && stores[0].value == value && !stores[0].combine && stores[0].address.lookups.empty()) {
    destination_.emplace(stores[0].address, grid, environment);
    if (destination_->has_float_rows()) return;
  }
  rest_.emplace(grid, environment);
}

bool ProductEpilogue::absorb(const plan::Apply& apply, const plan::Instruction& other, const Grid& grid,
                             const Environment& environment) {
  if (const auto* literal = std::get_if<plan::Literal>(&other.what)) {
    const auto bound = static_cast<float>(literal->value.real());
    if (apply.op == ir::ScalarOp::max && bound <= clamp_.upper) {
      clamp_.lower = std::max(clamp_.lower, bound);
    } else if (apply.op == ir::ScalarOp::min && !std::isnan(bound)) {
      clamp_.upper = std::min(clamp_.upper, bound);
    } else {
      return false;
    }
    return clamp_.clamps = true;
  }

  const auto* load = std::get_if<plan::Load>(&other.what);
  if (!load || apply.op != ir::ScalarOp::add || clamp_.clamps || !load->address.lookups.empty()) return false;
  Access access(load->address, grid, environment);
  if (!bias_ && (access.variation() & kAlongRows) == 0 && lane_type(access.dtype()) == DType::float32) {
    bias_ = std::move(access);
  } else if (!residual_ && access.has_float_rows()) {
    residual_ = std::move(access);
  } else {
    return false;
  }
  return true;
}

Landing ProductEpilogue::begin(Worker& worker, Tile tile, float* discarded) const {
  Landing landing = clamp_;
  if (bias_) landing.bias = bias_->view(worker, {0, 1, tile.column, tile.columns}).row<float>(0);
  if (residual_) {
    auto* zeros = worker.scratch.take<float>(tile.columns);
    std::fill_n(zeros, tile.columns, 0.0F);
    auto* residuals = worker.scratch.take<float*>(tile.rows);
    residual_->locate_rows(worker, tile, zeros, residuals);
    landing.residuals = residuals;
  }

  auto* rows = worker.scratch.take<float*>(tile.rows);
  if (rest_) {
    const Index stride = staging_stride(tile.columns);
    auto* staged = worker.scratch.take<float>(tile.rows * stride);
    routines_->point_at_rows(staged, stride, tile.rows, const_cast<const float**>(rows));
  } else {
    destination_->locate_rows(worker, tile, discarded, rows);
  }
  landing.rows = rows;
  return landing;
}

void ProductEpilogue::end(Worker& worker, Tile tile, const Landing& landing) const {
  if (rest_) rest_->run(worker, tile, Matrix(landing.rows[0], staging_stride(tile.columns)));
}

}  // namespace tiercel::cpu
