#pragma once

#include <span>
#include <vector>

#include "core/array.h"

namespace tiercel::detail {

/// What `results_of_trial` gave for one of a plugin's combinations.
struct Ballot {
  std::vector<Array> results;
  bool rounds_to_16_bits = false;
};

/// A plugin has no reference, so its combinations are judged by each other. Trusted is one whose results follow its
/// inputs, then one that most others agree with, then the earliest. Says of each whether it agrees with that one.
std::vector<bool> find_agreeing(std::span<const Ballot> ballots);

}  // namespace tiercel::detail
