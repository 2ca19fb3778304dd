#include "engine/build/calibration/distance.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "engine/build/calibration/rig.h"

namespace tiercel::detail {

double choose_tolerance(std::optional<double> given, Precision precision) {
  if (given && !(*given >= 0 && std::isfinite(*given))) {
    fail(ErrorCode::invalid_argument, "the tolerance is a relative error such as 0.01, not {}", *given);
  }
  if (given) return *given;
  if (precision == Precision::fp32) return 1e-3;
  return precision == Precision::bf16 ? 1e-1 : 2e-2;
}

void Distance::merge(const Distance& other) {
  relative = std::max(relative, other.relative);
  elements += other.elements;
  not_finite += other.not_finite;
  largest_difference = std::max(largest_difference, other.largest_difference);
  largest_reference = std::max(largest_reference, other.largest_reference);
  shapes_differ |= other.shapes_differ;
}

Distance distance_between(const Array& found, const Array& expected, const Array* before) {
  expect(found.size() == expected.size(), "a reference of the tensor's size");
  const std::size_t item = item_size(found.dtype());
  const bool is_real = is_float(found.dtype());
  Distance distance;
  double error = 0;
  double norm = 0;
  for (std::int64_t i = 0; i < found.size(); ++i) {
    if (before != nullptr && std::memcmp(found.data() + (i * item), before->data() + (i * item), item) == 0) continue;
    ++distance.elements;
    const Scalar mine = found.get(i);
    const Scalar theirs = expected.get(i);
    const double reference = theirs.real();
    const double difference = std::abs(mine.real() - reference);
    if (std::isfinite(reference))
      distance.largest_reference = std::max(distance.largest_reference, std::abs(reference));
    if (!std::isfinite(difference)) {
      const bool is_same = mine.real() == reference || (std::isnan(mine.real()) && std::isnan(reference));
      distance.not_finite += is_same ? 0 : 1;
      continue;
    }
    distance.largest_difference = std::max(distance.largest_difference, difference);
    if (is_real) {
      error += difference * difference;
      norm += reference * reference;
    } else if (mine.integer() != theirs.integer()) {
      ++error;
    }
  }
  // Against a reference of zeros the error is an absolute one.
  const double scale = norm > 0 ? norm : static_cast<double>(distance.elements);
  if (error > 0) distance.relative = is_real ? std::sqrt(error / scale) : error / scale;
  return distance;
}

Distance distance_between(const Tensor& found, const Tensor& expected) {
  if (found.shape() != expected.shape()) return {.shapes_differ = true};
  return distance_between(to_array(found), to_array(expected));
}

}  // namespace tiercel::detail
