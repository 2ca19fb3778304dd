#pragma once

#include <cstdint>
#include <string>

#include "ir/graph.h"
#include "tiercel/error.h"

namespace tiercel::ir {

/// Something that a kernel can find wrong while it runs.
struct Fault {
  enum class Kind : std::uint8_t { index, divisor, overflow };

  Kind kind = Kind::overflow;
  std::string node;             ///< The model's node. Empty for one that Tiercel added.
  bool is_of_operands = false;  ///< For an overflow: whether it is in what the node multiplies, or else in its result.

  /// What a node with `check_index` or `check_divisor` reports.
  static Fault of_check(const Node& check);

  [[nodiscard]] Error error() const;
  bool operator==(const Fault&) const = default;
};

}  // namespace tiercel::ir
