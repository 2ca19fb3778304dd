#pragma once

#include "cpu/steps/step.h"

namespace tiercel::cpu {

/// What decides how a convolution is vectorised, and so how its input must lie.
enum class ConvForm : std::uint8_t {
  wide,       ///< Along the output channels. Each tap is a run of contiguous input channels.
  depthwise,  ///< Along the channels, which are contiguous and filtered one by one.
  /// As `wide`, but a group has too few input channels for a run, as in a network's stem. The input has any strides,
  /// and is padded so that no window crosses a border.
  thin,
  /// Along the last spatial axis, since there are few channels at either end. The input is padded planes.
  planar,
};
ConvForm form_of(const ir::Conv& conv, const Shape& weights);

inline bool is_depthwise(const ir::Conv& conv, const Shape& weights) {
  return conv.groups > 1 && weights.front() == conv.groups && weights.back() == 1;
}

/// The weights with a row for each tap and input channel, and a column for each output channel.
Grid conv_weight_grid(const plan::Kernel& kernel);

Tactic planar_tactic();
Tactic depthwise_tactic(bool has_fixed_weights);
/// None unless the windows are 3x3 with no stride or dilation. The weights must be fixed.
std::vector<Tactic> winograd_tactics(const Request& request);

/// Cycles for multiply-adds at the peak rate, or for fetching the weights from main memory if that takes longer.
double product_cost(const Routines& routines, double products, double weights);

}  // namespace tiercel::cpu
