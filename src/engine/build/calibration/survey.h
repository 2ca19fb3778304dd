#pragma once

#include <vector>

#include "engine/build/model.h"
#include "tiercel/context.h"

namespace tiercel::detail {

/// A place where a back end rounds to 16 bits, and the pin that stops it.
struct Rounding {
  std::string node;
  bool is_of_operands = false;  ///< Or else of its results.
  double largest = 0;           ///< The greatest finite magnitude that was seen there.
};

struct Survey {
  std::vector<Rounding> roundings;  ///< In the order in which they happen.
  std::vector<Outputs> outputs;     ///< By sample.
};

/// Runs the graphs that `backend` plans on the CPU in float32.
Survey survey(const Portable& portable, const plan::Backend& backend, std::span<const Inputs> samples);

}  // namespace tiercel::detail
