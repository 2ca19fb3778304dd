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

/// Adds a product of 16 rows by 8 columns, 32 bytes deep, to four sums: a thread's two columns of its upper row, then
/// those of its lower.
INLINE void multiply_add(f32* sums, const u32* a, const u32* b) {
#define MULTIPLY_ADD(shape, type)                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type      \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (__CUDA_ARCH__ < 800) {
    // Turing's instruction is half as deep.
    UNROLL for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
    }
  } else if constexpr (kSame<Element, f16>) {
    MULTIPLY_ADD("m16n8k16", "f16");
  } else if constexpr (kSame<Element, bf16>) {
    MULTIPLY_ADD("m16n8k16", "bf16");
  } else {
    MULTIPLY_ADD("m16n8k8", "tf32");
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
  f32 values[N] = {};
  f32 crosses[N] = {};

  INLINE void add(int first, const Fragment& a, const Fragment& b, int half_of_b) {
    if constexpr (kCompensates) {
      f32 large[4] = {};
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
