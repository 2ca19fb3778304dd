// Vectors of 8-bit values that stay packed in words. Taking them apart would cost more than all of an epilogue's
// arithmetic. `Meaning` is i8, u8, e4m3 or e5m2.
#pragma once

#include "scalar_ops.cuh"

template <class Meaning>
INLINE u32 round_four(const f32* x) {
  u32 word;
  if constexpr (kSame<Meaning, i8> || kSame<Meaning, u8>) {
    // In this form, each pair becomes one instruction.
#define ROUND_FOUR(type)                                                                                    \
  asm("{ .reg .s32 a, b, c, d, high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; " \
      "cvt.rni.s32.f32 d, %4; cvt.pack.sat." type ".s32.b32 high, d, c, 0; cvt.pack.sat." type              \
      ".s32.b32 %0, b, a, high; }"                                                                          \
      : "=r"(word)                                                                                          \
      : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]))
    if constexpr (kSame<Meaning, i8>) ROUND_FOUR("s8");
    if constexpr (kSame<Meaning, u8>) ROUND_FOUR("u8");
#undef ROUND_FOUR
  } else {
#if __CUDA_ARCH__ >= 890
#define ROUND_FOUR(type)                                                                           \
  asm("{ .reg .b16 low, high; cvt.rn.satfinite." type "x2.f32 low, %2, %1; cvt.rn.satfinite." type \
      "x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"                                            \
      : "=r"(word)                                                                                 \
      : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]))
    if constexpr (kSame<Meaning, e4m3>) ROUND_FOUR("e4m3");
    if constexpr (kSame<Meaning, e5m2>) ROUND_FOUR("e5m2");
#undef ROUND_FOUR
#else
    word = 0;
    UNROLL for (int i = 0; i < 4; ++i) word |= u32(op::round_cast<Meaning>(x[i])) << 8 * i;
#endif
  }
  return word;
}

/// `op::round_cast` of each.
template <class Meaning, class Stored, int N>
INLINE Loaded<Stored, N> round_to_codes(const f32 (&values)[N]) {
  Loaded<Stored, N> codes;
  UNROLL for (int i = 0; i < N / 4; ++i) codes.data.lanes[i] = round_four<Meaning>(values + 4 * i);
  return codes;
}

template <class Meaning, class Stored, int N>
INLINE f32 value_of_code(const Loaded<Stored, N>& codes, int lane) {
  const u32 word = codes.data.lanes[lane / 4];
  if constexpr (kSame<Meaning, i8> || kSame<Meaning, u8>) {
    // One dot product picks the byte, and adds it to the last bits of 1.5 × 2^23.
    u32 bits;
    const u32 picker = 1u << lane % 4 * 8;
    if constexpr (kSame<Meaning, i8>) asm("dp4a.s32.s32 %0, %1, %2, 0x4B400000;" : "=r"(bits) : "r"(word), "r"(picker));
    if constexpr (kSame<Meaning, u8>) asm("dp4a.u32.u32 %0, %1, %2, 0x4B400000;" : "=r"(bits) : "r"(word), "r"(picker));
    return __uint_as_float(bits) - 0x1.8p23f;
#if __CUDA_ARCH__ >= 890
  } else if constexpr (kSame<Meaning, e4m3>) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> lane % 4 / 2 * 16)));
    return widen(f16{u16(pair >> lane % 2 * 16)});
#endif
  } else {
    return widen(Meaning{codes[lane]});
  }
}

template <class Stored, class T, int N>
INLINE void store_codes(Stored* address, const Loaded<T, N>& codes) {
  *reinterpret_cast<Vector<u32, N / 4>*>(address) = codes.data;
}
