#include "engine/build/calibration/distance.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "engine/build/calibration/rig.h"

namespace tiercel::detail {

namespace {

bool is_unchanged(const Array& found, const Array* before, std::int64_t position) {
  const std::size_t item = item_size(found.dtype());
  return before != nullptr &&
         std::memcmp(found.data() + (position * item), before->data() + (position * item), item) == 0;
}

void find_worst_element(const Array& found, const Array& expected, const Array* before, double rms,
                        Distance& distance) {
  for (std::int64_t i = 0; i < found.size(); ++i) {
    if (is_unchanged(found, before, i)) continue;
    const double reference = expected.get(i).real();
    const double error = std::abs(found.get(i).real() - reference) / std::max(std::abs(reference), rms);
    if (!std::isfinite(error) || error <= distance.worst_element) continue;
    distance.worst_element = error;
    distance.worst_position = i;
  }
}

/// One norm over a detector's output sees the boxes, in hundreds of pixels, and nothing of the scores beside them.
void find_worst_channel(const Array& found, const Array& expected, int axis, Distance& distance) {
  // A channel of fewer elements, or one that is mostly zeros or far smaller than this, may be all rounding.
  constexpr std::int64_t kFewestElements = 4;
  constexpr double kSmallestShare = 3e-5;
  struct Sums {
    double error = 0, norm = 0;
    std::int64_t non_zero = 0;
  };
  const std::int64_t count = found.dims()[axis];
  const std::int64_t each = found.size() / count;
  if (each < kFewestElements) return;
  const std::int64_t stride = element_count(std::span(found.dims()).subspan(axis + 1));
  std::vector<Sums> channels(count);
  double whole = 0;
  for (std::int64_t i = 0; i < found.size(); ++i) {
    const double reference = expected.get(i).real();
    const double difference = found.get(i).real() - reference;
    if (!std::isfinite(difference)) continue;
    Sums& sums = channels[i / stride % count];
    sums.error += difference * difference;
    sums.norm += reference * reference;
    sums.non_zero += reference != 0 ? 1 : 0;
    whole += reference * reference;
  }
  const double least_norm = kSmallestShare * kSmallestShare * whole / static_cast<double>(count);
  for (std::int64_t channel = 0; channel < count; ++channel) {
    const Sums& sums = channels[channel];
    if (sums.non_zero < kFewestElements || 2 * sums.non_zero < each) continue;
    const double error = std::sqrt(sums.error / std::max(sums.norm, least_norm));
    if (error <= distance.worst_channel) continue;
    distance.worst_channel = error;
    distance.channel_axis = axis;
    distance.channel = channel;
  }
}

}  // namespace

double outlier_tolerance(double tolerance) { return std::max(tolerance, std::min(10 * tolerance, 0.5)); }

bool Distance::is_within(double tolerance) const {
  return !shapes_differ && not_finite == 0 && relative <= tolerance &&
         std::max(worst_element, worst_channel) <= outlier_tolerance(tolerance);
}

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
  worst_element = std::max(worst_element, other.worst_element);
  elements += other.elements;
  unequal_integers += other.unequal_integers;
  not_finite += other.not_finite;
  largest_difference = std::max(largest_difference, other.largest_difference);
  largest_reference = std::max(largest_reference, other.largest_reference);
  shapes_differ |= other.shapes_differ;
}

Distance distance_between(const Array& found, const Array& expected, const Array* before) {
  expect(found.size() == expected.size(), "a reference of the tensor's size");
  const bool is_real = is_float(found.dtype());
  Distance distance;
  double error = 0;
  double norm = 0;
  for (std::int64_t i = 0; i < found.size(); ++i) {
    if (is_unchanged(found, before, i)) continue;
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
    } else if (difference > 0 || mine.integer() != theirs.integer()) {
      ++distance.unequal_integers;
      ++error;
    }
  }
  // Against a reference of zeros the error is an absolute one.
  const double scale = norm > 0 ? norm : static_cast<double>(distance.elements);
  if (error == 0) return distance;
  distance.relative = is_real ? std::sqrt(error / scale) : error / scale;
  if (is_real)
    find_worst_element(found, expected, before, std::sqrt(scale / static_cast<double>(distance.elements)), distance);
  return distance;
}

Distance distance_between(const Tensor& found, const Tensor& expected) {
  if (found.shape() != expected.shape()) return {.shapes_differ = true};
  const Array mine = to_array(found);
  const Array theirs = to_array(expected);
  Distance distance = distance_between(mine, theirs);
  const int rank = static_cast<int>(found.shape().size());
  if (distance.worst_element > 0 && rank >= 2) find_worst_channel(mine, theirs, 1, distance);
  if (distance.worst_element > 0 && rank >= 3) find_worst_channel(mine, theirs, rank - 1, distance);
  return distance;
}

}  // namespace tiercel::detail
