#pragma once

#include <functional>

#include "plan/kernel.h"

namespace tiercel::cuda {

/// Joins a convolution and the 2×2 max pool that alone reads it, where `has_fast_kernel` says so of the joined kernel.
/// That kernel's anchor is the convolution, and its epilogue is the pool's: see `is_pooled`.
void fuse_pools(plan::Schedule& schedule, const std::function<bool(const plan::Kernel&)>& has_fast_kernel);

/// Whether the epilogue of a convolution runs over the maxima of 2×2 squares of its result.
bool is_pooled(const plan::Kernel& kernel);

}  // namespace tiercel::cuda
