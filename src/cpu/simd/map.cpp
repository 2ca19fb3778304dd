#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/map.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector as_bool(Mask mask) { return hn::IfThenElseZero(mask, splat(1.0F)); }
HWY_INLINE Vector keeping_nan(Vector x, Vector result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

HWY_INLINE Vector log_of(Vector x) {
  Vector result = hn::Log(Floats(), x);
  result = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), result, x);
  result = hn::IfThenElse(hn::Eq(x, zero()), splat(-kInfinity), result);
  return hn::IfThenElse(hn::Lt(x, zero()), hn::NaN(Floats()), result);
}

template <bool kCosine>
HWY_INLINE Vector wave_of(Vector x) {
  // Highway's range reduction needs fused multiply-add, and holds only this far.
  if (HWY_NATIVE_FMA && hn::AllTrue(Floats(), hn::Lt(hn::Abs(x), splat(30000.0F)))) {
    return kCosine ? hn::Cos(Floats(), x) : hn::Sin(Floats(), x);
  }
  std::array<float, kLanes> lanes;
  store(x, lanes.data());
  for (float& lane : lanes) lane = kCosine ? std::cos(lane) : std::sin(lane);
  return load(lanes.data());
}

template <ir::ScalarOp kOp>
HWY_INLINE Vector compute(Vector a, [[maybe_unused]] Vector b, [[maybe_unused]] Vector c) {
  using enum ir::ScalarOp;
  const Vector one = splat(1.0F);
  if constexpr (kOp == cast) return hn::IfThenZeroElse(hn::Eq(a, zero()), one);
  if constexpr (kOp == neg) return hn::Neg(a);
  if constexpr (kOp == abs) return hn::Abs(a);
  if constexpr (kOp == floor) return hn::Floor(a);
  if constexpr (kOp == ceil) return hn::Ceil(a);
  if constexpr (kOp == sqrt) return hn::Sqrt(a);
  if constexpr (kOp == round) return hn::Round(a);
  if constexpr (kOp == exp) return exp_of(a);
  if constexpr (kOp == log) return log_of(a);
  if constexpr (kOp == sin) return wave_of<false>(a);
  if constexpr (kOp == cos) return wave_of<true>(a);
  if constexpr (kOp == tanh) return keeping_nan(a, hn::Tanh(Floats(), a));
  if constexpr (kOp == erf) return erf_of(a);
  if constexpr (kOp == gelu) return gelu_of(a);
  if constexpr (kOp == sigmoid) return hn::Div(one, sigmoid_divisor(a));
  if constexpr (kOp == softplus) return hn::Add(at_least(a, zero()), hn::Log1p(Floats(), exp_of(hn::Neg(hn::Abs(a)))));
  if constexpr (kOp == bit_not) return hn::Sub(one, a);
  if constexpr (kOp == is_nan) return as_bool(hn::IsNaN(a));
  if constexpr (kOp == add) return hn::Add(a, b);
  if constexpr (kOp == sub) return hn::Sub(a, b);
  if constexpr (kOp == mul) return hn::Mul(a, b);
  if constexpr (kOp == div) return hn::Div(a, b);
  if constexpr (kOp == min) return lesser_of(a, b);
  if constexpr (kOp == max) return greater_of(a, b);
  if constexpr (kOp == bit_and) return hn::And(a, b);
  if constexpr (kOp == bit_or) return hn::Or(a, b);
  if constexpr (kOp == bit_xor) return hn::Xor(a, b);
  if constexpr (kOp == equal) return as_bool(hn::Eq(a, b));
  if constexpr (kOp == less) return as_bool(hn::Lt(a, b));
  if constexpr (kOp == less_equal) return as_bool(hn::Le(a, b));
  if constexpr (kOp == select) return hn::IfThenElse(hn::Eq(a, zero()), c, b);
}

template <ir::ScalarOp kOp>
void map_matrix(const Map& map) {
  constexpr int kArity = ir::arity(kOp);
  const Map m = map;  // A copy cannot alias the stores.
  for_each_vector(m.rows, m.columns, [&](Index row, Index column, auto part) HWY_ATTR {
    const auto operand = [&](const MapOperand& in) HWY_ATTR {
      return part.load(static_cast<const float*>(in.data) + row * in.stride + (column & in.column_mask));
    };
    const Vector a = operand(m.in[0]);
    const Vector result = compute<kOp>(a, kArity > 1 ? operand(m.in[1]) : a, kArity > 2 ? operand(m.in[2]) : a);
    part.store(result, static_cast<float*>(m.out) + row * m.out_stride + column);
  });
}

void map_swish(const Map& map) {
  const Map m = map;  // A copy cannot alias the stores.
  const MapOperand in = m.in[0];
  for_each_vector(m.rows, m.columns, [&](Index row, Index column, auto part) HWY_ATTR {
    const Vector x = part.load(static_cast<const float*>(in.data) + row * in.stride + (column & in.column_mask));
    part.store(hn::Div(x, sigmoid_divisor(x)), static_cast<float*>(m.out) + row * m.out_stride + column);
  });
}

/// Some vectors that go through a sequence together, which spreads the cost of choosing each op.
/// They lie side by side, or else one under another.
template <int kCount, bool kDown, typename Columns>
struct Bundle {
  Index row;
  Index column;
  Columns part;

  /// Choosing the ops keeps the processor from running far enough ahead to hide the latency of memory by itself.
  HWY_INLINE static void fetch_ahead(const float* at, Index stride) {
    constexpr Index kLead = 2048;
    TIERCEL_UNROLLED
    for (int i = 0; i < kCount; i += kDown ? 1 : kLineFloats / kLanes)
      fetch_soon(at + kLead + i * (kDown ? stride : kLanes));
  }

  template <typename Use>
  HWY_INLINE void read(const MapOperand& in, const Use& use) const {
    const float* at = static_cast<const float*>(in.data) + row * in.stride;
    if (in.column_mask != 0) {
      if (in.streams) fetch_ahead(at + column, in.stride);
      TIERCEL_UNROLLED
      for (int i = 0; i < kCount; ++i) use(i, part.load(at + column + i * (kDown ? in.stride : kLanes)));
    } else {
      TIERCEL_UNROLLED
      for (int i = 0; i < kCount; ++i) use(i, splat(at[kDown ? i * in.stride : 0]));
    }
  }

  template <ir::ScalarOp kOp>
  HWY_INLINE static void combine(Vector (&values)[kCount], const Vector (&left)[kCount],
                                 const Vector (&right)[kCount]) {
    TIERCEL_UNROLLED
    for (int i = 0; i < kCount; ++i) values[i] = compute<kOp>(left[i], right[i], right[i]);
  }

  template <ir::ScalarOp kOp>
  HWY_INLINE static void combine(Vector (&values)[kCount], const Vector (&operands)[kCount], bool swapped) {
    swapped ? combine<kOp>(values, operands, values) : combine<kOp>(values, values, operands);
  }

  HWY_INLINE void run(const Sequence& sequence) const {
    using enum ir::ScalarOp;
    const MapOperand* in = sequence.in;
    Vector values[kCount];
    read(*in++, [&](int i, Vector x) HWY_ATTR { values[i] = x; });
    for (const SequenceStep step : sequence.steps) {
      Vector operands[kCount];
      read(*in++, [&](int i, Vector x) HWY_ATTR { operands[i] = x; });
      if (step.is_product) read(*in++, [&](int i, Vector x) HWY_ATTR { operands[i] = hn::Mul(operands[i], x); });
      switch (step.op) {
        case add: combine<add>(values, values, operands); break;
        case mul: combine<mul>(values, values, operands); break;
        case sub: combine<sub>(values, operands, step.swapped); break;
        case div: combine<div>(values, operands, step.swapped); break;
        case min: combine<min>(values, operands, step.swapped); break;
        default: combine<max>(values, operands, step.swapped); break;
      }
    }
    float* const out = sequence.out + row * sequence.out_stride + column;
    if (sequence.out_streams) fetch_ahead(out, sequence.out_stride);
    TIERCEL_UNROLLED
    for (int i = 0; i < kCount; ++i) part.store(values[i], out + i * (kDown ? sequence.out_stride : kLanes));
  }
};

void map_sequence(const Sequence& given) {
  constexpr int kCount = kRegisters / 4;
  const Sequence sequence = given;  // A copy cannot alias the stores.
  const Index wide = sequence.columns / (kCount * kLanes) * (kCount * kLanes);
  for (Index row = 0; wide > 0 && row < sequence.rows; ++row) {
    for (Index column = 0; column < wide; column += kCount * kLanes)
      Bundle<kCount, false, Whole>{row, column, {}}.run(sequence);
  }
  for_each_vector(sequence.columns - wide, [&](Index column, auto part) HWY_ATTR {
    Index row = 0;
    for (; row + kCount <= sequence.rows; row += kCount)
      Bundle<kCount, true, decltype(part)>{row, wide + column, part}.run(sequence);
    for (; row < sequence.rows; ++row) Bundle<1, true, decltype(part)>{row, wide + column, part}.run(sequence);
  });
}

template <ir::ScalarOp... kOps>
MapRoutine find_among(ir::ScalarOp op) {
  MapRoutine found = nullptr;
  ((found = op == kOps ? &map_matrix<kOps> : found), ...);
  return found;
}

/// `cast` is the one to bool.
MapRoutine float_map(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  // Highway's one-lane target rounds through int32 and takes a rough square root; the C library is exact.
  if (kLanes == 1 && (op == floor || op == ceil || op == round || op == sqrt)) return nullptr;
  return find_among<cast, neg, abs, floor, ceil, round, sqrt, exp, log, sin, cos, tanh, erf, gelu, sigmoid, softplus,
                    bit_not, is_nan, add, sub, mul, div, min, max, bit_and, bit_or, bit_xor, equal, less, less_equal,
                    select>(op);
}

}  // namespace

void add_map_routines(Routines& routines) {
  routines.float_map = float_map;
  routines.map_swish = map_swish;
  routines.map_sequence = map_sequence;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
