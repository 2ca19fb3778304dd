#pragma once

#include <vector>

#include "core/fail.h"
#include "engine/build/model.h"
#include "tiercel/context.h"

namespace tiercel::detail {

/// A place where a back end rounds to 16 bits, and the pin that stops it.
struct Rounding {
  std::string node;
  bool is_of_operands = false;  ///< Or else of its results.
  double largest = 0;           ///< The greatest finite magnitude that was seen there.

  [[nodiscard]] Pin pin(std::string reason) const { return {node, is_of_operands, !is_of_operands, std::move(reason)}; }
  /// Other inputs will go further than the samples did.
  [[nodiscard]] bool nears_overflow() const { return 2 * largest > kLargestFloat16; }
  [[nodiscard]] Pin pin_against_overflow() const {
    return pin(fmt::format("they reach {:.3g}, and float16 ends at 65504", largest));
  }
};

struct Survey {
  std::vector<Rounding> roundings;  ///< In the order in which they happen.
  std::vector<Outputs> outputs;     ///< By sample.
};

/// Runs the graphs that `backend` plans on the CPU in float32.
Survey survey(const Portable& portable, const plan::Backend& backend, std::span<const Inputs> samples);

}  // namespace tiercel::detail
