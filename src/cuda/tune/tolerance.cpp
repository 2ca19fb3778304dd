#include "cuda/tune/tolerance.h"

#include <algorithm>
#include <array>
#include <limits>

namespace tiercel::cuda {
namespace {

/// Whether a rounding error in the anchor's result stays as small through the program. One in front of a comparison, a
/// floor or a division does not.
bool is_smooth(const plan::ScalarProgram& program) {
  using enum ir::ScalarOp;
  constexpr std::array kSmooth{add, sub, mul, min, max, neg, abs, sigmoid, tanh, erf, gelu, softplus, select, cast};
  std::vector<bool> follows_anchor;
  for (plan::Instruction instruction : program.instructions) {
    bool follows = std::holds_alternative<plan::AnchorResult>(instruction.what);
    instruction.for_each_operand([&](int operand) { follows = follows || follows_anchor[operand]; });
    follows_anchor.push_back(follows);
    const auto* apply = std::get_if<plan::Apply>(&instruction.what);
    if (!follows || apply == nullptr) continue;
    const bool scales = apply->op == div && !follows_anchor[apply->operands[1]];
    if (!is_float(instruction.dtype) || !(scales || std::ranges::count(kSmooth, apply->op) > 0)) return false;
  }
  return true;
}

}  // namespace

Distance tolerance_for(const Problem& problem) {
  constexpr double kForBfloat16 = 2e-2;
  constexpr double kForTenBits = 3e-3;
  constexpr double kForFloat32 = 5e-5;
  constexpr double kWorstOverOverall = 16;
  if (!is_smooth(problem.kernel.epilogue) || (problem.next && !is_smooth(problem.next->epilogue))) {
    return {kForBfloat16, std::numeric_limits<double>::infinity()};
  }
  double overall = problem.target->precision == Precision::tf32 ? kForTenBits : kForFloat32;
  for (const Slot& slot : problem.slots) {
    // Hopper's sums of FP8 products keep far fewer bits than float32.
    const bool is_fp8 = slot.dtype == DType::float8_e4m3fn || slot.dtype == DType::float8_e5m2;
    if (slot.dtype == DType::float16) overall = std::max(overall, kForTenBits);
    if (slot.dtype == DType::bfloat16 || is_fp8) overall = std::max(overall, kForBfloat16);
  }
  return {overall, kWorstOverOverall * overall};
}

}  // namespace tiercel::cuda
