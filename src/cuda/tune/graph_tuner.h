#pragma once

#include <memory>
#include <span>

#include "cuda/plan/decision.h"
#include "cuda/run/loader.h"
#include "cuda/tune/compiler.h"

namespace tiercel::cuda {

/// Puts a decision's rival in its place, or joins or parts a pair, wherever the whole graph is then faster. It
/// remembers the outcome on disk, and leaves a schedule with run-time sizes as it is.
void tune_graph(const plan::Schedule& schedule, std::span<Decision> decisions, const std::shared_ptr<Device>& device,
                Compiler& compiler, Loader& loader, const plan::CompileOptions& options);

}  // namespace tiercel::cuda
