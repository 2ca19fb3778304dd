#pragma once

#include <cstdint>
#include <string>

#include "ir/graph.h"
#include "tiercel/error.h"

namespace tiercel::ir {

/// Something that a kernel can find wrong while it runs.
struct Fault {
  /// `overflow` is of float16, and `room` of a list's capacity. For `size`, `node` is the whole complaint.
  enum class Kind : std::uint8_t { index, divisor, size, room, overflow };

  Kind kind = Kind::overflow;
  std::string node;             ///< The model's node. Empty for one that Tiercel added.
  bool is_of_operands = false;  ///< For an overflow: whether it is in what the node multiplies, or else in its result.

  /// What a node with one of the checks reports.
  static Fault of_check(const Node& check);

  [[nodiscard]] Error error() const;
  bool operator==(const Fault&) const = default;
};

}  // namespace tiercel::ir
