#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tiercel/quantize.h"

namespace tiercel::quantizer {

/// Counts magnitudes from 0 to `largest`. Zeros are left out: every range holds them exactly.
class Histogram {
 public:
  static constexpr int kBins = 2048;

  explicit Histogram(float largest) : largest_(largest) {}

  /// Each row of `values` is first multiplied by `factors`, unless that is empty.
  void add(std::span<const float> values, std::span<const float> factors);
  /// The magnitude at which `steps` even steps from zero should end.
  [[nodiscard]] float limit(RangeMethod method, int steps, double percentile) const;

 private:
  /// These take and give a number of bins.
  [[nodiscard]] double squared_error(int kept, int steps) const;
  [[nodiscard]] double divergence(int kept, int steps) const;
  [[nodiscard]] int holding(double percent) const;

  float largest_;
  std::array<std::int64_t, kBins> counts_{};
};

}  // namespace tiercel::quantizer
