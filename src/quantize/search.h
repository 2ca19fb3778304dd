#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace tiercel::quantizer {

/// The outputs' error with these layers quantised.
using Trial = std::function<double(const std::vector<bool>& chosen)>;

struct Selection {
  std::vector<bool> chosen;
  double error = 0;
};

/// About as many as a search makes at most.
constexpr std::size_t kMostTrials = 80;

/// Leaves out as few of the candidates as it can, so that the error is within the tolerance. Where none would do, the
/// selection is empty and has the float model's own error.
Selection most_within(double tolerance, const std::vector<bool>& candidates, const Trial& trial);

}  // namespace tiercel::quantizer
