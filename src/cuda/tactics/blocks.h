#pragma once

#include <algorithm>

/// How blocks share a multiprocessor.
namespace tiercel::cuda {

/// The width of the patches in which `patch.cuh` runs an epilogue.
constexpr int kPatchColumns = 32;

/// Dynamic shared memory that a wgmma kernel spends on aligning its tiles and on barriers.
constexpr int kSharedOverhead = 1024 + 256;

/// The registers that each thread may have. Warps are dealt to four quarters, each with its own registers.
constexpr int registers_each(int blocks, int warps) {
  return std::min(512 / (((blocks * warps) + 3) / 4) / 8 * 8, 255);
}

}  // namespace tiercel::cuda
