#pragma once

#include <cstdint>

#include "onnx/import.h"

namespace tiercel::quantizer {

/// Scales by channel need the first. FP8, and scales in 16 bits, need the second.
constexpr std::int64_t kOpsetForChannels = 13;
constexpr std::int64_t kOpsetForFp8 = 19;

/// The same model in one of those two opsets, unless its own is as new. Its tensors keep their names.
onnx::Bytes with_opset(const onnx::Source& source, std::int64_t opset);

}  // namespace tiercel::quantizer
