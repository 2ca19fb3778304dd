// The IR's scalar operations, under their own names. `kRoundsTo16Bits` allows errors below that rounding.
#pragma once

#include "faults.cuh"
#include "prelude.cuh"

INLINE f32 exp2_approximate(f32 x) {
  f32 result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
constexpr f32 kLog2OfE = 1.4426950408889634f;

namespace op {

#define UNARY(name, expression) \
  template <class T>            \
  INLINE T name(T x) {          \
    return expression;          \
  }
#define BINARY(name, expression) \
  template <class T>             \
  INLINE auto name(T a, T b) {   \
    return expression;           \
  }

/// Integer arithmetic is done unsigned, where overflow is defined.
template <class T>
INLINE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

template <class To, class From>
INLINE auto cast(From x) {
  if constexpr (kSame<To, flag>) {
    return x != From(0);
  } else if constexpr (kIsHalf<To>) {
    return widen(narrow<To>(f32(x)));
  } else if constexpr (kSame<To, f32> && (kSame<From, i8> || kSame<From, u8>)) {
    // An integer in the last bits of 1.5 × 2^23 needs no conversion, which runs at an eighth of the speed.
    return __int_as_float(0x4B400000 + x) - 0x1.8p23f;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    constexpr To kHighest = To(~u64(0) >> (64 - 8 * sizeof(To) + kIsSigned<To>));
    constexpr To kLowest = kIsSigned<To> ? To(-kHighest - 1) : To(0);
    if (x != x) return To(0);
    return x <= From(kLowest) ? kLowest : x >= From(kHighest) ? kHighest : To(x);
  } else {
    return To(x);
  }
}

template <class To>
INLINE auto round_cast(f32 x) {
  if constexpr (kSame<To, i8> || kSame<To, u8>) {
    i32 code;
    if constexpr (kSame<To, i8>) asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
    if constexpr (kSame<To, u8>) asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(code) : "f"(x));
    return To(code);
  } else {
    constexpr bool kIsE4m3 = kSame<To, e4m3>;
#if __CUDA_ARCH__ >= 890
    u16 pair;
    if constexpr (kIsE4m3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
    if constexpr (!kIsE4m3) asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
    return u8(pair);
#else
    // Counting in units of the last place makes rounding carry into the exponent.
    constexpr int kMantissaBits = kIsE4m3 ? 3 : 2;
    constexpr int kLeastExponent = kIsE4m3 ? -6 : -14;
    const f32 magnitude = fminf(fabsf(x), kIsE4m3 ? 448.0f : 57344.0f);
    const int exponent = greatest((__float_as_int(magnitude) >> 23) - 127, kLeastExponent);
    const int units = __float2int_rn(magnitude * __int_as_float((127 + kMantissaBits - exponent) << 23));
    const int code = ((exponent - kLeastExponent) << kMantissaBits) + units;
    return u8(x != x ? 0x7F : code | (__float_as_uint(x) >> 31 << 7));
#endif
  }
}

template <class To, class From, class T>
INLINE auto bitcast(T x) {
  return widen(bit_cast<To>(narrow<From>(x)));
}

UNARY(neg, T(-wrapping(x)))
UNARY(sign, x != x ? x : T((x > T(0)) - (x < T(0))))
UNARY(sqrt, ::sqrt(x))
UNARY(log, ::log(x))
UNARY(sin, ::sin(x))
UNARY(cos, ::cos(x))
UNARY(tan, ::tan(x))
UNARY(asin, ::asin(x))
UNARY(acos, ::acos(x))
UNARY(atan, ::atan(x))
UNARY(sinh, ::sinh(x))
UNARY(cosh, ::cosh(x))
UNARY(tanh, ::tanh(x))
UNARY(asinh, ::asinh(x))
UNARY(acosh, ::acosh(x))
UNARY(atanh, ::atanh(x))
UNARY(erf, ::erf(x))
UNARY(abs, x < T(0) ? neg(x) : x)
UNARY(floor, x)
UNARY(ceil, x)
UNARY(round, x)
UNARY(bit_not, T(~x))
INLINE bool bit_not(bool x) { return !x; }
INLINE f32 abs(f32 x) { return fabsf(x); }
INLINE f64 abs(f64 x) { return fabs(x); }
INLINE f32 floor(f32 x) { return floorf(x); }
INLINE f64 floor(f64 x) { return ::floor(x); }
INLINE f32 ceil(f32 x) { return ceilf(x); }
INLINE f64 ceil(f64 x) { return ::ceil(x); }
INLINE f32 round(f32 x) { return rintf(x); }
INLINE f64 round(f64 x) { return rint(x); }

template <class T>
INLINE bool is_nan(T x) {
  return x != x;
}

BINARY(add, T(wrapping(a) + wrapping(b)))
BINARY(sub, T(wrapping(a) - wrapping(b)))
BINARY(mul, T(wrapping(a) * wrapping(b)))
BINARY(pow, T(::pow(a, b)))
BINARY(min, a < b || a != a ? a : b)
BINARY(max, a > b || a != a ? a : b)
BINARY(bit_and, T(a& b))
BINARY(bit_or, T(a | b))
BINARY(bit_xor, T(a ^ b))
BINARY(shift_left, u64(b) < 8 * sizeof(T) ? T(wrapping(a) << b) : T(0))
BINARY(shift_right, u64(b) < 8 * sizeof(T) ? T(a >> b) : T(a < T(0) ? -1 : 0))
BINARY(equal, a == b)
BINARY(less, a < b)
BINARY(less_equal, a <= b)
BINARY(div, b == T(0) ? T(0) : kIsSigned<T> && b == T(-1) ? neg(a) : T(a / b))
BINARY(rem, b == T(0) || (kIsSigned<T> && b == T(-1)) ? T(0) : T(a % b))
INLINE f32 div(f32 a, f32 b) { return a / b; }
INLINE f64 div(f64 a, f64 b) { return a / b; }
INLINE f32 rem(f32 a, f32 b) { return fmodf(a, b); }
INLINE f64 rem(f64 a, f64 b) { return fmod(a, b); }

#if __CUDA_ARCH__ >= 800
INLINE f32 min(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE f32 max(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T>
INLINE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

template <class T>
INLINE T exp(T x) {
  if constexpr (kRoundsTo16Bits && kSame<T, f32>) {
    return exp2_approximate(x * kLog2OfE);
  } else {
    return ::exp(x);
  }
}

template <class T>
INLINE T sigmoid(T x) {
  if constexpr (kRoundsTo16Bits && kSame<T, f32>) {
    return __fdividef(1.0f, 1.0f + exp(-x));
  } else {
    return T(1) / (T(1) + exp(-x));
  }
}

UNARY(softplus, max(x, T(0)) + log1p(exp(-abs(x))))

template <class T>
INLINE T gelu(T x) {
  if constexpr (kRoundsTo16Bits && kSame<T, f32>) {
    // gelu(x) = relu(x) - t Φ(-t) with t = |x|. The polynomial is a minimax fit of log2 Φ(-t), and keeps the result
    // within a third of float16's rounding error, in the negative tail too.
    const f32 t = fminf(fabsf(x), 6.0f);
    f32 exponent = fmaf(-3.20521934e-4f, t, 5.82742623e-3f);
    exponent = fmaf(exponent, t, -4.82378981e-2f);
    exponent = fmaf(exponent, t, -4.64119597e-1f);
    exponent = fmaf(exponent, t, -1.14917694f);
    exponent = fmaf(exponent, t, -1.00012052f);
    return fmaf(-t, exp2_approximate(exponent), max(x, 0.0f));
  } else {
    return T(0.5) * x * erfc(x * T(-0.7071067811865476));
  }
}

#undef UNARY
#undef BINARY

}  // namespace op

template <int kBytes>
struct AtomicWord {
  using Type = u32;
};
template <>
struct AtomicWord<8> {
  using Type = u64;
};

/// Replaces `*address` with `combine(*address, value)` atomically, by swapping the word that holds it.
template <class Stored, class T, class Combine>
INLINE void combine_into(Stored* address, T value, Combine combine) {
  using Word = typename AtomicWord<sizeof(Stored)>::Type;
  const int shift = u64(address) % sizeof(Word) * 8;
  const Word mask = (~Word(0) >> (8 * (sizeof(Word) - sizeof(Stored)))) << shift;
  Word* word = reinterpret_cast<Word*>(u64(address) / sizeof(Word) * sizeof(Word));
  Word seen = *word;
  for (Word expected = ~seen; expected != seen;) {
    expected = seen;
    Word bits = (seen & mask) >> shift;
    Stored element;
    memcpy(&element, &bits, sizeof(Stored));
    element = narrow<Stored>(combine(T(widen(element)), value));
    memcpy(&bits, &element, sizeof(Stored));
    seen = atomicCAS(word, expected, (expected & ~mask) | (bits << shift));
  }
}
