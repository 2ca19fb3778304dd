// Between codes and floats.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/code_conversion.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/codes.h"
#include "cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector clamped(Vector x, Bounds bounds) {
  return at_most(at_least(x, splat(bounds.lower)), splat(bounds.upper));
}

template <typename Code>
constexpr Bounds kBoundsOf = {std::numeric_limits<Code>::min(), std::numeric_limits<Code>::max()};

/// A small number plus this is rounded to a whole one, which the low bits hold.
constexpr float kRounder = 0x1.8p23F;

/// Clamps to small bounds, rounds and adds `kRounder`. NaN gives 0.
template <bool kMayBeNan = true>
HWY_INLINE Vector raised_code(Vector x, Bounds bounds) {
  x = clamped(x, bounds);
  return hn::Add(kMayBeNan ? hn::IfThenZeroElse(hn::IsNaN(x), x) : x, splat(kRounder));
}
HWY_INLINE Vector nearest_code(Vector x, Bounds bounds) { return hn::Sub(raised_code(x, bounds), splat(kRounder)); }

template <typename T, typename Columns>
HWY_INLINE Vector load_as_floats(const T* from, Columns columns) {
  if constexpr (std::is_same_v<T, float>) {
    return columns.load(from);
  } else {
    return hn::ConvertTo(Floats(), load_codes(from, columns));
  }
}

/// For codes, the bounds lie within their type's.
template <bool kMayBeNan = true, typename T, typename Columns>
HWY_INLINE void store_floats_as(Vector x, Bounds bounds, T* to, Columns columns) {
  if constexpr (std::is_same_v<T, float>) {
    columns.store(clamped(x, bounds), to);
  } else {
    const hn::Rebind<std::uint8_t, Floats> bytes;
    const auto codes =
        hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Floats>(), raised_code<kMayBeNan>(x, bounds)));
    if constexpr (std::is_same_v<Columns, Whole>) {
      hn::StoreU(codes, bytes, reinterpret_cast<std::uint8_t*>(to));
    } else {
      std::array<std::uint8_t, kLanes> lanes;
      hn::StoreU(codes, bytes, lanes.data());
      std::memcpy(to, lanes.data(), columns.count);
    }
  }
}

template <typename Code>
void read_codes(const std::byte* buffer, Index offset, Index count, void* lanes) {
  const Code* in = reinterpret_cast<const Code*>(buffer) + offset;
  for_each_vector(count, [&](Index i, auto columns) HWY_ATTR {
    columns.store(load_as_floats(in + i, columns), static_cast<float*>(lanes) + i);
  });
}

template <typename Code>
void write_codes(std::byte* buffer, Index offset, Index count, const void* lanes) {
  Code* out = reinterpret_cast<Code*>(buffer) + offset;
  for_each_vector(count, [&](Index i, auto columns) HWY_ATTR {
    store_floats_as(columns.load(static_cast<const float*>(lanes) + i), kBoundsOf<Code>, out + i, columns);
  });
}

/// Adding a power of two whose last place is the code's does the rounding.
HWY_INLINE Vector nearest_float8(Vector x, float greatest, bool is_e5m2) {
  const Vector magnitude = at_most(hn::Abs(x), splat(greatest));
  const Vector power = hn::And(at_least(magnitude, splat(is_e5m2 ? 0x1p-14F : 0x1p-6F)), splat(kInfinity));
  const Vector rounder = hn::Mul(power, splat(is_e5m2 ? 0x1p21F : 0x1p20F));
  return hn::CopySign(hn::Sub(hn::Add(magnitude, rounder), rounder), x);
}

void round_to_codes(const Map& given) {
  const Map map = given;
  const Bounds bounds = {static_cast<float>(lowest(map.to).real()), static_cast<float>(highest(map.to).real())};
  const auto each = [&](const auto& round) HWY_ATTR {
    for_each_vector(map.rows, map.columns, [&](Index row, Index column, auto columns) HWY_ATTR {
      const float* in = static_cast<const float*>(map.in[0].data) + row * map.in[0].stride;
      columns.store(round(columns.load(in + (column & map.in[0].column_mask))),
                    static_cast<float*>(map.out) + row * map.out_stride + column);
    });
  };
  if (is_integer(map.to)) return each([&](Vector x) HWY_ATTR { return nearest_code(x, bounds); });
  each([&](Vector x) HWY_ATTR { return nearest_float8(x, bounds.upper, map.to == DType::float8_e5m2); });
}

/// Calls `visit` with a zero of the C++ type for float32, int8 or uint8.
template <typename Visit>
HWY_INLINE void visit_stored(DType dtype, const Visit& visit) {
  if (dtype == DType::float32) return visit(float{});
  return dtype == DType::int8 ? visit(std::int8_t{}) : visit(std::uint8_t{});
}

template <bool kRounds, typename Residual, typename Out>
HWY_NOINLINE void rescale_as(const Rescaling& given) {
  const Rescaling r = given;  // A copy cannot alias the stores.
  for (Index row = 0; row < r.rows; ++row) {
    const std::int32_t* sums = r.sums + row * r.stride;
    const float* offsets = r.offsets[row];
    const auto* residuals = r.residuals ? reinterpret_cast<const Residual*>(r.residuals[row]) : nullptr;
    auto* out = reinterpret_cast<Out*>(r.out[row]);
    for_each_vector(r.columns, [&](Index c, auto columns) HWY_ATTR {
      const IntegerVector sum = hn::Add(hn::LoadU(Integers(), sums + c), hn::LoadU(Integers(), r.corrections + c));
      Vector x = hn::MulAdd(hn::ConvertTo(Floats(), sum), columns.load(r.scales + c), columns.load(offsets + c));
      if constexpr (kRounds) {
        const Vector code = hn::Sub(raised_code<false>(x, r.code_bounds), splat(kRounder));
        x = hn::MulAdd(code, splat(r.code_scale), splat(r.code_offset));
      }
      if constexpr (!std::is_void_v<Residual>) {
        x = hn::MulAdd(load_as_floats(residuals + c, columns), splat(r.residual_scale), x);
      }
      store_floats_as<std::is_same_v<Residual, float>>(x, r.bounds, out + c, columns);
    });
  }
}

void store_sums(const Rescaling& given) {
  const Rescaling r = given;
  for (Index row = 0; row < r.rows; ++row) {
    const std::int32_t* sums = r.sums + row * r.stride;
    auto* out = reinterpret_cast<std::int32_t*>(r.out[row]);
    for (Index c = 0; c < r.columns; ++c) out[c] = sums[c] + r.corrections[c];
  }
}

void rescale(const Rescaling& r) {
  if (r.out_type == DType::int32) return store_sums(r);
  visit_stored(r.out_type, [&]<typename Out>(Out) HWY_ATTR {
    // The bounds say which kind of byte it is.
    using Stored = std::conditional_t<sizeof(Out) == 1, std::uint8_t, float>;
    if (!r.residuals) return (r.rounds ? rescale_as<true, void, Stored> : rescale_as<false, void, Stored>)(r);
    visit_stored(r.residual_type, [&]<typename Residual>(Residual) HWY_ATTR {
      (r.rounds ? rescale_as<true, Residual, Stored> : rescale_as<false, Residual, Stored>)(r);
    });
  });
}

template <typename Code>
void pool_run(const std::byte* input, const WindowRun& given, float* out) {
  const WindowRun run = given;
  constexpr Index kChunk = 256;
  std::array<Code, kChunk> greatest;
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    for (Index first = 0; first < run.channels; first += kChunk) {
      const Index count = std::min(kChunk, run.channels - first);
      const Code* in = reinterpret_cast<const Code*>(input) + pixel * run.pixel_step + first;
      const hn::CappedTag<Code, 32> d;
      constexpr Index kBytes = hn::MaxLanes(d);
      Index c = 0;
      for (; c + kBytes <= count; c += kBytes) {
        auto best = hn::Set(d, std::numeric_limits<Code>::min());
        for (const Tap tap : run.taps) best = hn::Max(best, hn::LoadU(d, in + tap.offset + c));
        hn::StoreU(best, d, greatest.data() + c);
      }
      for (; c < count; ++c) {
        Code best = std::numeric_limits<Code>::min();
        for (const Tap tap : run.taps) best = std::max(best, in[tap.offset + c]);
        greatest[c] = best;
      }
      read_codes<Code>(reinterpret_cast<const std::byte*>(greatest.data()), 0, count,
                       out + pixel * run.channels + first);
    }
  }
}

void pool_codes(const std::byte* input, DType dtype, const WindowRun& run, float* out) {
  (dtype == DType::int8 ? pool_run<std::int8_t> : pool_run<std::uint8_t>)(input, run, out);
}

/// Calls `visit(k, i, vector, codes)` for each step `k + i` of the depth, where `k` starts a word.
template <int kBits, typename Visit>
HWY_INLINE void for_each_packed(const PackedPanel& panel, Index first, Index end, const Visit& visit) {
  constexpr int kInWord = 32 / kBits;
  const hn::RebindToUnsigned<Floats> d;
  const std::uint32_t* words = panel.codes + first / kInWord * kPanelWidth;
  for (Index k = first; k < end; k += kInWord, words += kPanelWidth) {
    __builtin_prefetch(words + 16 * kPanelWidth);
    TIERCEL_UNROLLED
    for (int i = 0; i < kInWord; ++i) {
      TIERCEL_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v) {
        const auto codes =
            hn::And(hn::ShiftRightSame(hn::LoadU(d, words + v * kLanes), i * kBits), hn::Set(d, (1U << kBits) - 1));
        visit(k, i, v, hn::ConvertTo(Floats(), hn::BitCast(Integers(), codes)));
      }
    }
  }
}

template <int kBits>
void unpack_as(const PackedPanel& given, float* out) {
  const PackedPanel panel = given;
  for (Index first = panel.first, end = 0; first < panel.first + panel.depth; first = end) {
    const Index block = divide(first, panel.block).quotient;
    end = std::min((block + 1) * panel.block, panel.first + panel.depth);
    Vector scales[kPanelVectors];
    Vector zeros[kPanelVectors];
    TIERCEL_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      scales[v] = load(panel.parameters + 2 * block * kPanelWidth + v * kLanes);
      zeros[v] = load(panel.parameters + (2 * block + 1) * kPanelWidth + v * kLanes);
    }
    for_each_packed<kBits>(panel, first, end, [&](Index k, int i, int v, Vector codes) HWY_ATTR {
      store(hn::Mul(hn::Sub(codes, zeros[v]), scales[v]), out + (k + i - panel.first) * kPanelWidth + v * kLanes);
    });
  }
}

template <int kBits>
void multiply_packed_as(const PackedPanel& panel, const float* row, float* out) {
  Vector totals[kPanelVectors];
  std::fill_n(totals, kPanelVectors, zero());
  const float* parameters = panel.parameters;
  for (Index first = 0; first < panel.depth; first += panel.block, parameters += 2 * kPanelWidth) {
    // Two sums for each vector, since one would wait on each addition.
    Vector sums[2][kPanelVectors];
    Vector zeros[kPanelVectors];
    TIERCEL_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      zeros[v] = load(parameters + kPanelWidth + v * kLanes);
      sums[0][v] = sums[1][v] = zero();
    }
    for_each_packed<kBits>(panel, first, first + panel.block, [&](Index k, int i, int v, Vector codes) HWY_ATTR {
      accumulate(sums[i % 2][v], hn::Sub(codes, zeros[v]), splat(row[k + i]));
    });
    TIERCEL_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      totals[v] = hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), load(parameters + v * kLanes), totals[v]);
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) store(totals[v], out + v * kLanes);
}

void unpack(const PackedPanel& panel, float* out) { (panel.bits == 4 ? unpack_as<4> : unpack_as<8>)(panel, out); }

void multiply_packed(const PackedPanel& panel, const float* row, float* out) {
  (panel.bits == 4 ? multiply_packed_as<4> : multiply_packed_as<8>)(panel, row, out);
}

}  // namespace

void add_code_routines(Routines& routines) {
  static const CodeRoutines codes = [] {
    CodeRoutines made{.pool = pool_codes,
                      .rescale = rescale,
                      .read = {read_codes<std::uint8_t>, read_codes<std::int8_t>},
                      .write = {write_codes<std::uint8_t>, write_codes<std::int8_t>},
                      .round = round_to_codes,
                      .unpack = unpack,
                      .multiply_packed = multiply_packed};
    add_code_product_routines(made);
    return made;
  }();
  routines.codes = &codes;
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
