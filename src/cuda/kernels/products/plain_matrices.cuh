// Operands of wgmma that a block's threads write to shared memory themselves, with no swizzle.
#pragma once

#include "hopper.cuh"
#include "tile_copy.cuh"

/// Each 8 rows of 16 bytes lie together. The next 16 bytes of those rows are `chunk_bytes` on, and the next rows
/// `group_bytes`.
INLINE u64 describe_plain_matrix(u32 address, u32 chunk_bytes, u32 group_bytes) {
  return u64(group_bytes >> 4) << 32 | ((address & 0x3FFFF) >> 4 | (chunk_bytes >> 4) << 16);
}

/// Lets tensor cores see what this thread wrote, once a barrier has been passed.
INLINE void publish_matrices() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
