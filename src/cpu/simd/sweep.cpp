#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sweep.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

/// Output pixels that are a dilation apart, so that their windows share columns.
struct Leg {
  Index pixel;   ///< The first.
  Index pixels;  ///< At least 1.
  bool starts_outside;
  bool ends_outside;
};

/// One vector of channels along a leg. The weights stay in registers, and each column of the input is loaded once.
template <int kStride, typename Columns>
HWY_INLINE void sweep_leg(const WindowLines& line, const Leg& leg, Index channel, const float* weights,
                          Index weight_stride, const Landing& landing, Columns part) {
  Vector factors[3][3];
  TIERCEL_UNROLLED
  for (int t = 0; t < 9; ++t) factors[t / 3][t % 3] = part.load(weights + t * weight_stride + channel);
  const Vector bias = landing.bias ? part.load(landing.bias + channel) : zero();
  const Vector lower = splat(landing.clamps ? landing.lower : -kInfinity);
  const Vector upper = splat(landing.clamps ? landing.upper : kInfinity);

  const Index step = line.dilation * line.pixel_step;
  Index at = (leg.pixel * kStride - line.pad) * line.pixel_step + channel;
  const auto take_column = [&](const auto& use) HWY_ATTR {
    TIERCEL_UNROLLED
    for (int y = 0; y < 3; ++y) use(part.load(line.lines[y] + at), factors[y]);
    at += step;
  };
  Index pixel = leg.pixel;
  const auto land = [&](Vector sum) HWY_ATTR {
    if (landing.residuals) sum = hn::Add(sum, part.load(landing.residuals[pixel] + channel));
    part.store(at_most(at_least(sum, lower), upper), landing.rows[pixel] + channel);
    pixel += line.dilation;
  };

  Vector sum = bias;
  if (leg.starts_outside) {
    at += step;
  } else {
    take_column([&](Vector value, const Vector* by) HWY_ATTR { sum = hn::MulAdd(value, by[0], sum); });
  }
  Vector next = bias;
  const auto take_middle = [&]() HWY_ATTR {
    take_column([&](Vector value, const Vector* by) HWY_ATTR {
      sum = hn::MulAdd(value, by[1], sum);
      if constexpr (kStride == 1) next = hn::MulAdd(value, by[0], next);
    });
  };
  if constexpr (kStride == 1) take_middle();
  for (Index left = leg.pixels - (leg.ends_outside ? 1 : 0); left > 0; --left) {
    if constexpr (kStride == 2) take_middle();
    Vector whole = std::exchange(sum, std::exchange(next, bias));
    take_column([&](Vector value, const Vector* by) HWY_ATTR {
      whole = hn::MulAdd(value, by[2], whole);
      sum = hn::MulAdd(value, by[2 - kStride], sum);
      if constexpr (kStride == 1) next = hn::MulAdd(value, by[0], next);
    });
    land(whole);
  }
  if (!leg.ends_outside) return;
  if constexpr (kStride == 2) take_middle();
  land(sum);
}

template <int kStride>
void sweep_line(const WindowLines& given_line, const float* weights, Index weight_stride,
                const Landing& given_landing) {
  // Copies cannot alias the stores.
  const WindowLines line = given_line;
  const Landing landing = given_landing;
  for (Index phase = 0; phase < std::min(line.dilation, line.pixels); ++phase) {
    for (Index pixel = phase; pixel < line.pixels; pixel += line.leg * line.dilation) {
      const Index pixels = std::min(line.leg, divide(line.pixels - 1 - pixel, line.dilation).quotient + 1);
      const Index first = pixel * kStride - line.pad;
      const Index last = first + ((pixels - 1) * kStride + 2) * line.dilation;
      const Leg leg = {pixel, pixels, first < 0, last >= line.width};
      for_each_vector(line.channels, [&](Index channel, auto part) HWY_ATTR {
        sweep_leg<kStride>(line, leg, channel, weights, weight_stride, landing, part);
      });
    }
  }
}

void depthwise_line(const WindowLines& line, const float* weights, Index weight_stride, const Landing& landing) {
  (line.stride == 1 ? sweep_line<1> : sweep_line<2>)(line, weights, weight_stride, landing);
}

}  // namespace

void add_sweep_routines(Routines& routines) { routines.depthwise_line = depthwise_line; }

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
