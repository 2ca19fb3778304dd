#pragma once

#include <algorithm>

#include "cpu/steps/step.h"

namespace tiercel::cpu {

/// The axes that an anchor works along, and the others.
struct AxisRoles {
  Axes combined;
  Axes kept;

  explicit AxisRoles(const plan::Kernel& kernel) {
    const int rank = rank_of(kernel.operands[0]);
    combined = std::visit(
        [&](const auto& op) -> Axes {
          if constexpr (requires { op.axes; }) return op.axes;
          if constexpr (requires { op.axis; }) return {op.axis};
          return {rank - 1};
        },
        *kernel.anchor);
    kept = axes_between(0, rank);
    std::erase_if(kept, [&](int axis) { return std::ranges::find(combined, axis) != combined.end(); });
  }
};

/// Adds the tactics that never hold a whole row, where rows are long or interleaved. They cost less than 1.
void add_tactics_in_pieces(const Request& request, std::vector<Tactic>& tactics);

}  // namespace tiercel::cpu
