#pragma once

#include "cpu/steps/step.h"

/// The steps for products whose operands are 8-bit integers, or whose weights are packed.
namespace tiercel::cpu {

/// For MatMul and Conv. Each operand's last axis is contiguous.
std::vector<Tactic> code_product_tactics(const Request& request);
Tactic code_depthwise_tactic(bool has_fixed_weights);
/// None unless the windows are 3x3 with no stride or dilation, and bytes are slow to multiply. The weights are fixed.
std::vector<Tactic> code_winograd_tactics(const Request& request);
std::vector<Tactic> packed_product_tactics(const Request& request);

/// Cycles for multiply-adds of bytes, or for fetching the weights from main memory if that takes longer.
inline double code_product_cost(const Routines& routines, double products, double weight_bytes) {
  constexpr double kBytesPerCycle = 4;
  return std::max(products / (3.5 * static_cast<double>(routines.lanes)), weight_bytes / kBytesPerCycle);
}

}  // namespace tiercel::cpu
