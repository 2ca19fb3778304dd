// The innermost part of every product.
#if defined(TIERCEL_CPU_SIMD_REGISTER_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TIERCEL_CPU_SIMD_REGISTER_TILE_INL_H
#undef TIERCEL_CPU_SIMD_REGISTER_TILE_INL_H
#else
#define TIERCEL_CPU_SIMD_REGISTER_TILE_INL_H
#endif

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {

constexpr Index kUnroll = 4;

struct Strips {
  Index height;
  Index count;
};

/// How to go on through `rows` rows. Two middling strips at the end are quicker than a full one and a sliver.
HWY_INLINE Strips next_strips(Index rows, Index most) {
  constexpr Index kSliver = 3;
  if (rows <= kStripRows) return {rows, 1};
  if (rows <= kStripRows + kSliver) return {(rows + 1) / 2, 2 - rows % 2};
  const bool leaves_sliver = rows % kStripRows != 0 && rows % kStripRows <= kSliver;
  return {kStripRows, std::min(most, rows / kStripRows - (leaves_sliver ? 1 : 0))};
}

template <int kRows, int kVectors>
struct RegisterTile {
  Vector sums[kRows][kVectors];

  // NOLINTNEXTLINE(modernize-use-equals-default): GCC would compile that for the baseline, where NEON's is not inlined.
  HWY_INLINE RegisterTile() {}

  template <typename Visit>
  HWY_INLINE void for_each(const Visit& visit) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      TIERCEL_UNROLLED
      for (int v = 0; v < kVectors; ++v) visit(sums[r][v], r, v * kLanes);
    }
  }

  HWY_INLINE void clear() {
    for_each([](Vector& sum, int /*row*/, Index /*at*/) HWY_ATTR { sum = zero(); });
  }

  HWY_INLINE void add_rows(const float* const* rows, Index column) {
    for_each([&](Vector& sum, int r, Index at) HWY_ATTR { sum = hn::Add(sum, load(rows[r] + column + at)); });
  }

  HWY_INLINE void add_outer_product(const float* const (&a)[kRows], Index at, const float* b) {
    Vector weights[kVectors];
    TIERCEL_UNROLLED
    for (int v = 0; v < kVectors; ++v) weights[v] = load(b + v * kLanes);
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kVectors == 1) {
        accumulate_scalar(sums[r][0], a[r][at], weights[0]);
      } else {
        const Vector value = splat(a[r][at]);
        TIERCEL_UNROLLED
        for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], value, weights[v]);
      }
    }
  }

  HWY_INLINE static void fetch_rows(const float* const* rows, Index column) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      TIERCEL_UNROLLED
      for (Index line = 0; line < kVectors * kLanes; line += kLineFloats) hwy::Prefetch(rows[r] + column + line);
    }
  }
};

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
