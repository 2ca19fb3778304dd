#pragma once

#include <algorithm>
#include <vector>

#include "cuda/tactics/tactic.h"
#include "plan/fusion.h"

namespace tiercel::cuda {

/// The ways to run a problem.
struct Candidates {
  /// The first is the plainest, which the others are checked against.
  std::vector<Tactic> tactics;
  /// The one to take when nothing can be timed. It calls no library.
  int untuned = 0;
  /// Where Tiercel has no fast kernel for the problem: the reason, for the user.
  std::string why_only_fallback;

  Tactic& add(const Problem& problem, std::string name) {
    return tactics.emplace_back(Tactic{std::move(name), problem.slots, {}});
  }
  [[nodiscard]] bool has(const std::string& name) const { return std::ranges::count(tactics, name, &Tactic::name) > 0; }
  void prefer_last() { untuned = static_cast<int>(tactics.size()) - 1; }
};

Candidates candidates_for(const Problem& problem);

/// Which operands the tactics can read where they lie.
plan::FusionPolicy fusion_policy(const GpuTarget& target);
/// Whether an Attention node can run as one kernel. The others are decomposed.
bool takes_attention(const GpuTarget& target, const ir::Node& attention);
/// The reason against it, for the user. Empty where there is none.
std::string why_no_attention(const GpuTarget& target, DType element, const Expr& head_size, const Expr& value_size);

/// As in `plan::Backend`.
std::int64_t most_recurrent_weights(const GpuTarget& target);

// One function for each family, in the file of its name.
void add_pointwise(const Problem& problem, Candidates& candidates);
void add_rows(const Problem& problem, Candidates& candidates);
void add_windows(const Problem& problem, Candidates& candidates);
void add_warp(const Problem& problem, Candidates& candidates);
void add_top_k(const Problem& problem, Candidates& candidates);
void add_compact(const Problem& problem, Candidates& candidates);
void add_nms(const Problem& problem, Candidates& candidates);
void add_recurrent(const Problem& problem, Candidates& candidates);
void add_products(const Problem& problem, Candidates& candidates);
void add_pairs(const Problem& problem, const plan::Kernel& next, Candidates& candidates);
void add_attention(const Problem& problem, Candidates& candidates);
void add_library_calls(const Problem& problem, Candidates& candidates);
void add_plugin(const Problem& problem, Candidates& candidates);

/// Adds a launch that runs a program with no anchor.
void launch_pointwise(const Problem& problem, Tactic& tactic, const plan::ScalarProgram& program);

}  // namespace tiercel::cuda
