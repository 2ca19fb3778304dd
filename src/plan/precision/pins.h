#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "ir/graph.h"

namespace tiercel::plan {

/// The names of the model's nodes that keep float32 when the others go to 16 bits.
struct Pins {
  std::set<std::string> operands;  ///< These read, and multiply, float32.
  std::set<std::string> results;   ///< These store float32.

  [[nodiscard]] bool holds_operands(const ir::Node& node) const { return names(operands, node); }
  [[nodiscard]] bool holds_results(const ir::Node& node) const { return names(results, node); }

 private:
  static bool names(const std::set<std::string>& pinned, const ir::Node& node) {
    return std::ranges::any_of(node.origins, [&](const auto& origin) { return pinned.contains(*origin); });
  }
};

}  // namespace tiercel::plan
