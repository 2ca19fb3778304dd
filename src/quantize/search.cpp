// Layers' errors are nearly independent, so their squares add up. The worst layer thus lies in the group that does the
// most harm alone, and halving that group again and again finds it without a trial for every layer.

#include "quantize/search.h"

#include <algorithm>
#include <span>

namespace tiercel::quantizer {
namespace {

struct Group {
  std::span<const std::size_t> layers;
  double squared_error;
};

/// The most harmful first. It is exact as far as seems to matter, or as the trials last.
std::vector<std::size_t> ranked(const Group& all, std::size_t count, double tolerance, const Trial& trial) {
  constexpr std::size_t kMostForRanking = 64;
  std::vector<Group> groups{all};
  std::vector<std::size_t> order;
  for (std::size_t trials = 0; !groups.empty() && trials < kMostForRanking;) {
    double rest = 0;
    for (const Group& group : groups) rest += group.squared_error;
    // With room to spare, since the sum is only an estimate.
    if (!order.empty() && rest <= tolerance * tolerance / 2) break;
    const auto worst = std::ranges::max_element(groups, {}, &Group::squared_error);
    const std::span<const std::size_t> layers = worst->layers;
    groups.erase(worst);
    if (layers.size() == 1) {
      order.push_back(layers[0]);
      continue;
    }
    for (const auto half : {layers.first(layers.size() / 2), layers.subspan(layers.size() / 2)}) {
      std::vector<bool> chosen(count);
      for (const std::size_t layer : half) chosen[layer] = true;
      const double error = trial(chosen);
      groups.push_back({half, error * error});
      ++trials;
    }
  }
  std::ranges::stable_sort(groups, std::greater(), [](const Group& group) {
    return group.squared_error / static_cast<double>(group.layers.size());
  });
  for (const Group& group : groups) order.insert(order.end(), group.layers.begin(), group.layers.end());
  return order;
}

}  // namespace

Selection most_within(double tolerance, const std::vector<bool>& candidates, const Trial& trial) {
  const double error_of_all = trial(candidates);
  std::vector<std::size_t> layers;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    if (candidates[i]) layers.push_back(i);
  }
  if (error_of_all <= tolerance || layers.empty()) return {candidates, error_of_all};
  Selection best{std::vector<bool>(candidates.size())};
  best.error = trial(best.chosen);
  if (best.error > tolerance) return best;

  const std::vector<std::size_t> order =
      ranked({layers, error_of_all * error_of_all}, candidates.size(), tolerance, trial);
  for (std::size_t too_few = 0, enough = order.size(); too_few + 1 < enough;) {
    const std::size_t left_out = (too_few + enough) / 2;
    Selection tried{candidates};
    for (const std::size_t layer : std::span(order).first(left_out)) tried.chosen[layer] = false;
    tried.error = trial(tried.chosen);
    (tried.error <= tolerance ? enough : too_few) = left_out;
    if (tried.error <= tolerance) best = std::move(tried);
  }
  return best;
}

}  // namespace tiercel::quantizer
