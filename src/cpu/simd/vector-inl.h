// What every file of vector routines shares. Highway includes it once for each target, hence the toggling guard.
#if defined(TIERCEL_CPU_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TIERCEL_CPU_SIMD_VECTOR_INL_H
#undef TIERCEL_CPU_SIMD_VECTOR_INL_H
#else
#define TIERCEL_CPU_SIMD_VECTOR_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "cpu/simd/routines.h"

// Arrays of vectors stay in registers only where every loop over them is unrolled.
#define TIERCEL_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;
using Mask = hn::Mask<Floats>;

constexpr Index kLanes = hn::MaxLanes(Floats());
constexpr int kRegisters = kLanes == 16 || HWY_ARCH_ARM_A64 ? 32 : 16;
/// Each vector across a register tile takes a register for every row and one for its weights. One more is broadcast.
constexpr int kPanelVectors = (kRegisters - 1) / (kStripRows + 1);
constexpr Index kPanelWidth = kPanelVectors * kLanes;
constexpr Index kLineFloats = 16;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector zero() { return hn::Zero(Floats()); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE Mask first_lanes(Index count) { return hn::FirstN(Floats(), static_cast<std::size_t>(count)); }

/// `sum += a * b`, in the register that holds `sum`. Left to itself, GCC moves sums between registers in an unrolled
/// loop until it runs out of them, and then spills some to memory in every turn.
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_CLANG
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// `sum += a * b` for a float that is used once. AVX-512 spreads it within the same instruction.
HWY_INLINE void accumulate_scalar(Vector& sum, const float& a, Vector b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && !HWY_COMPILER_CLANG
  asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
#else
  accumulate(sum, splat(a), b);
#endif
}

/// Into the second-level cache. The address need not be valid.
HWY_INLINE void fetch_soon(const float* address) { __builtin_prefetch(address, 0, 2); }

/// A whole vector of columns. Loop bodies are written once, for this and for `Part`.
struct Whole {
  HWY_INLINE static Vector load(const float* from) { return HWY_NAMESPACE::load(from); }
  HWY_INLINE static void store(Vector value, float* to) { HWY_NAMESPACE::store(value, to); }
  HWY_INLINE static Vector pad(Vector value, Vector /*filler*/) { return value; }
};

/// The last few columns of a row. Memory beyond them is not touched, and loads as zero.
struct Part {
  Index count;

  HWY_INLINE Vector load(const float* from) const {
#if HWY_TARGET > HWY_AVX2
    std::array<float, kLanes> lanes{};
    std::copy_n(from, count, lanes.data());
    return HWY_NAMESPACE::load(lanes.data());
#else
    return hn::MaskedLoad(first_lanes(count), Floats(), from);
#endif
  }
  HWY_INLINE void store(Vector value, float* to) const {
#if HWY_TARGET <= HWY_AVX3
    hn::BlendedStore(value, first_lanes(count), Floats(), to);
#else
    // AVX2's masked store takes over 40 micro-operations on AMD's processors.
    std::array<float, kLanes> lanes;
    HWY_NAMESPACE::store(value, lanes.data());
    Index done = 0;
    TIERCEL_UNROLLED
    for (Index piece = kLanes / 2; piece > 0; piece /= 2) {
      if ((count & piece) == 0) continue;
      std::memcpy(to + done, lanes.data() + done, piece * sizeof(float));
      done += piece;
    }
#endif
  }
  HWY_INLINE Vector pad(Vector value, Vector filler) const { return hn::IfThenElse(first_lanes(count), value, filler); }
};

/// Widens int8 or uint8.
template <typename Code>
HWY_INLINE IntegerVector load_codes(const Code* from, Whole /*columns*/) {
  return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<Code, Floats>(), from));
}
template <typename Code>
HWY_INLINE IntegerVector load_codes(const Code* from, Part columns) {
  std::array<Code, kLanes> lanes{};
  std::memcpy(lanes.data(), from, columns.count);
  return load_codes(lanes.data(), Whole());
}

/// Calls `body(column, Whole or Part)` for each vector of a row.
template <typename Body>
HWY_INLINE void for_each_vector(Index columns, const Body& body) {
  Index column = 0;
  for (; column + kLanes <= columns; column += kLanes) body(column, Whole());
  if (kLanes > 1 && column < columns) body(column, Part{columns - column});
}

/// Calls `body(row, column, Whole or Part)` for each vector of a matrix that fits the cache. Narrow ones go down their
/// columns, since a loop that ends after a few turns costs more than its body.
template <typename Body>
HWY_INLINE void for_each_vector(Index rows, Index columns, const Body& body) {
  const Index together = columns < 4 * kLanes ? 0 : columns / (2 * kLanes) * (2 * kLanes);
  for (Index row = 0; together > 0 && row < rows; ++row) {
    for (Index column = 0; column < together; column += 2 * kLanes) {
      body(row, column, Whole());
      body(row, column + kLanes, Whole());
    }
  }
  for_each_vector(columns - together, [&](Index column, auto part) HWY_ATTR {
    for (Index row = 0; row < rows; ++row) body(row, together + column, part);
  });
}

/// The greater of a value, which may be NaN and then wins, and a bound that is not NaN.
HWY_INLINE Vector at_least(Vector value, Vector bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Max(bound, value);
#else
  return hn::IfThenElse(hn::Lt(value, bound), bound, value);
#endif
}
HWY_INLINE Vector at_most(Vector value, Vector bound) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(bound, value);
#else
  return hn::IfThenElse(hn::Gt(value, bound), bound, value);
#endif
}
/// NaN in either operand wins.
HWY_INLINE Vector greater_of(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
HWY_INLINE Vector lesser_of(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b)); }

/// Adds the residual to one vector of a row, and clamps it.
template <typename Columns>
HWY_INLINE Vector finished(Vector value, const Landing& landing, Index row, Index column, Columns columns) {
  if (landing.residuals) value = hn::Add(value, columns.load(landing.residuals[row] + column));
  return landing.clamps ? at_most(at_least(value, splat(landing.lower)), splat(landing.upper)) : value;
}

/// Finishes and stores one vector of each of several rows.
template <int kRows, typename Columns>
HWY_INLINE void land_all(Vector (&sums)[kRows], const Landing& landing, Index first_row, Index column,
                         Columns columns) {
  if (const float* const* residuals = landing.residuals) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) sums[r] = hn::Add(sums[r], columns.load(residuals[first_row + r] + column));
  }
  if (landing.clamps) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) sums[r] = at_most(at_least(sums[r], splat(landing.lower)), splat(landing.upper));
  }
  float* const* const rows = landing.rows + first_row;
  TIERCEL_UNROLLED
  for (int r = 0; r < kRows; ++r) columns.store(sums[r], rows[r] + column);
}

/// `out[j * out_stride + i] = in[i * in_stride + j]`.
void transpose_matrix(const float* in, Index in_stride, Index height, Index width, float* out, Index out_stride);

void add_attention_routines(Routines& routines);
void add_code_routines(Routines& routines);
void add_code_product_routines(CodeRoutines& routines);
void add_integer_routines(Routines& routines);
void add_map_routines(Routines& routines);
void add_copy_routines(Routines& routines);
void add_depthwise_routines(Routines& routines);
void add_row_routines(Routines& routines);
void add_product_routines(Routines& routines);
void add_resample_routines(Routines& routines);
void add_sweep_routines(Routines& routines);
void add_warp_routines(Routines& routines);
void add_window_routines(Routines& routines);
void add_winograd_routines(Routines& routines);

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
