// Transcendental functions. The polynomials are minimax fits, and each comment gives the error of the fit.
#if defined(TIERCEL_CPU_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TIERCEL_CPU_SIMD_MATH_INL_H
#undef TIERCEL_CPU_SIMD_MATH_INL_H
#else
#define TIERCEL_CPU_SIMD_MATH_INL_H
#endif

#include <numbers>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;

constexpr float kLog2E = std::numbers::log2e_v<float>;
/// Adding this rounds a small float to an integer, and leaves that integer in the low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

/// The coefficients start with the constant term.
template <typename... Higher>
HWY_INLINE Vector polynomial(Vector x, float lowest, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

/// 2^x for x up to 127, to 1e-7 relative. It gives zero rather than a subnormal number, and keeps NaN.
HWY_INLINE Vector exp2_flushed(Vector x) {
  x = at_least(x, splat(-kExponentBias));
  const Vector biased = hn::Add(x, splat(kRounder + kExponentBias));
  const Vector fraction = hn::Sub(x, hn::Sub(biased, splat(kRounder + kExponentBias)));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Integers(), biased)));
  return hn::Mul(power,
                 polynomial(fraction, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.00967151798F, 0.00132647423F));
}

/// Takes a score less the greatest. The rough scaling only affects weights that are small anyway.
HWY_INLINE Vector weight_of(Vector shifted) { return exp2_flushed(hn::Mul(shifted, splat(kLog2E))); }

/// e^x / 2^whole, where that is near 1. To 4e-9 relative.
HWY_INLINE Vector exp_remainder(Vector x, Vector whole) {
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = -2.12194440e-4F;
  const Vector rest = hn::NegMulAdd(whole, splat(kLn2Low), hn::NegMulAdd(whole, splat(kLn2High), x));
  return polynomial(rest, 1.0F, 1.0F, 0.499999934F, 0.166665206F, 0.041668388F, 0.00836871801F, 0.00138146121F);
}

/// `1 + e^-x`, the sigmoid's divisor. It is infinite from about where the sigmoid would be subnormal.
HWY_INLINE Vector sigmoid_divisor(Vector x) {
  x = at_most(at_least(hn::Neg(x), splat(-20.0F)), splat(89.0F));
  const Vector biased = hn::MulAdd(x, splat(kLog2E), splat(kRounder + kExponentBias));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<kMantissaBits>(hn::BitCast(Integers(), biased)));
  return hn::MulAdd(exp_remainder(x, hn::Sub(biased, splat(kRounder + kExponentBias))), power, splat(1.0F));
}

/// e^x over the whole range.
HWY_INLINE Vector exp_of(Vector x) {
  x = at_most(at_least(x, splat(-105.0F)), splat(89.0F));
  const Vector rounded = hn::MulAdd(x, splat(kLog2E), splat(kRounder));
  const Vector near_one = exp_remainder(x, hn::Sub(rounded, splat(kRounder)));
  // The power of two is applied in halves, so that the result overflows and underflows as it should.
  const auto exponent = hn::Sub(hn::BitCast(Integers(), rounded), hn::BitCast(Integers(), splat(kRounder)));
  const auto half = hn::ShiftRight<1>(exponent);
  const auto bias = hn::Set(Integers(), kExponentBias);
  const Vector first = hn::BitCast(Floats(), hn::ShiftLeft<kMantissaBits>(hn::Add(half, bias)));
  const Vector second = hn::BitCast(Floats(), hn::ShiftLeft<kMantissaBits>(hn::Add(hn::Sub(exponent, half), bias)));
  return hn::Mul(hn::Mul(near_one, first), second);
}

/// To 2e-8 relative.
HWY_INLINE Vector erf_of(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(4.0F));
  const Vector small = hn::Mul(size, polynomial(hn::Mul(size, size), 1.12837915F, -0.376125233F, 0.112821407F,
                                                -0.0267789041F, 0.00501195511F, -0.000609031765F));
  const Vector complement = exp2_flushed(polynomial(size, -0.00061934492F, -1.62536999F, -0.922061463F, -0.147253712F,
                                                    0.0306508559F, -0.0040025642F, 0.00023953497F));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.9F)), small, hn::Sub(splat(1.0F), complement)), x);
}

/// `max(x, 0) - |x| * tail(|x|)`, where the normal distribution's tail is 2 to a polynomial. To 1.2e-7 absolute.
HWY_INLINE Vector gelu_of(Vector x) {
  constexpr float kTailEnd = 6.0F;
  const Vector size = hn::Min(hn::Abs(x), splat(kTailEnd));
  const Vector tail = exp2_flushed(polynomial(size, -1.0F, -1.151117F, -0.459085623F, -0.0529027147F, 0.00766989029F,
                                              -0.000598427728F, -1.49210347e-06F, 2.65917973e-06F));
  return hn::NegMulAdd(hn::IfThenElseZero(hn::Lt(size, splat(kTailEnd)), size), tail, at_least(x, zero()));
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
