#include "quantize/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace tiercel::quantizer {

void Histogram::add(std::span<const float> values, std::span<const float> factors) {
  if (largest_ == 0) return;
  const double per_bin = double{kBins} / largest_;
  std::size_t channel = 0;
  for (const float value : values) {
    const float magnitude = std::abs(factors.empty() ? value : value * factors[channel]);
    if (++channel == factors.size()) channel = 0;
    // In this order, a NaN takes the last bin.
    counts_[static_cast<int>(std::min(kBins - 1.0, magnitude * per_bin))] += magnitude != 0 ? 1 : 0;
  }
}

double Histogram::squared_error(int kept, int steps) const {
  const double step = static_cast<double>(kept) / steps;
  double total = 0;
  for (int bin = 0; bin < kBins; ++bin) {
    const double beyond = bin + 0.5 - kept;
    total += static_cast<double>(counts_[bin]) * (beyond > 0 ? beyond * beyond : step * step / 12);
  }
  return total;
}

// Between the histogram with all beyond `kept` in its last bin, and the one whose bins are averaged within each step.
double Histogram::divergence(int kept, int steps) const {
  const auto inside = static_cast<double>(std::reduce(counts_.begin(), counts_.begin() + kept));
  const auto all = static_cast<double>(std::reduce(counts_.begin(), counts_.end()));
  if (inside == 0) return std::numeric_limits<double>::infinity();
  const auto saturated = [&](int bin) {
    return static_cast<double>(counts_[bin]) + (bin == kept - 1 ? all - inside : 0);
  };
  constexpr double kInPlaceOfNone = 1e-4;
  double total = 0;
  for (int step = 0; step < steps; ++step) {
    const int first = step * kept / steps;
    const int end = (step + 1) * kept / steps;
    int occupied = 0;
    for (int bin = first; bin < end; ++bin) occupied += saturated(bin) > 0 ? 1 : 0;
    const auto sum = static_cast<double>(std::reduce(counts_.begin() + first, counts_.begin() + end));
    for (int bin = first; bin < end; ++bin) {
      const double share = saturated(bin) / all;
      // Over all, and not over those inside, or a range that kept only one crowded bin would seem perfect.
      if (share > 0) total += share * std::log(share * all * occupied / std::max(sum, kInPlaceOfNone));
    }
  }
  return total;
}

int Histogram::holding(double percent) const {
  const double wanted = static_cast<double>(std::reduce(counts_.begin(), counts_.end())) * percent / 100;
  int bins = 0;
  for (std::int64_t held = 0; bins < kBins && static_cast<double>(held) < wanted; ++bins) held += counts_[bins];
  return bins;
}

float Histogram::limit(RangeMethod method, int steps, double percentile) const {
  constexpr int kStride = 4;
  int best = method == RangeMethod::percentile ? holding(percentile) : kBins;
  if (method == RangeMethod::mse || method == RangeMethod::entropy) {
    const bool by_error = method == RangeMethod::mse;
    double least = std::numeric_limits<double>::infinity();
    for (int kept = kBins; kept >= (by_error ? kStride : steps); kept -= kStride) {
      const double cost = by_error ? squared_error(kept, steps) : divergence(kept, steps);
      if (cost >= least) continue;
      least = cost;
      best = kept;
    }
  }
  return largest_ * (static_cast<float>(best) / kBins);
}

}  // namespace tiercel::quantizer
