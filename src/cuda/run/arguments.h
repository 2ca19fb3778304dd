#pragma once

#include <cuda.h>

#include <span>
#include <vector>

#include "cuda/run/loader.h"

namespace tiercel::cuda {

/// The struct that a generated kernel takes, in pieces that keep a tensor map's alignment.
using Arguments = std::vector<CUtensorMap>;

/// Where kernels record a fault, if anywhere, and the number of the first that they can meet.
struct FaultTarget {
  void* word = nullptr;
  std::uint32_t first = 0;
};

/// `pointers` is by slot, and `sizes` by number.
Arguments pack_arguments(const KernelLaunch& launch, const LoadedTactic& tactic, std::span<std::byte* const> pointers,
                         std::span<const std::int64_t> sizes, FaultTarget faults);

}  // namespace tiercel::cuda
