#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/window.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// Adds `kTaps` taps that lie side by side, so that each input vector is loaded once for them all.
template <int kPixels, int kTaps, typename Columns>
HWY_INLINE void add_taps(Vector (&sums)[kPixels], const float* in, Index step, const float* weights,
                         Index weight_stride, Columns part) {
  Vector factors[kTaps];
  TIERCEL_UNROLLED
  for (int t = 0; t < kTaps; ++t) factors[t] = part.load(weights + t * weight_stride);
  TIERCEL_UNROLLED
  for (int i = 0; i < kPixels + kTaps - 1; ++i, in += step) {
    const Vector value = part.load(in);
    TIERCEL_UNROLLED
    for (int t = 0; t < kTaps; ++t) {
      if (i - t >= 0 && i - t < kPixels) accumulate(sums[i - t], value, factors[t]);
    }
  }
}

struct Depthwise {
  const float* weights;
  Index weight_stride;
  Landing landing;
};

/// Some pixels by some vectors of channels. The pixels share each load of the weights.
template <int kPixels, int kVectors, int kTaps, typename Columns>
HWY_INLINE void depthwise_tile(const WindowRun& run, Index pixel, Index channel, const Depthwise& how, Columns part) {
  Vector sums[kVectors][kPixels];
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    const Vector bias = how.landing.bias ? part.load(how.landing.bias + channel + v * kLanes) : zero();
    TIERCEL_UNROLLED
    for (int p = 0; p < kPixels; ++p) sums[v][p] = bias;
  }
  const float* const input = run.input + pixel * run.pixel_step + channel;
  for (std::size_t t = 0; t < run.taps.size(); t += kTaps) {
    const float* const weights = how.weights + run.taps[t].number * how.weight_stride + channel;
    TIERCEL_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      add_taps<kPixels, kTaps>(sums[v], input + run.taps[t].offset + v * kLanes, run.pixel_step, weights + v * kLanes,
                               how.weight_stride, part);
    }
  }
  TIERCEL_UNROLLED
  for (int v = 0; v < kVectors; ++v) land_all(sums[v], how.landing, pixel, channel + v * kLanes, part);
}

/// A wide tile reads memory more nearly in order than a long one. The long ones take the channels that are left.
constexpr int kWideVectors = kRegisters / 8;

template <int kPixels, int kVectors, int kTaps>
void depthwise_pixels(const WindowRun& given_run, Index first, Index end, const Depthwise& given) {
  // Copies cannot alias the stores.
  const WindowRun run = given_run;
  const Depthwise how = given;
  const Index wide = run.channels / (kWideVectors * kLanes) * (kWideVectors * kLanes);
  for (; first < end; first += kPixels) {
    if constexpr (kVectors > 1) {
      for (Index channel = 0; channel < wide; channel += kVectors * kLanes) {
        depthwise_tile<kPixels, kVectors, kTaps>(run, first, channel, how, Whole());
      }
    } else {
      for_each_vector(run.channels - wide, [&](Index channel, auto part) HWY_ATTR {
        depthwise_tile<kPixels, 1, kTaps>(run, first, wide + channel, how, part);
      });
    }
  }
}

template <int kVectors, int kTaps, int... kLengths>
HWY_INLINE void depthwise_lengths(const WindowRun& run, const Depthwise& how) {
  Index done = 0;
  const auto take = [&](Index pixels, auto routine) {
    const Index end = done + ((run.pixels - done) & -pixels);
    if (done < end) routine(run, std::exchange(done, end), end, how);
  };
  (take(kLengths, depthwise_pixels<kLengths, kVectors, kTaps>), ...);
}

template <int kTaps>
void depthwise_run(const WindowRun& run, const Depthwise& how) {
  constexpr Index kWide = kWideVectors * kLanes;
  if (run.channels >= kWide) depthwise_lengths<kWideVectors, kTaps, 4, 2, 1>(run, how);
  if (run.channels % kWide != 0) depthwise_lengths<1, kTaps, 8, 4, 2, 1>(run, how);
}

void depthwise(const WindowRun& run, const float* weights, Index weight_stride, const Landing& landing) {
  const Depthwise how = {weights, weight_stride, landing};
  if (run.overlapping_taps == 3) return depthwise_run<3>(run, how);
  if (run.overlapping_taps == 5) return depthwise_run<5>(run, how);
  depthwise_run<1>(run, how);
}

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

template <bool kGreatest>
void pool_with(WindowRun run, float* out) {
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
  routines.depthwise = depthwise;
  routines.filter_line = filter_line;
  routines.pool = pool;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
