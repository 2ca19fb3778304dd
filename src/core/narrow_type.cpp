#include "core/narrow_type.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/fail.h"

namespace tiercel {
namespace {

/// Which codes are not finite numbers.
enum class Specials : std::uint8_t { none, ieee, top_is_nan, negative_zero_is_nan };

/// An integer has no exponent.
struct Format {
  DType dtype;
  bool is_signed;
  int exponent_bits;
  int mantissa_bits;
  int bias = 0;
  Specials specials = Specials::none;

  [[nodiscard]] int codes() const { return (is_signed ? 2 : 1) << (exponent_bits + mantissa_bits); }
};

constexpr auto kFormats = std::to_array<Format>({
    {DType::float8_e4m3fn, true, 4, 3, 7, Specials::top_is_nan},
    {DType::float8_e4m3fnuz, true, 4, 3, 8, Specials::negative_zero_is_nan},
    {DType::float8_e5m2, true, 5, 2, 15, Specials::ieee},
    {DType::float8_e5m2fnuz, true, 5, 2, 16, Specials::negative_zero_is_nan},
    {DType::float8_e8m0fnu, false, 8, 0, 127, Specials::top_is_nan},
    {DType::float6_e2m3fn, true, 2, 3, 1},
    {DType::float6_e3m2fn, true, 3, 2, 3},
    {DType::float4_e2m1fn, true, 2, 1, 1},
    {DType::int4, true, 0, 3},
    {DType::uint4, false, 0, 4},
    {DType::int2, true, 0, 1},
    {DType::uint2, false, 0, 2},
});

const Format& format_of(DType dtype) {
  const auto* format = std::ranges::find(kFormats, dtype, &Format::dtype);
  expect(format != kFormats.end(), "a narrow type");
  return *format;
}

double value_of(const Format& format, int code) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const int magnitudes = 1 << (format.exponent_bits + format.mantissa_bits);
  const int magnitude = code % magnitudes;
  const bool is_negative = code >= magnitudes;
  if (format.exponent_bits == 0) return is_negative ? magnitude - magnitudes : magnitude;

  const double sign = is_negative ? -1 : 1;
  const int one = 1 << format.mantissa_bits;
  const int exponent = magnitude / one;
  const int mantissa = magnitude % one;
  if (format.specials == Specials::top_is_nan && magnitude == magnitudes - 1) return kNan;
  if (format.specials == Specials::negative_zero_is_nan && code == magnitudes) return kNan;
  if (format.specials == Specials::ieee && magnitude >= magnitudes - one) {
    return mantissa == 0 ? sign * std::numeric_limits<double>::infinity() : kNan;
  }
  const bool is_subnormal = exponent == 0 && format.mantissa_bits > 0;
  const int power = (is_subnormal ? 1 : exponent) - format.bias - format.mantissa_bits;
  return sign * std::ldexp(is_subnormal ? mantissa : one + mantissa, power);
}

}  // namespace

bool NarrowType::is_float(DType dtype) { return format_of(dtype).exponent_bits > 0; }

NarrowType::NarrowType(DType dtype) : is_float_(is_float(dtype)) {
  const Format& format = format_of(dtype);
  for (int code = 0; code < std::ssize(values_); ++code) {
    const double value = values_[code] = value_of(format, code % format.codes());
    const bool is_negative_zero = value == 0 && code != 0;
    if (code < format.codes() && std::isfinite(value) && !is_negative_zero) ascending_.push_back(code);
  }
  std::ranges::sort(ascending_, {}, [&](std::uint8_t code) { return values_[code]; });
}

std::optional<std::uint8_t> NarrowType::encode(double value) const {
  if (!is_float_ || !std::isfinite(value)) {
    const auto* found = std::ranges::find_if(
        values_, [&](double own) { return own == value || (std::isnan(own) && std::isnan(value)); });
    return found == values_.end() ? std::nullopt : std::optional<std::uint8_t>(found - values_.begin());
  }
  const double largest = values_[ascending_.back()];
  const double overflow = largest + ((largest - values_[ascending_.end()[-2]]) / 2);
  const bool rounds_past = std::abs(value) > overflow || (std::abs(value) == overflow && ascending_.back() % 2 == 1);
  if (rounds_past || (value <= 0 && values_[ascending_.front()] > 0)) return std::nullopt;
  const auto above = std::ranges::lower_bound(ascending_.begin() + 1, ascending_.end() - 1, value, {},
                                              [&](std::uint8_t code) { return values_[code]; });
  const double middle = (values_[above[-1]] + values_[*above]) / 2;
  return value > middle || (value == middle && *above % 2 == 0) ? *above : above[-1];
}

}  // namespace tiercel
