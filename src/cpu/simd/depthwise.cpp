#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/depthwise.cpp"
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

/// Two lines of some pixels, by one vector of channels. The lines share each load of the input.
template <int kPixels, int kTaps, typename Columns>
HWY_INLINE void pair_tile(const WindowLines& pair, Index pixel, Index channel, const Depthwise& how, Columns part) {
  Vector sums[2][kPixels];
  const Vector bias = how.landing.bias ? part.load(how.landing.bias + channel) : zero();
  TIERCEL_UNROLLED
  for (int p = 0; p < kPixels; ++p) sums[0][p] = sums[1][p] = bias;

  const Index left = pixel - pair.pad;
  const float* weights = how.weights + channel;
  Vector factors[kTaps][kTaps];
  TIERCEL_UNROLLED
  for (int line = 0; line <= kTaps; ++line) {
    TIERCEL_UNROLLED
    for (int t = 0; line < kTaps && t < kTaps; ++t, weights += how.weight_stride) factors[line][t] = part.load(weights);
    const float* const in = pair.lines[line] + channel;
    TIERCEL_UNROLLED
    for (int i = 0; i < kPixels + kTaps - 1; ++i) {
      if (i < kTaps / 2 ? left + i < 0 : i >= kPixels + kTaps / 2 && left + i >= pair.width) continue;
      const Vector value = part.load(in + (left + i) * pair.pixel_step);
      TIERCEL_UNROLLED
      for (int t = 0; t < kTaps; ++t) {
        if (i - t < 0 || i - t >= kPixels) continue;
        if (line < kTaps) accumulate(sums[0][i - t], value, factors[line][t]);
        if (line > 0) accumulate(sums[1][i - t], value, factors[line - 1][t]);
      }
    }
  }
  land_all(sums[0], how.landing, pixel, channel, part);
  land_all(sums[1], how.landing, pair.pixels + pixel, channel, part);
}

template <int kPixels, int kTaps>
void pair_pixels(const WindowLines& given_pair, Index first, Index end, const Depthwise& given) {
  // Copies cannot alias the stores.
  const WindowLines pair = given_pair;
  const Depthwise how = given;
  for (; first < end; first += kPixels) {
    for_each_vector(pair.channels, [&](Index channel, auto part)
                                       HWY_ATTR { pair_tile<kPixels, kTaps>(pair, first, channel, how, part); });
  }
}

template <int kTaps>
void pair_run(const WindowLines& pair, const Depthwise& how) {
  constexpr std::array kRoutines = {pair_pixels<1, kTaps>, pair_pixels<2, kTaps>, pair_pixels<3, kTaps>};
  const Index rest = pair.pixels % 4;
  pair_pixels<4, kTaps>(pair, 0, pair.pixels - rest, how);
  if (rest > 0) kRoutines[rest - 1](pair, pair.pixels - rest, pair.pixels, how);
}

void depthwise_pair(const WindowLines& pair, const float* weights, Index weight_stride, const Landing& landing) {
  (pair.size == 3 ? pair_run<3> : pair_run<5>)(pair, {weights, weight_stride, landing});
}

}  // namespace

void add_depthwise_routines(Routines& routines) {
  routines.depthwise = depthwise;
  routines.depthwise_pair = depthwise_pair;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
