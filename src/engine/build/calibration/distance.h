#pragma once

#include <cstdint>
#include <optional>

#include "core/array.h"
#include "tiercel/tensor.h"

namespace tiercel::detail {

/// The greatest finite float16.

/// The relative error that still counts as agreement: the user's, which is checked, or one that suits the precision.
double choose_tolerance(std::optional<double> given, Precision precision);

/// What one element or one channel may be off by. Rounding alone takes a few well past the whole tensor's error.
double outlier_tolerance(double tolerance);

/// How far some elements lie from the reference's.
struct Distance {
  /// For floats, the norm of the difference over the reference's norm. For other types, the share that differ.
  double relative = 0;
  /// For floats, the largest difference of one element, over the greater of its reference and the tensor's RMS.
  double worst_element = 0;
  std::int64_t worst_position = 0;
  /// For a float output, the largest relative error of a slice along its second or its last axis.
  double worst_channel = 0;
  int channel_axis = 0;
  std::int64_t channel = 0;
  std::int64_t elements = 0;
  std::int64_t unequal_integers = 0;
  /// The elements that differ by an infinity or a NaN. They do not count in the figures.
  std::int64_t not_finite = 0;
  double largest_difference = 0;
  double largest_reference = 0;  ///< In magnitude, among the finite.
  bool shapes_differ = false;

  /// A share of the integers may differ, as near ties make them.
  [[nodiscard]] bool is_within(double tolerance) const;
  /// No integer may.
  [[nodiscard]] bool agrees(double tolerance) const { return is_within(tolerance) && unequal_integers == 0; }
  /// Keeps the worse of each figure.
  void merge(const Distance& other);
};

/// Takes the arrays as flat. With `before`, only the elements whose bits have changed since then count.
Distance distance_between(const Array& found, const Array& expected, const Array* before = nullptr);
/// For two outputs on the host.
Distance distance_between(const Tensor& found, const Tensor& expected);

}  // namespace tiercel::detail
