#pragma once

#include "cuda/run/instance.h"

namespace tiercel::cuda {

/// Sets what each step of a plan does for the sake of the steps beside it. The context must be current.
///
/// A kernel that can prefetch is told which later weights to bring into the L2 cache.
///
/// A kernel that starts ahead of time gets its blocks wherever there is room at that moment, which is often two on one
/// multiprocessor and none on the next. Asking for just over half of the shared memory spreads them. Two neighbours
/// that both did so could not overlap, so the steps with most to gain are picked.
void fit_to_neighbours(LoadedPlan& loaded, const std::byte* weights, const DeviceDescription& gpu);

}  // namespace tiercel::cuda
