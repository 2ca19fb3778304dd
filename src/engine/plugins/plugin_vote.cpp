#include "engine/plugins/plugin_vote.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace tiercel::detail {
namespace {

bool are_close(const Array& a, const Array& b, double tolerance) {
  // A prime stride keeps a large tensor quick to judge, and still meets every column.
  const std::int64_t stride = a.size() > (1 << 20) ? 17 : 1;
  double distance = 0;
  double norm = 0;
  for (std::int64_t i = 0; i < a.size(); i += stride) {
    const double x = a.get(i).real();
    const double y = b.get(i).real();
    if (std::isnan(x) != std::isnan(y)) return false;
    if (!std::isfinite(x) || !std::isfinite(y)) continue;
    distance += (x - y) * (x - y);
    norm += std::max(x * x, y * y);
  }
  return distance <= tolerance * tolerance * norm;
}

bool agree(const Ballot& a, const Ballot& b) {
  // A tactic may use tf32 in float32, and nothing says so.
  const double tolerance = a.rounds_to_16_bits || b.rounds_to_16_bits ? 3e-2 : 3e-3;
  return &a == &b || std::ranges::equal(a.results, b.results,
                                        [&](const Array& x, const Array& y) { return are_close(x, y, tolerance); });
}

bool follows_inputs(const Ballot& ballot) {
  const std::span all(ballot.results);
  return !std::ranges::equal(all.first(all.size() / 2), all.last(all.size() / 2), [](const Array& x, const Array& y) {
    return std::equal(x.data(), x.data() + x.bytes(), y.data());
  });
}

}  // namespace

std::vector<bool> find_agreeing(std::span<const Ballot> ballots) {
  std::vector<bool> best;
  std::pair<bool, std::ptrdiff_t> best_score{false, 0};
  for (const Ballot& ballot : ballots) {
    std::vector<bool> agreeing;
    for (const Ballot& other : ballots) agreeing.push_back(agree(ballot, other));
    const std::pair score{follows_inputs(ballot), std::count(agreeing.begin(), agreeing.end(), true)};
    if (score > best_score) {
      best_score = score;
      best = std::move(agreeing);
    }
    if (best_score.first && 2 * best_score.second > std::ssize(ballots)) break;
  }
  return best;
}

}  // namespace tiercel::detail
