#pragma once

#include <cuda.h>

#include <span>
#include <vector>

#include "cuda/tactics/tactic.h"

namespace tiercel::cuda {

/// The struct that a generated kernel takes, in pieces that keep a tensor map's alignment.
using Arguments = std::vector<CUtensorMap>;

/// `pointers` is by slot, and `sizes` by number.
Arguments pack_arguments(const KernelLaunch& launch, std::span<std::byte* const> pointers,
                         std::span<const std::int64_t> sizes, bool is_backwards);

}  // namespace tiercel::cuda
