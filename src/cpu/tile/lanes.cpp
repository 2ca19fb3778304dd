#include "cpu/tile/lanes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <type_traits>

#include "cpu/simd/codes.h"

namespace tiercel::cpu {
namespace {

template <typename StoredType, typename LaneType>
struct Plain {
  using Stored = StoredType;
  using Lane = LaneType;
  static Lane widen(Stored value) { return static_cast<Lane>(value); }
  static Stored narrow(Lane value) { return static_cast<Stored>(value); }
};

struct Bool : Plain<std::uint8_t, float> {
  static float widen(std::uint8_t value) { return static_cast<float>(value != 0); }
  static std::uint8_t narrow(float value) { return value != 0 ? 1 : 0; }
};

template <float (*kWiden)(std::uint16_t), std::uint16_t (*kNarrow)(float)>
struct Half : Plain<std::uint16_t, float> {
  static float widen(std::uint16_t bits) { return kWiden(bits); }
  static std::uint16_t narrow(float value) { return kNarrow(value); }
};

template <typename T>
struct Code : Plain<T, float> {
  static T narrow(float value) {
    // Adding this leaves no bits for a fraction.
    constexpr float kRounder = 0x1.8p23F;
    const float bounded = std::clamp<float>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
    return std::isnan(value) ? 0 : static_cast<T>((bounded + kRounder) - kRounder);
  }
};

template <DType kType>
struct Quarter : Plain<std::uint8_t, float> {
  static float widen(std::uint8_t bits) { return from_float8(bits, kType); }
  static std::uint8_t narrow(float value) { return to_float8(value, kType); }
};

template <typename Format>
void combine_into(ir::ScalarOp op, std::byte* buffer, Index base, const Index* offsets, Index count,
                  const void* lanes) {
  using Lane = typename Format::Lane;
  const auto* in = static_cast<const Lane*>(lanes);
  auto* out = reinterpret_cast<typename Format::Stored*>(buffer) + base;
  const auto each = [&](const auto& combine) {
    for (Index i = 0; i < count; ++i) {
      if (offsets[i] >= 0) out[offsets[i]] = Format::narrow(combine(Format::widen(out[offsets[i]]), in[i]));
    }
  };
  switch (op) {
    case ir::ScalarOp::add: return each(std::plus<Lane>());
    case ir::ScalarOp::mul: return each(std::multiplies<Lane>());
    case ir::ScalarOp::min: return each([](Lane a, Lane b) { return a < b || std::isnan(a) ? a : b; });
    default: return each([](Lane a, Lane b) { return a > b || std::isnan(a) ? a : b; });
  }
}

template <typename Format>
Converter make_converter() {
  using Stored = typename Format::Stored;
  using Lane = typename Format::Lane;
  return {
      .read =
          [](const std::byte* buffer, Index offset, Index count, void* lanes) {
            const auto* in = reinterpret_cast<const Stored*>(buffer) + offset;
            std::transform(in, in + count, static_cast<Lane*>(lanes), Format::widen);
          },
      .write =
          [](std::byte* buffer, Index offset, Index count, const void* lanes) {
            const auto* in = static_cast<const Lane*>(lanes);
            std::transform(in, in + count, reinterpret_cast<Stored*>(buffer) + offset, Format::narrow);
          },
      .gather =
          [](const std::byte* buffer, Index base, const Index* offsets, Index count, void* lanes) {
            const auto* in = reinterpret_cast<const Stored*>(buffer) + base;
            auto* out = static_cast<Lane*>(lanes);
            for (Index i = 0; i < count; ++i) out[i] = offsets[i] < 0 ? Lane{} : Format::widen(in[offsets[i]]);
          },
      .scatter =
          [](std::byte* buffer, Index base, const Index* offsets, Index count, const void* lanes) {
            const auto* in = static_cast<const Lane*>(lanes);
            auto* out = reinterpret_cast<Stored*>(buffer) + base;
            for (Index i = 0; i < count; ++i) {
              if (offsets[i] >= 0) out[offsets[i]] = Format::narrow(in[i]);
            }
          },
      .combine = combine_into<Format>,
  };
}

}  // namespace

Converter converter_for(DType stored) {
  switch (stored) {
    case DType::float32: return make_converter<Plain<float, float>>();
    case DType::float64: return make_converter<Plain<double, double>>();
    case DType::float16: return make_converter<Half<from_float16, to_float16>>();
    case DType::bfloat16: return make_converter<Half<from_bfloat16, to_bfloat16>>();
    case DType::float8_e4m3fn: return make_converter<Quarter<DType::float8_e4m3fn>>();
    case DType::float8_e5m2: return make_converter<Quarter<DType::float8_e5m2>>();
    case DType::boolean: return make_converter<Bool>();
    case DType::int8: return make_converter<Plain<std::int8_t, std::int64_t>>();
    case DType::uint8: return make_converter<Plain<std::uint8_t, std::int64_t>>();
    case DType::int16: return make_converter<Plain<std::int16_t, std::int64_t>>();
    case DType::uint16: return make_converter<Plain<std::uint16_t, std::int64_t>>();
    case DType::int32: return make_converter<Plain<std::int32_t, std::int64_t>>();
    case DType::uint32: return make_converter<Plain<std::uint32_t, std::int64_t>>();
    case DType::uint64: return make_converter<Plain<std::uint64_t, std::uint64_t>>();
    default: return make_converter<Plain<std::int64_t, std::int64_t>>();
  }
}

Converter code_converter(const Routines& routines, DType stored) {
  const int is_signed = stored == DType::int8 ? 1 : 0;
  Converter converter = is_signed != 0 ? make_converter<Code<std::int8_t>>() : make_converter<Code<std::uint8_t>>();
  converter.read = routines.codes->read[is_signed];
  converter.write = routines.codes->write[is_signed];
  return converter;
}

void fill_lanes(DType dtype, Scalar value, Index count, void* lanes) {
  visit_lane(dtype, [&]<typename T>(T) {
    std::fill_n(static_cast<T*>(lanes), count,
                std::is_integral_v<T> ? static_cast<T>(value.integer()) : static_cast<T>(value.real()));
  });
}

}  // namespace tiercel::cpu
