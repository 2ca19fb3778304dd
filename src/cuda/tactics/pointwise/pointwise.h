#pragma once

#include "cuda/tactics/tactics.h"

namespace tiercel::cuda {

/// Adds a launch in which each thread runs one vector of a program over one axis.
void launch_flat(const Problem& problem, Tactic& tactic, const plan::ScalarProgram& flat, int width);

/// For a program with no anchor, whose loads are contiguous along another axis than its store.
void add_layout_changes(const Problem& problem, Candidates& candidates);
/// For a depthwise convolution with wide windows. `weights` is a slot that holds [taps..., channels], if there is one.
void add_depthwise_runs(const Problem& problem, std::optional<int> weights, Candidates& candidates);

}  // namespace tiercel::cuda
