#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tiercel/export.h"

namespace tiercel {

/// An element type. The numbers are ONNX's own.
enum class DType : std::uint8_t {
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  // Each of the rest takes one whole byte an element, with its bits at the low end, as in ml_dtypes.
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4_e2m1fn = 23,
  float8_e8m0fnu = 24,
  uint2 = 25,
  int2 = 26,
  float6_e2m3fn = 27,
  float6_e3m2fn = 28,
};

/// Bytes in one element.
TIERCEL_API std::size_t item_size(DType dtype);
/// NumPy's name for the type: "float32", "bool".
TIERCEL_API std::string_view to_string(DType dtype);

/// The sizes of a tensor's axes, outermost first.
using Dims = std::vector<std::int64_t>;

/// How float32 models are computed on a GPU. The CPU computes in fp32 whatever is asked.
/// int8 and fp8 quantise the model on either device, and a GPU computes the rest as in fp16.
enum class Precision : std::uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

TIERCEL_API std::string_view to_string(Precision precision);

}  // namespace tiercel
