#pragma once

#include <cstddef>
#include <cstdint>

namespace tiercel::detail::recipes {

enum class Conversion : std::uint8_t {
  copy_1,  ///< Of elements with so many bytes.
  copy_2,
  copy_4,
  flip_sign_bit,  ///< Between uint8 and int8 codes.
  float16_to_float32,
  float32_to_float16,
  float32_to_bfloat16,
  tf32_high,  ///< The nearest tf32 value to a float32.
  tf32_low,   ///< The nearest to what that leaves.
  last = tf32_low
};

/// Of one element.
std::size_t source_size(Conversion conversion);
std::size_t target_size(Conversion conversion);

/// Gives the same bits on every processor. Neither address need be aligned.
void convert(Conversion conversion, const std::byte* in, std::size_t count, std::byte* out);

void multiply(float* values, std::size_t count, float factor);
void multiply(float* values, std::size_t count, const float* factors);

}  // namespace tiercel::detail::recipes
