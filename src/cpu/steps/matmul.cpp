#include "cpu/expressions.h"
#include "cpu/steps/product.h"

namespace tiercel::cpu {
namespace {

/// Batch axes after the last that the second operand depends on count as rows, which share its matrix.
int count_distinct_batch_axes(const plan::ScalarProgram& operand) {
  int axes = rank_of(operand) - 2;
  while (axes > 0 && !uses_axis(*operand.as_load(), axes - 1)) --axes;
  return axes;
}

Weights weights_of(const plan::Kernel& kernel, int batch_axes, const Environment& environment, const float* packed) {
  const plan::ScalarProgram& operand = kernel.operands[1];
  const Axes batch = axes_between(0, batch_axes);
  const int rank = rank_of(operand);
  return {make_grid(operand, batch + Axes{rank - 1}, {rank - 2}), extent_of(operand, batch), 1, environment, packed};
}

class MatMulStep final : public ProductStep {
 public:
  MatMulStep(const plan::Kernel& kernel, Weights weights, const Environment& environment)
      : ProductStep(kernel, std::move(weights), 1, environment), left_(make_grid(kernel.operands[0]), environment) {
    has_blank_rows_ = left_.has_row_guards();
  }

 private:
  void locate(Worker& worker, Index first, Index count, Index /*group*/, const float** pointers) const override {
    const Tile tile = {first, count, 0, tap_depth()};
    if (left_.has_float_rows()) {
      left_.locate_rows(worker, tile, zeros(), const_cast<float**>(pointers));
      return;
    }
    const Matrix copy(worker.scratch.take<float>(count * tile.columns), tile.columns);
    left_.load(worker, tile, copy);
    for (Index row = 0; row < count; ++row) pointers[row] = copy.row<float>(row);
  }

  Access left_;
};

}  // namespace

std::unique_ptr<Step> make_matmul_step(const plan::Kernel& kernel, Weights weights, const Environment& environment) {
  return std::make_unique<MatMulStep>(kernel, std::move(weights), environment);
}

std::vector<Tactic> matmul_tactics(const Request& request) {
  const plan::ScalarProgram& right = request.general.operands[1];
  if (lane_type(dtype_of(right)) != DType::float32) return {plain_matmul_tactic()};

  const int batch_axes = count_distinct_batch_axes(right);
  Tactic tactic = {"gemm", 0, [=](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
                     return make_matmul_step(kernel, weights_of(kernel, batch_axes, environment, packed), environment);
                   }};
  if (has_fixed_weights(request, axes_between(0, batch_axes) + axes_between(rank_of(right) - 2, rank_of(right)))) {
    tactic.name = "packed gemm";
    tactic.pack = [=](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
      return weights_of(kernel, batch_axes, environment, nullptr).pack(team, memory);
    };
  }
  return {tactic};
}

}  // namespace tiercel::cpu
