// How a kernel tells the host that something went wrong. See `plan::FaultWord`.
#pragma once

#include "prelude.cuh"

enum class FaultHalf { overflow, other };

template <FaultHalf kHalf, class Arguments>
INLINE void report(const Arguments& args, u32 fault) {
  if (args.faults == nullptr) return;
  asm volatile("st.global.u32 [%0], %1;" ::"l"(args.faults + int(kHalf)), "r"(args.first_fault + fault));
}

/// Whether any of the values is infinite as a float16. It works on the pairs that their store packs anyway.
template <int N>
INLINE bool rounds_to_infinity(const f32* values) {
  if constexpr (N % 4 != 0 || __CUDA_ARCH__ < 800) {
    f32 peak = 0;
    UNROLL for (int i = 0; i < N; ++i) peak = fmaxf(peak, fabsf(values[i]));
    return peak >= 65520.0f;
  } else {
    u32 peak, found;
    UNROLL for (int i = 0; i < N; i += 2) {
      u32 sizes;
      asm("abs.f16x2 %0, %1;" : "=r"(sizes) : "r"(pack<f16>(values[i], values[i + 1])));
      if (i == 0) peak = sizes;
      if (i > 0) asm("max.f16x2 %0, %0, %1;" : "+r"(peak) : "r"(sizes));
    }
    asm("{ .reg .pred p, q; setp.eq.f16x2 p|q, %1, %2; or.pred p, p, q; selp.u32 %0, 1, 0, p; }"
        : "=r"(found)
        : "r"(peak), "r"(0x7C007C00u));
    return found != 0;
  }
}

/// Reports a finite value that float16 cannot hold. One that is infinite already, as a mask is, is no fault.
template <int N, int kFault, class Arguments>
INLINE void check_range(const Arguments& args, const f32* values) {
  if constexpr (kFault >= 0) {
    if (__builtin_expect(!rounds_to_infinity<N>(values), 1)) return;
    // Infinity times zero is NaN, which the maximum passes over.
    f32 peak = 0;
    UNROLL for (int i = 0; i < N; ++i) peak = fmaxf(peak, fabsf(fmaf(values[i], 0.0f, values[i])));
    if (peak >= 65520.0f) report<FaultHalf::overflow>(args, kFault);
  }
}
