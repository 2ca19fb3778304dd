#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/resample.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors, typename Columns>
HWY_INLINE void blend_vectors(const Blend& blend, Index point, Index column, Columns part) {
  Vector sums[kVectors];
  TIERCEL_UNROLLED
  for (Vector& sum : sums) sum = zero();
  for (Index at = point; at < blend.terms * blend.points; at += blend.points) {
    if (blend.offsets[at] < 0) continue;
    const float* line = blend.data + blend.offsets[at] + column;
    const Vector weight = splat(blend.weights[at]);
    TIERCEL_UNROLLED
    for (int i = 0; i < kVectors; ++i) sums[i] = hn::MulAdd(part.load(line + i * kLanes), weight, sums[i]);
  }
  TIERCEL_UNROLLED
  for (int i = 0; i < kVectors; ++i) part.store(sums[i], blend.out + point * blend.out_stride + column + i * kLanes);
}

void blend_lines(const Blend& given, Index columns) {
  // A copy cannot alias the stores.
  const Blend blend = given;
  for (Index point = 0; point < blend.points; ++point) {
    Index done = 0;
    for (; done + 8 * kLanes <= columns; done += 8 * kLanes) blend_vectors<8>(blend, point, done, Whole());
    for (; done + 2 * kLanes <= columns; done += 2 * kLanes) blend_vectors<2>(blend, point, done, Whole());
    for_each_vector(columns - done,
                    [&](Index column, auto part) HWY_ATTR { blend_vectors<1>(blend, point, done + column, part); });
  }
}

/// Several planes share each offset and weight. Gather instructions are no faster than this on most processors.
template <int kPlanes>
HWY_INLINE void blend_some_planes(const Blend& blend, const Index* planes, float* out) {
  const float* data[kPlanes];
  TIERCEL_UNROLLED
  for (int i = 0; i < kPlanes; ++i) data[i] = blend.data + planes[i];
  for (Index point = 0; point < blend.points; ++point) {
    float sums[kPlanes] = {};
    for (Index at = point; at < blend.terms * blend.points; at += blend.points) {
      const Index offset = blend.offsets[at];
      if (offset < 0) continue;
      TIERCEL_UNROLLED
      for (int i = 0; i < kPlanes; ++i) sums[i] += data[i][offset] * blend.weights[at];
    }
    TIERCEL_UNROLLED
    for (int i = 0; i < kPlanes; ++i) out[i * blend.out_stride + point] = sums[i];
  }
}

void blend_planes(const Blend& given, std::span<const Index> planes) {
  const Blend blend = given;
  Index done = 0;
  for (; done + 8 <= std::ssize(planes); done += 8)
    blend_some_planes<8>(blend, &planes[done], blend.out + done * blend.out_stride);
  for (; done + 3 <= std::ssize(planes); done += 3)
    blend_some_planes<3>(blend, &planes[done], blend.out + done * blend.out_stride);
  for (; done < std::ssize(planes); ++done)
    blend_some_planes<1>(blend, &planes[done], blend.out + done * blend.out_stride);
}

void add_taps(const TapTable& earlier, const TapTable& axis, const TapAxis& shape, Index* __restrict offsets,
              float* __restrict weights) {
  const Index last = shape.extent - 1;
  const Index stride = shape.stride;
  const Index origin = stride < 0 ? -last * stride : 0;
  const Index least = shape.skips ? 0 : std::numeric_limits<Index>::min();
  const Index points = shape.points;
  for (Index term = 0; term < earlier.count; ++term) {
    const Index* before = earlier.places + term * earlier.place_stride;
    const float* scale = earlier.weights + term * earlier.weight_stride;
    for (Index tap = 0; tap < axis.count; ++tap, offsets += points, weights += points) {
      const Index* positions = axis.places + tap * axis.place_stride;
      const float* own = axis.weights + tap * axis.weight_stride;
      for (Index i = 0; i < points; ++i) {
        const Index offset = before[i] + origin + std::max<Index>(std::min(positions[i], last), 0) * stride;
        offsets[i] = (before[i] < 0) | (positions[i] < least) ? -1 : offset;
        weights[i] = scale[i] * own[i];
      }
    }
  }
}

}  // namespace

void add_resample_routines(Routines& routines) { routines.resample = {add_taps, blend_lines, blend_planes}; }

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
