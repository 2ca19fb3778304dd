#include "engine/file/recipes/conversion.h"

#include <bit>
#include <cstring>

#include "core/dtype.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tiercel::detail::recipes {
namespace {

constexpr std::uint32_t kMagnitude = 0x7FFFFFFF;
constexpr std::uint32_t kInfinity = 0x7F800000;

/// Functions without branches become vector code.
template <typename From, typename Function>
[[gnu::always_inline]] inline void map(const std::byte* __restrict in, std::size_t count, std::byte* __restrict out,
                                       Function function) {
  for (std::size_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, in + (i * sizeof value), sizeof value);
    const auto result = function(value);
    std::memcpy(out + (i * sizeof result), &result, sizeof result);
  }
}

std::uint32_t where(bool condition, std::uint32_t value) { return value & -static_cast<std::uint32_t>(condition); }
bool is_finite(std::uint32_t bits) { return (bits & kInfinity) != kInfinity; }

/// As in `cuda::derive`: next to the end of the range it cuts off instead.
std::uint32_t high_part(std::uint32_t bits) {
  constexpr std::uint32_t kHalfUnit = 0x1000;
  constexpr std::uint32_t kLowBits = 0x1FFF;
  const std::uint32_t step = where(is_finite(bits), where(is_finite(bits + kHalfUnit), kHalfUnit));
  return (bits + step) & ~where(is_finite(bits), kLowBits);
}

std::uint32_t low_part(std::uint32_t bits) {
  const float rest = std::bit_cast<float>(bits) - std::bit_cast<float>(high_part(bits));
  return where(is_finite(bits), high_part(std::bit_cast<std::uint32_t>(rest)));
}

std::uint16_t nearest_bfloat16(std::uint32_t bits) {
  const bool is_nan = (bits & kMagnitude) > kInfinity;
  return ((bits + where(!is_nan, 0x7FFFU + ((bits >> 16U) & 1U))) >> 16U) | where(is_nan, 0x40);
}

[[gnu::always_inline]] inline void convert_portably(Conversion conversion, const std::byte* in, std::size_t count,
                                                    std::byte* out) {
  using Bits = std::uint32_t;
  switch (conversion) {
    case Conversion::flip_sign_bit:
      return map<std::byte>(in, count, out, [](std::byte code) { return code ^ std::byte{0x80}; });
    case Conversion::float16_to_float32: return map<std::uint16_t>(in, count, out, from_float16);
    case Conversion::float32_to_float16: return map<float>(in, count, out, to_float16);
    case Conversion::float32_to_bfloat16: return map<Bits>(in, count, out, [](Bits x) { return nearest_bfloat16(x); });
    case Conversion::tf32_high: return map<Bits>(in, count, out, [](Bits x) { return high_part(x); });
    case Conversion::tf32_low: return map<Bits>(in, count, out, [](Bits x) { return low_part(x); });
    default: std::memcpy(out, in, count * source_size(conversion));
  }
}

// The instructions for float16 treat a NaN's payload in their own way, so they stop at the first NaN.
#if defined(__x86_64__)
bool has_avx2_and_f16c() {
  unsigned unused = 0;
  unsigned features = 0;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &unused, &unused, &features, &unused) != 0 &&
         (features & bit_F16C) != 0;
}

[[gnu::target("avx2,f16c")]] void convert_with_avx2(Conversion conversion, const std::byte* in, std::size_t count,
                                                    std::byte* out) {
  for (; conversion == Conversion::float32_to_float16 && count >= 8; count -= 8, in += 32, out += 16) {
    __m256 values;
    std::memcpy(&values, in, sizeof values);
    if (_mm256_movemask_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)) != 0) break;
    const __m128i halves = _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(out, &halves, sizeof halves);
  }
  for (; conversion == Conversion::float16_to_float32 && count >= 8; count -= 8, in += 16, out += 32) {
    __m128i halves;
    std::memcpy(&halves, in, sizeof halves);
    const __m256 values = _mm256_cvtph_ps(halves);
    if (_mm256_movemask_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)) != 0) break;
    std::memcpy(out, &values, sizeof values);
  }
  convert_portably(conversion, in, count, out);
}
#elif defined(__aarch64__)
void convert_with_neon(Conversion conversion, const std::byte* in, std::size_t count, std::byte* out) {
  for (; conversion == Conversion::float32_to_float16 && count >= 4; count -= 4, in += 16, out += 8) {
    float32x4_t values;
    std::memcpy(&values, in, sizeof values);
    if (vminvq_u32(vceqq_f32(values, values)) == 0) break;
    const float16x4_t halves = vcvt_f16_f32(values);
    std::memcpy(out, &halves, sizeof halves);
  }
  for (; conversion == Conversion::float16_to_float32 && count >= 4; count -= 4, in += 8, out += 16) {
    float16x4_t halves;
    std::memcpy(&halves, in, sizeof halves);
    const float32x4_t values = vcvt_f32_f16(halves);
    if (vminvq_u32(vceqq_f32(values, values)) == 0) break;
    std::memcpy(out, &values, sizeof values);
  }
  convert_portably(conversion, in, count, out);
}
#endif

}  // namespace

std::size_t source_size(Conversion conversion) {
  switch (conversion) {
    case Conversion::copy_1:
    case Conversion::flip_sign_bit: return 1;
    case Conversion::copy_2:
    case Conversion::float16_to_float32: return 2;
    default: return 4;
  }
}

std::size_t target_size(Conversion conversion) {
  switch (conversion) {
    case Conversion::float32_to_float16:
    case Conversion::float32_to_bfloat16: return 2;
    case Conversion::float16_to_float32: return 4;
    default: return source_size(conversion);
  }
}

void convert(Conversion conversion, const std::byte* in, std::size_t count, std::byte* out) {
#if defined(__aarch64__)
  convert_with_neon(conversion, in, count, out);
#else
#if defined(__x86_64__)
  static const bool has_avx2 = has_avx2_and_f16c();
  if (has_avx2) return convert_with_avx2(conversion, in, count, out);
#endif
  convert_portably(conversion, in, count, out);
#endif
}

void multiply(float* values, std::size_t count, float factor) {
  for (std::size_t i = 0; i < count; ++i) values[i] *= factor;
}

void multiply(float* values, std::size_t count, const float* factors) {
  for (std::size_t i = 0; i < count; ++i) values[i] *= factors[i];
}

}  // namespace tiercel::detail::recipes
