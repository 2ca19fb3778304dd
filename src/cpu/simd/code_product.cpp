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

/// The same in three parts, so that sums may stay in int16 for a while.
struct ShortSums {
  HWY_INLINE static IntegerVector start(IntegerVector a, IntegerVector b) {
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(a.raw) : "v"(a.raw), "v"(b.raw));
    return a;
  }
  HWY_INLINE static void add(IntegerVector& sum, IntegerVector a, IntegerVector b) {
    IntegerVector pairs;
    asm volatile("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(pairs.raw)
                 : "v"(a.raw), "v"(b.raw));
  }
  HWY_INLINE static void finish(IntegerVector sum, std::int32_t* total) {
    asm volatile("vpmaddwd %1, %0, %0" : "+v"(sum.raw) : "v"(hn::Set(Integers(), 0x10001).raw));
    hn::StoreU(hn::Add(sum, hn::LoadU(Integers(), total)), Integers(), total);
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

/// Some rows across one panel.
template <int kRows>
struct CodeStrip {
  const CodePanel& panel;
  const Word* a;
  std::int32_t* c;
  const std::byte* fetch;  ///< Moves on by `fetch_step` every four words.
  Index fetch_step;

  using Sums = IntegerVector[kRows][kCodeVectors];

  template <typename Visit>
  HWY_INLINE static void for_each(const Visit& visit) {
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      visit(r, 0);
      visit(r, 1);
    }
  }

  /// Calls `visit(row, vector, codes, weights)` for one word of each row.
  template <typename Visit>
  HWY_INLINE static void step(const Word* words, Index stride, const Word* b, const Visit& visit) {
    const IntegerVector weights[kCodeVectors] = {hn::LoadU(Integers(), b), hn::LoadU(Integers(), b + kLanes)};
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const IntegerVector codes = hn::Set(Integers(), words[r * stride]);
      visit(r, 0, codes, weights[0]);
      visit(r, 1, codes, weights[1]);
    }
  }

  template <typename Dot>
  HWY_INLINE static void add_step(Sums& sums, const Word* words, Index stride, const Word* b) {
    step(words, stride, b,
         [&](int r, int v, IntegerVector x, IntegerVector y) HWY_ATTR { Dot::add(sums[r][v], x, y); });
  }

  HWY_INLINE void fetch_next() {
    __builtin_prefetch(fetch, 0, 2);
    fetch += fetch_step;
  }

  HWY_INLINE void store_all(const Sums& sums) const {
    for_each([&](int r, int v) HWY_ATTR { hn::StoreU(sums[r][v], Integers(), c + r * panel.c_stride + v * kLanes); });
  }

  /// From the word `first` on, and the extra steps.
  template <typename Dot>
  HWY_INLINE void multiply(Index first = 0) {
    Sums sums;
    for_each([&](int r, int v) HWY_ATTR { sums[r][v] = hn::Zero(Integers()); });
    const Index depth = panel.depth;
    const Word* words = a + first;
    const Word* b = panel.b + first * kCodeWidth;
    for (Index turns = (depth - first) / 4; turns > 0; --turns, words += 4, b += 4 * kCodeWidth) {
      fetch_next();
      TIERCEL_UNROLLED
      for (int i = 0; i < 4; ++i) add_step<Dot>(sums, words + i, depth, b + i * kCodeWidth);
    }
#pragma GCC unroll 1
    for (; words != a + depth; ++words, b += kCodeWidth) add_step<Dot>(sums, words, depth, b);

    TIERCEL_UNROLLED
    for (int v = 0; v < kCodeVectors; ++v) {
      const ExtraSteps extra = panel.extras ? panel.extras[v] : ExtraSteps{};
#pragma GCC unroll 1
      for (Index i = 0; i < extra.count; ++i) {
        const IntegerVector weights = hn::LoadU(Integers(), extra.weights + i * kLanes);
        TIERCEL_UNROLLED
        for (int r = 0; r < kRows; ++r)
          Dot::add(sums[r][v], hn::Set(Integers(), a[r * depth + extra.positions[i]]), weights);
      }
    }
    store_all(sums);
  }

#if TIERCEL_X86_VECTORS
  /// Sums `kWords` words in int16, and adds that to `c`.
  template <int kWords>
  HWY_INLINE void add_group(Index position) const {
    Sums shorts;
    const Word* words = a + position;
    const Word* b = panel.b + position * kCodeWidth;
    step(words, panel.depth, b,
         [&](int r, int v, IntegerVector x, IntegerVector y) HWY_ATTR { shorts[r][v] = ShortSums::start(x, y); });
    TIERCEL_UNROLLED
    for (int i = 1; i < kWords; ++i) add_step<ShortSums>(shorts, words + i, panel.depth, b + i * kCodeWidth);
    for_each([&](int r, int v) HWY_ATTR { ShortSums::finish(shorts[r][v], c + r * panel.c_stride + v * kLanes); });
  }

  HWY_INLINE void multiply_in_pairs() {
    const Index whole = panel.depth / 4 * 4;
    multiply<SaturatingBytes>(whole);
    for (Index k = 0; k < whole; k += 4) {
      fetch_next();
      add_group<2>(k);
      add_group<2>(k + 2);
    }
  }

  HWY_INLINE void follow(const StripPlan plan) {
    Sums sums;
    for_each([&](int r, int v) HWY_ATTR { sums[r][v] = hn::Zero(Integers()); });
    const Word* words = plan.step_words;
#pragma GCC unroll 1
    for (Index i = 0; i < plan.steps; ++i, words += 1 + kRows) {
      if (i % 4 == 0) fetch_next();
      add_step<SaturatingBytes>(sums, words + 1, 1, panel.b + words[0] * kCodeWidth);
    }
    store_all(sums);
#pragma GCC unroll 1
    for (Index i = 0; i < plan.groups; ++i) {
      fetch_next();
      add_group<StripPlan::kGroup>(plan.group_positions[i]);
    }
  }
#endif
};

/// Calls `visit(strip, its first row)` for whole strips, and then for each row that is left.
template <typename Visit>
HWY_INLINE void for_each_strip(const CodePanel& given, const Visit& visit) {
  const CodePanel panel = given;  // A copy cannot alias the stores.
  // Each strip fetches its share of the next panel.
  constexpr Index kLine = 64;
  const Index share = divide_up(4 * kCodeWidth * sizeof(Word), std::max<Index>(panel.rows / kCodeRows, 1));
  const Index fetch_step = std::min(share, kLine);
  const auto* fetch = reinterpret_cast<const std::byte*>(panel.next_b);
  Index row = 0;
  for (; row + kCodeRows <= panel.rows; row += kCodeRows, fetch += panel.depth / 4 * fetch_step) {
    visit(CodeStrip<kCodeRows>{panel, panel.a + row * panel.depth, panel.c + row * panel.c_stride, fetch, fetch_step},
          row);
  }
  for (; row < panel.rows; ++row) {
    visit(CodeStrip<1>{panel, panel.a + row * panel.depth, panel.c + row * panel.c_stride, fetch, 0}, row);
  }
}

template <typename Dot>
HWY_FLATTEN void multiply_panel(const CodePanel& panel) {
  for_each_strip(panel, [](auto strip, Index /*row*/) HWY_ATTR { strip.template multiply<Dot>(); });
}

constexpr auto kTopBits = static_cast<Word>(0x80808080U);

bool has_top_bit(const Word* words, Index count) {
  constexpr Index kBatch = 256;
  for (Index first = 0; first < count; first += kBatch) {
    Word seen = 0;
    for (Index i = first; i < std::min(count, first + kBatch); ++i) seen |= words[i];
    if ((seen & kTopBits) != 0) return true;
  }
  return false;
}

void flip_top_bits(Word* words, Index count) {
  for (Index i = 0; i < count; ++i) words[i] ^= kTopBits;
}

#if TIERCEL_X86_VECTORS
HWY_FLATTEN void multiply_small_weights(const CodePanel& panel) {
  for_each_strip(panel, [](auto strip, Index /*row*/) HWY_ATTR { strip.multiply_in_pairs(); });
}

HWY_FLATTEN void multiply_planned(const CodePanel& panel) {
  for_each_strip(panel, [plans = panel.plans](auto strip, Index row) HWY_ATTR { strip.follow(plans[row]); });
}

/// Codes that add up to no more than this cannot saturate, whatever their weights.
constexpr int kLargestSafeCodes = 256;

/// Appends the steps for one word of each row.
template <int kRows>
HWY_INLINE Word* add_plain_steps(const Word* a, Index depth, Index position, Word* out) {
  constexpr Word kEvenBytes = 0x00FF00FF;
  constexpr Word kToTopBits = (0x7FFF - kLargestSafeCodes) * 0x10001;
  Word raised = 0;
  out[0] = static_cast<Word>(position);
  for (int r = 0; r < kRows; ++r) {
    const Word word = out[1 + r] = a[r * depth + position];
    raised |= (word & kEvenBytes) + ((word >> 8) & kEvenBytes) + kToTopBits;
  }
  if ((raised & static_cast<Word>(0x80008000U)) == 0) return out + 1 + kRows;
  out[1 + kRows] = out[0];
  for (int r = 1; r <= kRows; ++r) {
    out[1 + kRows + r] = out[r] & ~kEvenBytes;
    out[r] &= kEvenBytes;
  }
  return out + 2 * (1 + kRows);
}

template <int kRows>
StripPlan plan_strip(const Word* a, Index depth, Word* room) {
  // A vector holds two groups.
  const hn::FixedTag<Word, 2 * StripPlan::kGroup> words;
  const hn::Repartition<std::int16_t, decltype(words)> shorts;
  std::int32_t* groups = room;
  Word* const first_step = room + depth / StripPlan::kGroup;
  Word* steps = first_step;
  Index k = 0;
  for (; k + 2 * StripPlan::kGroup <= depth; k += 2 * StripPlan::kGroup) {
    auto greatest = hn::Zero(shorts);
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      auto sums = hn::LoadU(words, a + r * depth + k);
      sums.raw = _mm256_maddubs_epi16(sums.raw, _mm256_set1_epi8(1));
      sums = hn::Add(sums, hn::Shuffle1032(sums));
      greatest = hn::Max(greatest, hn::BitCast(shorts, hn::Add(sums, hn::Shuffle2301(sums))));
    }
    const auto large = static_cast<std::uint32_t>(
        _mm256_movemask_epi8(_mm256_cmpgt_epi16(greatest.raw, _mm256_set1_epi16(kLargestSafeCodes))));
    TIERCEL_UNROLLED
    for (int half = 0; half < 2; ++half) {
      const Index first = k + half * StripPlan::kGroup;
      if (((large >> (16 * half)) & 0xFFFFU) == 0) {
        *groups++ = static_cast<std::int32_t>(first);
        continue;
      }
      for (Index i = 0; i < StripPlan::kGroup; ++i) steps = add_plain_steps<kRows>(a, depth, first + i, steps);
    }
  }
  for (; k < depth; ++k) steps = add_plain_steps<kRows>(a, depth, k, steps);
  return {groups - room, room, (steps - first_step) / (1 + kRows), first_step};
}

bool plan_strips(const CodePanel& panel, double most_cost, StripPlan* plans, Word* room) {
  constexpr double kGroupCost = 0.77 * StripPlan::kGroup;
  constexpr double kStepCost = 1.1;
  // The first strip has some slack, since it need not be typical.
  double spare = 0.25 * static_cast<double>(panel.depth * std::min<Index>(panel.rows / 8, kCodeRows));
  for (Index row = 0; row < panel.rows && spare >= 0;) {
    const Index rows = row + kCodeRows <= panel.rows ? kCodeRows : 1;
    const StripPlan plan = plans[row] =
        (rows == 1 ? plan_strip<1> : plan_strip<kCodeRows>)(panel.a + row * panel.depth, panel.depth, room);
    room += plan.step_words - room + plan.steps * (1 + rows);
    const double cost = kGroupCost * static_cast<double>(plan.groups) + kStepCost * static_cast<double>(plan.steps);
    spare += static_cast<double>(rows) * (most_cost * static_cast<double>(panel.depth) - cost);
    row += rows;
  }
  return spare >= 0;
}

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
  routines.has_top_bit = has_top_bit;
  routines.flip_top_bits = flip_top_bits;
  routines.depthwise = code_depthwise;
#if TIERCEL_X86_VECTORS
  routines.left_type = DType::uint8;
  routines.saturates = !has_vnni();
  routines.multiply_bytes = routines.saturates ? multiply_panel<SaturatingBytes> : multiply_panel<VnniBytes>;
  routines.multiply_shorts = multiply_panel<Shorts>;
  routines.multiply_small_weights = multiply_small_weights;
  routines.plan_strips = plan_strips;
  routines.multiply_planned = multiply_planned;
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
