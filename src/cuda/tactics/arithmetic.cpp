#include "cuda/tactics/arithmetic.h"

#include "cuda/tactics/programs.h"
#include "cuda/tactics/tactics.h"
#include "device/cuda/toolkit.h"
#include "plan/precision/precision.h"

namespace tiercel::cuda {

Arithmetic Arithmetic::of(const Problem& problem) {
  const plan::Kernel& kernel = problem.kernel;
  const auto stored = [&](int operand) { return problem.slots[kernel.operands[operand].as_load()->buffer].dtype; };
  const DType element = stored(kernel.anchored_by<ir::PackedMatMul>() != nullptr ? 0 : 1);
  if (is_code(element)) return {element, false, stored(0)};
  const bool stays_precise =
      kernel.anchor && plan::is_thin_layer(*kernel.anchor, kernel.operands[0].space, kernel.epilogue.space);
  return {element, element == DType::float32 && (problem.target->precision != Precision::tf32 || stays_precise)};
}

bool Arithmetic::suits_wgmma(const GpuTarget& target) const {
  if (!target.has_wgmma()) return false;
  // It cuts sums of FP8 products short by up to 1%, which an engine in fp32 or tf32 has not asked for.
  if (is_8_bit_float(element)) return target.precision != Precision::fp32 && target.precision != Precision::tf32;
  constexpr int kFirstWithMixedSigns = 12040;
  return left_element == element || nvrtc_version() >= kFirstWithMixedSigns;
}

plan::ScalarProgram low_part(plan::ScalarProgram operand) {
  using enum ir::ScalarOp;
  constexpr std::int64_t kHighBits = 0xFFFFE000;
  constexpr std::int64_t kHalfAStep = 0x1000;
  const auto append = [&](auto what, DType dtype) {
    operand.instructions.push_back({std::move(what), dtype});
    return static_cast<int>(operand.instructions.size()) - 1;
  };
  const auto on_bits = [&](ir::ScalarOp op, int value, std::int64_t bits) {
    const int left = append(plan::Apply{bitcast, {value}}, DType::uint32);
    const int right = append(plan::Literal{bits}, DType::uint32);
    return append(plan::Apply{bitcast, {append(plan::Apply{op, {left, right}}, DType::uint32)}}, DType::float32);
  };
  const int whole = static_cast<int>(operand.instructions.size()) - 1;
  // The low part is cut short in its turn. Half a step more makes that a rounding, which has no bias.
  on_bits(add, append(plan::Apply{sub, {whole, on_bits(bit_and, whole, kHighBits)}}, DType::float32), kHalfAStep);
  return operand;
}

plan::ScalarProgram widened(plan::ScalarProgram operand) {
  const DType dtype = operand.instructions.back().dtype;
  const int value = static_cast<int>(operand.instructions.size()) - 1;
  if (is_code(dtype))
    operand.instructions.push_back({plan::Apply{ir::ScalarOp::cast, {value}}, Arithmetic{dtype}.sum()});
  return operand;
}

plan::ScalarProgram staged(const Problem& problem, Tactic& tactic, plan::ScalarProgram operand) {
  const DType dtype = operand.instructions.back().dtype;
  const plan::Address address = dense_address(tactic.add_workspace(dtype, product(operand.space)), operand.space);
  operand.stores.push_back({address, static_cast<int>(operand.instructions.size()) - 1, std::nullopt});
  launch_pointwise(problem, tactic, operand);
  return load_of(address, operand.space, dtype);
}

}  // namespace tiercel::cuda
