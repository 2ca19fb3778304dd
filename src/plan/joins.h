#pragma once

#include "plan/fusion.h"

/// Fusion of whole kernels, each with an anchor of its own.
namespace tiercel::plan {

/// Joins a convolution and the 2×2 max pool that alone reads it, where the policy `takes_pooled` the joined kernel.
void fuse_pools(Schedule& schedule, const FusionPolicy& policy);

/// Each kernel whose result, written whole by one store, is all that it hands to the next: products and norms in any
/// order but two norms, and a convolution before a pool or another convolution.
std::vector<KernelPair> find_pairs(const Schedule& schedule);

}  // namespace tiercel::plan
