// Warp-wide matrix instructions, for every architecture.
// Given: what operands.cuh needs.
#pragma once

#include "operands.cuh"

/// Loads four 8×8 matrices. Lane `8 i + r` gives the address of row `r` of matrix `i`.
INLINE void load_matrices(u32 (&out)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}
INLINE void load_matrices_transposed(u32 (&out)[4], u32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}

INLINE void multiply_add_half_depth(f32* sums, u32 upper, u32 lower, u32 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper), "r"(lower), "r"(b));
}

/// Adds a product of 16 rows by 8 columns, 32 bytes deep, to four sums: a thread's two columns of its upper row, then
/// those of its lower.
template <class T>
INLINE void multiply_add(T* sums, const u32* a, const u32* b) {
#define MULTIPLY_ADD(shape, sum, kind)                                               \
  asm("mma.sync.aligned." shape ".row.col." sum "." LEFT_TYPE "." RIGHT_TYPE "." sum \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"             \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                   \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  constexpr bool kIsTuring = __CUDA_ARCH__ < 800;
  if constexpr (kIsTuring && kSame<T, i32>) {
    // Its instruction has half the rows and half the depth.
    UNROLL for (int i = 0; i < 4; ++i) {
      asm("mma.sync.aligned.m8n8k16.row.col.s32." LEFT_TYPE "." RIGHT_TYPE ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
          : "r"(a[i]), "r"(b[i / 2]));
    }
  } else if constexpr (kIsTuring) {
    UNROLL for (int i = 0; i < 2; ++i) multiply_add_half_depth(sums, a[2 * i], a[2 * i + 1], b[i]);
  } else if constexpr (kSame<T, i32>) {
    MULTIPLY_ADD("m16n8k32", "s32", "+r");
  } else if constexpr (kRun == 16 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1204) {
    // These compilers lack the instruction. Both operands see the depth in the same order, which is all a sum needs.
    UNROLL for (int i = 0; i < 4; ++i) {
      u32 upper, lower, right;
      asm("cvt.rn.f16x2." LEFT_TYPE "x2 %0, %1;" : "=r"(upper) : "h"(u16(a[i / 2 * 2] >> i % 2 * 16)));
      asm("cvt.rn.f16x2." LEFT_TYPE "x2 %0, %1;" : "=r"(lower) : "h"(u16(a[i / 2 * 2 + 1] >> i % 2 * 16)));
      asm("cvt.rn.f16x2." RIGHT_TYPE "x2 %0, %1;" : "=r"(right) : "h"(u16(b[i / 2] >> i % 2 * 16)));
      multiply_add_half_depth(sums, upper, lower, right);
    }
  } else if constexpr (kRun == 16) {
    MULTIPLY_ADD("m16n8k32", "f32", "+f");
  } else if constexpr (kRun == 8) {
    MULTIPLY_ADD("m16n8k16", "f32", "+f");
  } else {
    MULTIPLY_ADD("m16n8k8", "f32", "+f");
  }
#undef MULTIPLY_ADD
}

/// Four registers of an operand: one left operand, or two right ones.
struct Fragment {
  u32 high[4], low[4];

  /// Follows a load into `high`.
  INLINE void prepare() {
    UNROLL for (int i = 0; i < 4; ++i) {
      if constexpr (kCompensates) low[i] = low_part(high[i]);
      if constexpr (kIsWide && !kCompensates) high[i] = nearest_tf32(high[i]);
    }
  }
  INLINE void load(u32 address) {
    load_matrices(high, address);
    prepare();
  }
};

/// A thread's sums, four for each instruction's result.
template <int N>
struct Sums {
  Sum values[N] = {};
  Sum crosses[N] = {};

  INLINE void add(int first, const Fragment& a, const Fragment& b, int half_of_b) {
    if constexpr (kCompensates) {
      Sum large[4] = {};
      multiply_add(large, a.high, b.high + 2 * half_of_b);
      multiply_add(crosses + first, a.low, b.high + 2 * half_of_b);
      multiply_add(crosses + first, a.high, b.low + 2 * half_of_b);
      UNROLL for (int i = 0; i < 4; ++i) values[first + i] += large[i];
    } else {
      multiply_add(values + first, a.high, b.high + 2 * half_of_b);
    }
  }

  /// After the last `add`.
  INLINE void finish() {
    UNROLL for (int i = 0; i < (kCompensates ? N : 0); ++i) values[i] = with_crosses(values[i], crosses[i]);
  }
};
