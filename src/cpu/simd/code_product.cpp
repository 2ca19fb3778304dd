// Products of 8-bit codes. Highway 1.0 has no dot products of bytes, so those few instructions are written out.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/code_product.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/codes.h"
#include "cpu/simd/vector-inl.h"

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

#undef TIERCEL_X86_VECTORS
#undef TIERCEL_ARM_VECTORS
#define TIERCEL_X86_VECTORS (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
#define TIERCEL_ARM_VECTORS (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

constexpr int kCodeRows = kRegisters / 4;
constexpr int kCodeVectors = CodeRoutines::kVectors;
constexpr Index kCodeWidth = kCodeVectors * kLanes;

// Each of these adds the products of the parts of two words to a lane.

/// int8 times int8.
struct PlainBytes {
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
#if TIERCEL_ARM_VECTORS
    const int8x16_t x = vreinterpretq_s8_s32(a.raw);
    const int8x16_t y = vreinterpretq_s8_s32(b.raw);
    sum.raw = vaddq_s32(
        sum.raw, vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y))), vpaddlq_s16(vmull_high_s8(x, y))));
#else
    TIERCEL_UNROLLED
    for (int shift = 0; shift < 32; shift += 8) {
      sum = hn::Add(sum, hn::Mul(hn::ShiftRight<24>(hn::ShiftLeftSame(a, shift)),
                                 hn::ShiftRight<24>(hn::ShiftLeftSame(b, shift))));
    }
#endif
  }
};

#if TIERCEL_X86_VECTORS
/// uint8 times int8.
struct SaturatingBytes {
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
    IntegerVector pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(a.raw), "v"(b.raw), "v"(hn::Set(Integers(), 0x10001).raw));
  }
};

struct VnniBytes {
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
#if HWY_TARGET <= HWY_AVX3
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
  }
};

struct Shorts {
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
    IntegerVector pairs;
    asm volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(pairs.raw) : "v"(a.raw), "v"(b.raw));
  }
};

bool has_vnni() {
  std::array<unsigned, 4> words{};
  constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
  __get_cpuid_count(7, kIsWide ? 0 : 1, words.data(), &words[1], &words[2], &words[3]);
  return (kIsWide ? words[2] & bit_AVX512VNNI : words[0] & bit_AVXVNNI) != 0;
}
#elif TIERCEL_ARM_VECTORS
struct DotBytes {
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(b.raw));
  }
};
#endif

template <typename Dot, int kRows>
HWY_INLINE void multiply_strip(const CodePanel& panel, Index row, const std::byte* fetch, Index fetch_step) {
  const Integers d;
  IntegerVector sums[kRows][kCodeVectors];
  const Word* a[kRows];
  TIERCEL_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    a[r] = panel.a + (row + r) * panel.depth;
    sums[r][0] = sums[r][1] = hn::Zero(d);
  }
  const Word* b = panel.b;
  const auto step = [&](Index k) HWY_ATTR {
    const IntegerVector weights[kCodeVectors] = {hn::LoadU(d, b), hn::LoadU(d, b + kLanes)};
    b += kCodeWidth;
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const IntegerVector codes = hn::Set(d, a[r][k]);
      Dot::add(sums[r][0], codes, weights[0]);
      Dot::add(sums[r][1], codes, weights[1]);
    }
  };
  const Index depth = panel.depth;
  Index k = 0;
  for (; k + 4 <= depth; k += 4, fetch += fetch_step) {
    __builtin_prefetch(fetch, 0, 2);
    TIERCEL_UNROLLED
    for (int i = 0; i < 4; ++i) step(k + i);
  }
#pragma GCC unroll 1
  for (; k < depth; ++k) step(k);

  TIERCEL_UNROLLED
  for (int v = 0; v < kCodeVectors; ++v) {
    const ExtraSteps extra = panel.extras ? panel.extras[v] : ExtraSteps{};
#pragma GCC unroll 1
    for (Index i = 0; i < extra.count; ++i) {
      const IntegerVector weights = hn::LoadU(d, extra.weights + i * kLanes);
      TIERCEL_UNROLLED
      for (int r = 0; r < kRows; ++r) Dot::add(sums[r][v], hn::Set(d, a[r][extra.positions[i]]), weights);
    }
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) hn::StoreU(sums[r][v], d, panel.c + (row + r) * panel.c_stride + v * kLanes);
  }
}

template <typename Dot>
void multiply_panel(const CodePanel& given) {
  const CodePanel panel = given;  // A copy cannot alias the stores.
  // Each strip fetches its share of the next panel.
  constexpr Index kLine = 64;
  const Index share = divide_up(4 * kCodeWidth * sizeof(Word), std::max<Index>(panel.rows / kCodeRows, 1));
  const Index fetch_step = std::min(share, kLine);
  const auto* fetch = reinterpret_cast<const std::byte*>(panel.next_b);
  Index row = 0;
  for (; row + kCodeRows <= panel.rows; row += kCodeRows, fetch += panel.depth / 4 * fetch_step) {
    multiply_strip<Dot, kCodeRows>(panel, row, fetch, fetch_step);
  }
  for (; row + 2 <= panel.rows; row += 2) multiply_strip<Dot, 2>(panel, row, fetch, 0);
  if (row < panel.rows) multiply_strip<Dot, 1>(panel, row, fetch, 0);
}

bool flip_bytes(Word* words, Index count, bool flips) {
  constexpr auto kTopBits = static_cast<Word>(0x80808080U);
  Word seen = 0;
  if (flips) {
    for (Index i = 0; i < count; ++i) seen |= words[i] ^= kTopBits;
  } else {
    for (Index i = 0; i < count; ++i) seen |= words[i];
  }
  return (seen & kTopBits) != 0;
}

#if TIERCEL_X86_VECTORS
void widen_left(const Word* HWY_RESTRICT in, Index count, Word* HWY_RESTRICT out) {
  constexpr Word kEvenBytes = 0x00FF00FF;
  for (Index i = 0; i < count; ++i) {
    out[2 * i] = in[i] & kEvenBytes;
    out[2 * i + 1] = (in[i] >> 8) & kEvenBytes;
  }
}

void widen_panel(const Word* in, Index depth, Word* out) {
  const hn::Repartition<std::int16_t, Integers> shorts;
  for (Index k = 0; k < depth; ++k, out += kCodeWidth) {
    for (int v = 0; v < kCodeVectors; ++v, in += kLanes, out += kLanes) {
      const auto pairs = hn::BitCast(shorts, hn::LoadU(Integers(), in));
      hn::StoreU(hn::BitCast(Integers(), hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs))), Integers(), out);
      hn::StoreU(hn::BitCast(Integers(), hn::ShiftRight<8>(pairs)), Integers(), out + kCodeWidth);
    }
  }
}

template <typename Code>
void transform_code_tile(const std::byte* const* given, Index channels, std::int16_t* out, Index stride) {
  const hn::FixedTag<std::int16_t, CodeRoutines::kWinogradChannels> d;
  const hn::Rebind<Code, decltype(d)> bytes;
  using Line = std::array<hn::Vec<decltype(d)>, 4>;
  const auto mixed = [](const Line& x) HWY_ATTR {
    return Line{hn::Sub(x[0], x[2]), hn::Add(x[1], x[2]), hn::Sub(x[2], x[1]), hn::Sub(x[1], x[3])};
  };
  for (Index c = 0; c < channels; c += CodeRoutines::kWinogradChannels) {
    std::array<Line, 4> lines;
    TIERCEL_UNROLLED
    for (int y = 0; y < 4; ++y) {
      TIERCEL_UNROLLED
      for (int x = 0; x < 4; ++x) {
        lines[y][x] = hn::PromoteTo(d, hn::LoadU(bytes, reinterpret_cast<const Code*>(given[4 * y + x]) + c));
      }
      lines[y] = mixed(lines[y]);
    }
    TIERCEL_UNROLLED
    for (int x = 0; x < 4; ++x) {
      const Line column = mixed({lines[0][x], lines[1][x], lines[2][x], lines[3][x]});
      TIERCEL_UNROLLED
      for (int y = 0; y < 4; ++y) hn::StoreU(column[y], d, out + (4 * y + x) * stride + c);
    }
  }
}

void transform_code_input(const std::byte* const* pixels, DType dtype, Index channels, std::int16_t* out,
                          Index stride) {
  (dtype == DType::int8 ? transform_code_tile<std::int8_t> : transform_code_tile<std::uint8_t>)(pixels, channels, out,
                                                                                                stride);
}

void transform_code_output(const std::int32_t* in, Index stride, std::int32_t* const* pixels) {
  const Integers d;
  TIERCEL_UNROLLED
  for (Index c = 0; c < kCodeWidth; c += kLanes) {
    IntegerVector halves[2][4];
    TIERCEL_UNROLLED
    for (int x = 0; x < 4; ++x) {
      const auto at = [&](int y) HWY_ATTR { return hn::LoadU(d, in + (4 * y + x) * stride + c); };
      halves[0][x] = hn::Add(hn::Add(at(0), at(1)), at(2));
      halves[1][x] = hn::Sub(hn::Sub(at(1), at(2)), at(3));
    }
    TIERCEL_UNROLLED
    for (int y = 0; y < 2; ++y) {
      const IntegerVector* m = halves[y];
      hn::StoreU(hn::ShiftRight<2>(hn::Add(hn::Add(m[0], m[1]), m[2])), d, pixels[2 * y] + c);
      hn::StoreU(hn::ShiftRight<2>(hn::Sub(hn::Sub(m[1], m[2]), m[3])), d, pixels[2 * y + 1] + c);
    }
  }
}
#endif

template <typename Code, int kCount, typename Columns>
HWY_INLINE void filter_codes(const Code* in, std::span<const Tap> taps, const Word* weights, Index stride,
                             std::int32_t* out, Columns columns) {
  IntegerVector sums[kCount];
  TIERCEL_UNROLLED
  for (int v = 0; v < kCount; ++v) sums[v] = hn::Zero(Integers());
  for (const Tap tap : taps) {
    TIERCEL_UNROLLED
    for (int v = 0; v < kCount; ++v) {
      const IntegerVector codes = load_codes(in + tap.offset + v * kLanes, columns);
      const IntegerVector factors = hn::LoadU(Integers(), weights + tap.number * stride + v * kLanes);
#if TIERCEL_X86_VECTORS
      Shorts::add(sums[v], codes, factors);
#else
      sums[v] = hn::Add(sums[v], hn::Mul(codes, hn::ShiftRight<16>(hn::ShiftLeft<16>(factors))));
#endif
    }
  }
  TIERCEL_UNROLLED
  for (int v = 0; v < kCount; ++v) hn::StoreU(sums[v], Integers(), out + v * kLanes);
}

template <typename Code>
void filter_run(const std::byte* input, const WindowRun& given, const Word* weights, Index stride, std::int32_t* out) {
  const WindowRun run = given;
  for (Index pixel = 0; pixel < run.pixels; ++pixel, out += stride) {
    const Code* in = reinterpret_cast<const Code*>(input) + pixel * run.pixel_step;
    Index c = 0;
    for (; c + 8 * kLanes <= run.channels; c += 8 * kLanes) {
      filter_codes<Code, 8>(in + c, run.taps, weights + c, stride, out + c, Whole());
    }
    for (; c + 2 * kLanes <= run.channels; c += 2 * kLanes) {
      filter_codes<Code, 2>(in + c, run.taps, weights + c, stride, out + c, Whole());
    }
    for_each_vector(run.channels - c, [&](Index more, auto columns) HWY_ATTR {
      filter_codes<Code, 1>(in + c + more, run.taps, weights + c + more, stride, out + c + more, columns);
    });
  }
}

void code_depthwise(const std::byte* input, DType dtype, const WindowRun& run, const Word* weights, Index stride,
                    std::int32_t* out) {
  (dtype == DType::int8 ? filter_run<std::int8_t> : filter_run<std::uint8_t>)(input, run, weights, stride, out);
}

}  // namespace

void add_code_product_routines(CodeRoutines& routines) {
  routines.flip_bytes = flip_bytes;
  routines.depthwise = code_depthwise;
#if TIERCEL_X86_VECTORS
  routines.left_type = DType::uint8;
  routines.saturates = !has_vnni();
  routines.multiply_bytes = routines.saturates ? multiply_panel<SaturatingBytes> : multiply_panel<VnniBytes>;
  routines.multiply_shorts = multiply_panel<Shorts>;
  routines.widen_left = widen_left;
  routines.widen_panel = widen_panel;
  routines.transform_input = transform_code_input;
  routines.transform_output = transform_code_output;
#else
  routines.left_type = DType::int8;
  routines.multiply_bytes = multiply_panel<PlainBytes>;
#if TIERCEL_ARM_VECTORS
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) routines.multiply_bytes = multiply_panel<DotBytes>;
#endif
#endif
}

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
