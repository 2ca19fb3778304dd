#include "cpu/steps/conv.h"

#include <algorithm>

#include "cpu/steps/product.h"
#include "cpu/steps/sliding.h"

namespace tiercel::cpu {
namespace {

Weights conv_weights(const plan::Kernel& kernel, const Environment& environment, const float* packed) {
  return {conv_weight_grid(kernel), 1, kernel.anchored_by<ir::Conv>()->groups, environment, packed};
}

/// A product whose rows are read from the input where they lie: no patches are copied out.
class ConvStep final : public ProductStep {
 public:
  ConvStep(const plan::Kernel& kernel, Sliding sliding, bool thin, const Environment& environment, const float* packed)
      : ProductStep(kernel, conv_weights(kernel, environment, packed), thin ? 1 : sliding.taps(), environment),
        sliding_(std::move(sliding)),
        thin_(thin) {
    const StridedOperand input(kernel.operands[0]);
    const Index channels = kernel.operands[1].space.back().constant();
    buffer_ = input.buffer;
    group_stride_ = channels * input.strides.back();
    if (thin) gather_ = sliding_.patch_offsets(channels, input.strides.back());
  }

 private:
  void locate(Worker& worker, Index first, Index count, Index group, const float** pointers) const override {
    const float* input = reinterpret_cast<const float*>(worker.buffers[buffer_]) + group * group_stride_;
    const Index step = sliding_.pixel_step();
    sliding_.for_each_run(worker.scratch, first, count, [&](Index done, Index pixels, std::span<const Tap> taps) {
      if (thin_) {
        taps = taps.first(1);
      } else if (std::ssize(taps) < sliding_.taps()) {
        for (Index tap = 0; tap < sliding_.taps(); ++tap) std::fill_n(pointers + tap * count + done, pixels, zeros());
      }
      for (const Tap& tap : taps) {
        routines().point_at_rows(input + tap.offset, step, pixels, pointers + tap.number * count + done);
      }
    });
  }

  Sliding sliding_;
  bool thin_;
  int buffer_;
  Index group_stride_;
};

}  // namespace

ConvForm form_of(const ir::Conv& conv, const Shape& weights) {
  constexpr Index kFewInputs = 7;
  constexpr Index kFewOutputs = 3;
  const auto at_most = [](const Expr& count, Index most) { return count.is_constant() && count.constant() <= most; };
  const bool has_few_outputs =
      at_most(weights.front(), is_depthwise(conv, weights) ? kFewOutputs : kFewOutputs * conv.groups);
  if (!at_most(weights.back(), kFewInputs)) return ConvForm::wide;
  if (has_few_outputs && !conv.windows.empty() && conv.windows.back().stride == 1) return ConvForm::planar;
  return is_depthwise(conv, weights) ? ConvForm::depthwise : ConvForm::thin;
}

Grid conv_weight_grid(const plan::Kernel& kernel) {
  return make_grid(kernel.operands[1], axes_between(1, rank_of(kernel.operands[1])), {0});
}

double product_cost(const Routines& routines, double products, double weights) {
  constexpr double kFloatsPerCycle = 0.75;
  return std::max(products / static_cast<double>(2 * routines.lanes), weights / kFloatsPerCycle);
}

std::vector<Tactic> conv_tactics(const Request& request) {
  const ir::Conv& conv = *request.general.anchored_by<ir::Conv>();
  const plan::ScalarProgram& weights = request.general.operands[1];
  if (lane_type(dtype_of(weights)) != DType::float32) return {plain_conv_tactic()};
  const bool fixed = has_fixed_weights(request, axes_between(0, rank_of(weights)));
  const ConvForm form = form_of(conv, weights.space);
  if (form == ConvForm::depthwise) return {depthwise_tactic(fixed)};
  if (form == ConvForm::planar) return {planar_tactic()};

  const bool thin = form == ConvForm::thin;
  const plan::ScalarProgram& result = request.typical.epilogue;
  const auto pixels = static_cast<double>(extent_of(result, axes_between(0, rank_of(result) - 1)));
  const auto weight_count = static_cast<double>(product(request.typical.operands[1].space).constant());
  std::vector<Tactic> tactics = {{thin ? "gathered gemm" : "implicit gemm",
                                  product_cost(request.environment.routines, pixels * weight_count, weight_count),
                                  [=](const plan::Kernel& kernel, const Environment& environment, const float* packed) {
                                    return std::make_unique<ConvStep>(kernel, Sliding::of_conv(kernel), thin,
                                                                      environment, packed);
                                  }}};
  if (!fixed) return tactics;

  tactics[0].pack = [](const plan::Kernel& kernel, const Environment& environment, Team& team, Scratch& memory) {
    return conv_weights(kernel, environment, nullptr).pack(team, memory);
  };
  if (!thin) std::ranges::move(winograd_tactics(request), std::back_inserter(tactics));
  return tactics;
}

}  // namespace tiercel::cpu
