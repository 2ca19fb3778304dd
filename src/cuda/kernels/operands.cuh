// What the type of the operands changes in a tensor-core kernel. Everything else works in bytes.
// With kCompensates, a float32 is the sum of two tf32 parts, and a product is three: high by high, and the two crosses.
// Tensor cores cut their sums short instead of rounding them, which builds up. So they add the large products over a
// few steps only, and the kernel adds those results up itself.
// Given: Element as stored, Sum, kCompensates, and LEFT_TYPE and RIGHT_TYPE as instructions name them.
#pragma once

/// How many elements make 16 bytes.
constexpr int kRun = 16 / sizeof(Element);
constexpr bool kIsWide = kSame<Element, f32>;

/// Tensor cores read the top 19 bits of a float32. This is the rest, with half a step added so that they round it.
INLINE u32 low_part(u32 bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xFFFFE000u)) + 0x1000u;
}

INLINE u32 nearest_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// An infinity makes the crosses NaN, and the large products say what float32 would have given.
INLINE f32 with_crosses(f32 large, f32 crosses) { return isfinite(large) ? large + crosses : large; }
