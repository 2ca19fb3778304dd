#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "tiercel/types.h"

namespace tiercel {

/// One of ONNX's 8-bit floats, or its types of fewer bits. Each element takes a byte.
constexpr bool is_narrow(DType dtype) { return dtype > DType::bfloat16; }

/// The values of a narrow type, on the host.
class NarrowType {
 public:
  explicit NarrowType(DType dtype);
  static bool is_float(DType dtype);

  [[nodiscard]] double decode(std::uint8_t code) const { return values_[code]; }
  /// A float rounds to nearest, ties to even. Nothing where it would overflow, or where an integer would change.
  [[nodiscard]] std::optional<std::uint8_t> encode(double value) const;

 private:
  bool is_float_;
  std::array<double, 256> values_{};
  std::vector<std::uint8_t> ascending_;  ///< The codes of the finite values.
};

}  // namespace tiercel
