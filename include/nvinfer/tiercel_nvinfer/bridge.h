// Between TensorRT's conventions and the C interface: a failure is logged, and returned as false, null or -1.
#pragma once

#include <tiercel/c_api.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "tiercel_nvinfer/callbacks.h"

namespace nvinfer1 {
namespace detail {

template <typename T>
using Handle = std::unique_ptr<T, void (*)(T*)>;
using Shape = std::vector<int64_t>;

template <typename Flag>
uint32_t bit_of(Flag flag) {
  return 1U << static_cast<uint32_t>(flag);
}

inline std::string quote(const char* name) { return name != nullptr ? "'" + std::string(name) + "'" : "(null)"; }

inline Dims no_dims() { return Dims{-1, {}}; }
inline bool is_valid(const Dims& dims) { return dims.nbDims >= 0 && dims.nbDims <= Dims::MAX_DIMS; }
inline Shape shape_of(const Dims& dims) { return Shape(dims.d, dims.d + dims.nbDims); }
inline bool is_known(const Shape& shape) { return std::find(shape.begin(), shape.end(), -1) == shape.end(); }

inline Dims dims_of(const int64_t* sizes, size_t rank) {
  if (rank > static_cast<size_t>(Dims::MAX_DIMS)) return no_dims();
  Dims dims{static_cast<int32_t>(rank), {}};
  for (size_t axis = 0; axis < rank; ++axis) dims.d[axis] = static_cast<DimSize>(sizes[axis]);
  return dims;
}
inline Dims dims_of(const tiercel_tensor_info& info) {
  return info.has_rank ? dims_of(info.shape, info.rank) : no_dims();
}

/// TensorRT 8 gives a model's int64 inputs and outputs as int32.
inline bool is_narrowed(const tiercel_tensor_info& info) {
  return NV_TENSORRT_MAJOR == 8 && info.dtype == TIERCEL_INT64;
}

/// False where DataType has nothing of the same bytes.
inline bool find_type(tiercel_dtype dtype, DataType& type) {
  switch (dtype) {
    case TIERCEL_FLOAT32: return type = DataType::kFLOAT, true;
    case TIERCEL_FLOAT16: return type = DataType::kHALF, true;
    case TIERCEL_INT8: return type = DataType::kINT8, true;
    case TIERCEL_INT32: return type = DataType::kINT32, true;
    case TIERCEL_BOOL: return type = DataType::kBOOL, true;
    case TIERCEL_UINT8: return type = DataType::kUINT8, true;
    case TIERCEL_FLOAT8_E4M3FN: return type = DataType::kFP8, true;
#if NV_TENSORRT_MAJOR >= 10
    case TIERCEL_BFLOAT16: return type = DataType::kBF16, true;
    case TIERCEL_INT64: return type = DataType::kINT64, true;
#else
    case TIERCEL_INT64: return type = DataType::kINT32, true;
#endif
    default: return false;
  }
}

inline DataType type_of(const tiercel_tensor_info& info) {
  DataType type = DataType::kFLOAT;
  find_type(info.dtype, type);
  return type;
}

inline std::atomic<ILogger*>& latest_logger() {
  static std::atomic<ILogger*> logger(nullptr);
  return logger;
}

/// An object's logger, error recorder and GPU allocator, which those that it makes inherit.
class Reporter {
 public:
  explicit Reporter(ILogger& given) : logger(&given) {}

  void warn(const std::string& message) const { logger->log(ILogger::Severity::kWARNING, message.c_str()); }
  /// Always false.
  bool refuse(const std::string& message, ErrorCode code = ErrorCode::kINVALID_ARGUMENT) const {
    if (recorder != nullptr) recorder->reportError(code, message.c_str());
    logger->log(ILogger::Severity::kERROR, message.c_str());
    return false;
  }
  /// Takes a C function's result, and says whether it succeeded.
  bool check(tiercel_error* error) const {
    if (error == nullptr) return true;
    const Handle<tiercel_error> held(error, tiercel_error_destroy);
    return refuse(tiercel_error_message(error), code_of(tiercel_error_code(error)));
  }

  ILogger* logger;
  IErrorRecorder* recorder = nullptr;
  IGpuAllocator* allocator = nullptr;

 private:
  static ErrorCode code_of(tiercel_code code) {
    switch (code) {
      case TIERCEL_INVALID_ARGUMENT: return ErrorCode::kINVALID_ARGUMENT;
      case TIERCEL_UNSUPPORTED: return ErrorCode::kUNSUPPORTED_STATE;
      case TIERCEL_BUSY: return ErrorCode::kINVALID_STATE;
      case TIERCEL_OUT_OF_MEMORY: return ErrorCode::kFAILED_ALLOCATION;
      case TIERCEL_DEVICE: return ErrorCode::kFAILED_EXECUTION;
      case TIERCEL_OVERFLOW: return ErrorCode::kFAILED_COMPUTATION;
      case TIERCEL_INTERNAL: return ErrorCode::kINTERNAL_ERROR;
      default: return ErrorCode::kUNSPECIFIED_ERROR;
    }
  }
};

/// Tiercel has one log and one allocator for the process. During a call on an object, they are that object's.
class CallScope {
 public:
  explicit CallScope(const Reporter& reporter) : reporter_(reporter), outer_(thread_logger()) {
    static const bool forwards = reporter.check(tiercel_set_log_callback(forward, nullptr, nullptr));
    static_cast<void>(forwards);
    thread_logger() = reporter.logger;
    if (reporter.allocator == nullptr || !reporter.check(tiercel_find_device("auto", &device_))) return;
    if (device_.kind != TIERCEL_CUDA) return;
    reporter.check(tiercel_set_allocator(device_, allocate, release, reporter.allocator, nullptr));
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() {
    if (device_.kind == TIERCEL_CUDA)
      reporter_.check(tiercel_set_allocator(device_, nullptr, nullptr, nullptr, nullptr));
    thread_logger() = outer_;
  }

 private:
  static ILogger*& thread_logger() {
    static thread_local ILogger* logger = nullptr;
    return logger;
  }
  static void forward(void* /*user*/, tiercel_log_level level, const char* message) {
    const bool is_warning = level == TIERCEL_LOG_WARNING;
    if (thread_logger() != nullptr) {
      thread_logger()->log(is_warning ? ILogger::Severity::kWARNING : ILogger::Severity::kINFO, message);
    } else if (is_warning) {
      std::fprintf(stderr, "tiercel: warning: %s\n", message);
    }
  }
  static void* allocate(void* user, size_t bytes, size_t alignment) {
    return static_cast<IGpuAllocator*>(user)->allocate(bytes, alignment, 0);
  }
  static void release(void* user, void* memory, size_t /*bytes*/) {
    static_cast<IGpuAllocator*>(user)->deallocate(memory);
  }

  const Reporter& reporter_;
  ILogger* outer_;
  tiercel_device device_ = {TIERCEL_CPU, 0};
};

/// What a program ends with `delete`.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
#if NV_TENSORRT_MAJOR == 8
  void destroy() noexcept { delete this; }
#endif
};

class Reporting : public Object {
 public:
  void setErrorRecorder(IErrorRecorder* recorder) noexcept {
    if (recorder != nullptr) recorder->incRefCount();
    if (reporter_.recorder != nullptr) reporter_.recorder->decRefCount();
    reporter_.recorder = recorder;
  }
  IErrorRecorder* getErrorRecorder() const noexcept { return reporter_.recorder; }
  ~Reporting() override { setErrorRecorder(nullptr); }

 protected:
  explicit Reporting(const Reporter& reporter) : reporter_(reporter) {
    if (reporter_.recorder != nullptr) reporter_.recorder->incRefCount();
  }

  Reporter reporter_;
};

}  // namespace detail

class IHostMemory : public detail::Object {
 public:
  /// Null is no bytes.
  explicit IHostMemory(tiercel_bytes* bytes) : bytes_(bytes, tiercel_bytes_destroy) {}

  void* data() const noexcept { return const_cast<char*>(bytes_ ? tiercel_bytes_data(bytes_.get()) : ""); }
  size_t size() const noexcept { return tiercel_bytes_size(bytes_.get()); }
  DataType type() const noexcept { return DataType::kINT8; }

 private:
  detail::Handle<tiercel_bytes> bytes_;
};

}  // namespace nvinfer1

/// That of the latest builder or runtime.
inline nvinfer1::ILogger* getLogger() noexcept { return nvinfer1::detail::latest_logger(); }
