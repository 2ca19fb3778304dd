#pragma once

#include <array>

#include "tiercel/types.h"

namespace tiercel {

inline constexpr std::array kPrecisions{Precision::fp32, Precision::tf32, Precision::fp16,
                                        Precision::bf16, Precision::int8, Precision::fp8};

constexpr bool is_8_bit(Precision precision) { return precision == Precision::int8 || precision == Precision::fp8; }

/// What a back end is asked for. The 8 bits are in the model's own nodes by then.
constexpr Precision float_precision(Precision precision) { return is_8_bit(precision) ? Precision::fp16 : precision; }

}  // namespace tiercel
