#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

// Programs count on getting CUDA's runtime with these headers, which do not need it themselves.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#define TIERCEL_HAS_CUDA_RUNTIME
#else
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif

#define TENSORRTAPI
#define TRTNOEXCEPT
#define TRT_DEPRECATED
#define TRT_DEPRECATED_API
#define TRT_DEPRECATED_ENUM

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }
inline int32_t getInferLibMajorVersion() noexcept { return NV_TENSORRT_MAJOR; }
inline int32_t getInferLibMinorVersion() noexcept { return NV_TENSORRT_MINOR; }
inline int32_t getInferLibPatchVersion() noexcept { return NV_TENSORRT_PATCH; }
inline int32_t getInferLibBuildVersion() noexcept { return NV_TENSORRT_BUILD; }

namespace nvinfer1 {

using char_t = char;
using AsciiChar = char;

enum class DataType : int32_t {
  kFLOAT,
  kHALF,
  kINT8,
  kINT32,
  kBOOL,
  kUINT8,
  kFP8,
#if NV_TENSORRT_MAJOR >= 10
  kBF16,
  kINT64,
  kINT4
#endif
};

namespace detail {

/// A template, so that MAX_DIMS can be defined in a header before C++17.
template <typename Size>
struct BasicDims {
  static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  Size d[MAX_DIMS];
};
#if __cplusplus < 201703L
template <typename Size>
constexpr int32_t BasicDims<Size>::MAX_DIMS;
#endif

#if NV_TENSORRT_MAJOR >= 10
using DimSize = int64_t;
#else
using DimSize = int32_t;
#endif

}  // namespace detail

using Dims = detail::BasicDims<detail::DimSize>;
#if NV_TENSORRT_MAJOR >= 10
using Dims64 = Dims;
#else
using Dims32 = Dims;
#endif

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(detail::DimSize first, detail::DimSize second) : Dims{2, {first, second}} {}
};

class DimsHW : public Dims2 {
 public:
  using Dims2::Dims2;
  detail::DimSize& h() { return d[0]; }
  detail::DimSize h() const { return d[0]; }
  detail::DimSize& w() { return d[1]; }
  detail::DimSize w() const { return d[1]; }
};

class Dims3 : public Dims2 {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(detail::DimSize first, detail::DimSize second, detail::DimSize third) : Dims2(first, second) {
    d[nbDims++] = third;
  }
};

class Dims4 : public Dims3 {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(detail::DimSize first, detail::DimSize second, detail::DimSize third, detail::DimSize fourth)
      : Dims3(first, second, third) {
    d[nbDims++] = fourth;
  }
};

enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class EngineCapability : int32_t { kSTANDARD, kSAFETY, kDLA_STANDALONE, kDEFAULT = kSTANDARD };
enum class ProfilingVerbosity : int32_t {
  kLAYER_NAMES_ONLY,
  kNONE,
  kDETAILED,
  kDEFAULT = kLAYER_NAMES_ONLY,
  kVERBOSE = kDETAILED
};
enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS };
enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };

using TensorFormats = uint32_t;
/// Inputs and outputs are always kLINEAR.
enum class TensorFormat : int32_t {
  kLINEAR,
  kCHW2,
  kHWC8,
  kCHW4,
  kCHW16,
  kCHW32,
  kDHWC8,
  kCDHW32,
  kHWC,
  kDLA_LINEAR,
  kDLA_HWC4,
  kHWC16,
  kDHWC
};

enum class ErrorCode : int32_t {
  kSUCCESS,
  kUNSPECIFIED_ERROR,
  kINTERNAL_ERROR,
  kINVALID_ARGUMENT,
  kINVALID_CONFIG,
  kFAILED_ALLOCATION,
  kFAILED_INITIALIZATION,
  kFAILED_EXECUTION,
  kFAILED_COMPUTATION,
  kINVALID_STATE,
  kUNSUPPORTED_STATE
};

/// How many values an enumeration has.
template <typename Enum>
constexpr int32_t EnumMax() noexcept;
template <>
constexpr int32_t EnumMax<DataType>() noexcept {
  return NV_TENSORRT_MAJOR >= 10 ? 10 : 7;
}
template <>
constexpr int32_t EnumMax<OptProfileSelector>() noexcept {
  return 3;
}
template <>
constexpr int32_t EnumMax<TensorFormat>() noexcept {
  return 13;
}

}  // namespace nvinfer1
