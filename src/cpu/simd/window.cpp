#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/window.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors, typename Columns>
HWY_INLINE void filter_vectors(const float* in, std::span<const Index> offsets, const float* weights,
                               Index weight_stride, Columns part, float* out) {
  Vector sums[kVectors];
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) sums[v] = zero();
  for (const Index offset : offsets) {
    const Vector weight = splat(*weights);
    weights += weight_stride;
    TIERCEL_UNROLLED
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::MulAdd(part.load(in + offset + v * kLanes), weight, sums[v]);
  }
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) part.store(sums[v], out + v * kLanes);
}

void filter_line(const float* in, std::span<const Index> offsets, const float* weights, Index weight_stride,
                 Index width, float* out) {
  constexpr int kVectors = 8;
  Index done = 0;
  for (; done + kVectors * kLanes <= width; done += kVectors * kLanes) {
    filter_vectors<kVectors>(in + done, offsets, weights, weight_stride, Whole(), out + done);
  }
  for_each_vector(width - done, [&](Index x, auto part) HWY_ATTR {
    filter_vectors<1>(in + done + x, offsets, weights, weight_stride, part, out + done + x);
  });
}

template <bool kGreatest, int kVectors, typename Columns>
HWY_INLINE void pool_vectors(const float* in, std::span<const Tap> taps, Columns part, float* out) {
  Vector results[kVectors];
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) results[v] = splat(kGreatest ? -kInfinity : 0.0F);
  for (const Tap& tap : taps) {
    TIERCEL_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const Vector value = part.load(in + tap.offset + v * kLanes);
      results[v] = kGreatest ? greater_of(results[v], value) : hn::Add(results[v], value);
    }
  }
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) part.store(results[v], out + v * kLanes);
}

/// For a plane with a stride of 2. Its last pixel is left, since a load of pairs would reach past it.
template <bool kGreatest>
Index pool_every_other(const WindowRun& run, float* out) {
  Index done = 0;
  for (; done + kLanes < run.pixels; done = std::min(done + kLanes, std::max(run.pixels - 1 - kLanes, done + 1))) {
    Vector result = splat(kGreatest ? -kInfinity : 0.0F);
    for (const Tap& tap : run.taps) {
      Vector value;
      Vector between;
      hn::LoadInterleaved2(Floats(), run.input + tap.offset + 2 * done, value, between);
      result = kGreatest ? greater_of(result, value) : hn::Add(result, value);
    }
    store(result, out + done);
  }
  return done > 0 ? run.pixels - 1 : 0;
}

template <bool kGreatest>
void pool_with(WindowRun run, float* out) {
  if (run.channels == 1 && run.pixel_step == 2) {
    const Index done = pool_every_other<kGreatest>(run, out);
    run.input += 2 * done;
    run.pixels -= done;
    out += done;
  }
  if (run.pixel_step == run.channels) run.channels *= std::exchange(run.pixels, 1);
  for (Index pixel = 0; pixel < run.pixels; ++pixel, out += run.channels) {
    const float* in = run.input + pixel * run.pixel_step;
    Index done = 0;
    for (; done + 4 * kLanes <= run.channels; done += 4 * kLanes) {
      pool_vectors<kGreatest, 4>(in + done, run.taps, Whole(), out + done);
    }
    for_each_vector(run.channels - done, [&](Index channel, auto part) HWY_ATTR {
      pool_vectors<kGreatest, 1>(in + done + channel, run.taps, part, out + done + channel);
    });
  }
}

void pool(ir::ScalarOp combine, const WindowRun& run, float* out) {
  (combine == ir::ScalarOp::max ? pool_with<true> : pool_with<false>)(run, out);
}

}  // namespace

void add_window_routines(Routines& routines) {
  routines.filter_line = filter_line;
  routines.pool = pool;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
