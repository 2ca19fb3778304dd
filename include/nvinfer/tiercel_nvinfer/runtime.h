#pragma once

#include "tiercel_nvinfer/refitter.h"

namespace nvinfer1 {

class IPluginFactory;

class IRuntime : public detail::Reporting {
 public:
  explicit IRuntime(ILogger& logger) : Reporting(detail::Reporter(logger)) { detail::latest_logger() = &logger; }

  ICudaEngine* deserializeCudaEngine(const void* data, size_t size) noexcept {
    const detail::CallScope scope(reporter_);
    tiercel_engine* engine = nullptr;
    if (!reporter_.check(tiercel_load_bytes(data, size, nullptr, &engine))) return nullptr;
    return ICudaEngine::adopt(engine, reporter_);
  }
#if NV_TENSORRT_MAJOR == 8
  ICudaEngine* deserializeCudaEngine(const void* data, size_t size, IPluginFactory* /*factory*/) noexcept {
    return deserializeCudaEngine(data, size);
  }
#else
  ICudaEngine* deserializeCudaEngine(IStreamReader& reader) {
    const int64_t piece = 1 << 20;
    std::vector<char> bytes;
    for (int64_t count = 1; count > 0;) {
      const size_t start = bytes.size();
      bytes.resize(start + piece);
      count = std::min(reader.read(&bytes[start], piece), piece);
      bytes.resize(start + static_cast<size_t>(count > 0 ? count : 0));
    }
    return deserializeCudaEngine(bytes.data(), bytes.size());
  }
#endif

  void setGpuAllocator(IGpuAllocator* allocator) noexcept { reporter_.allocator = allocator; }
  ILogger* getLogger() const noexcept { return reporter_.logger; }

  void setDLACore(int32_t core) noexcept {
    if (core >= 0) reporter_.warn("setDLACore has no effect: Tiercel does not use a DLA");
  }
  int32_t getDLACore() const noexcept { return -1; }
  int32_t getNbDLACores() const noexcept { return 0; }
  bool setMaxThreads(int32_t /*threads*/) noexcept { return reporter_.warn("setMaxThreads has no effect"), false; }
  int32_t getMaxThreads() const noexcept { return 1; }
  /// An engine of Tiercel's never holds host code.
  void setEngineHostCodeAllowed(bool allowed) noexcept { allows_host_code_ = allowed; }
  bool getEngineHostCodeAllowed() const noexcept { return allows_host_code_; }

 private:
  bool allows_host_code_ = false;
};

inline IRuntime* createInferRuntime(ILogger& logger) noexcept { return new IRuntime(logger); }

}  // namespace nvinfer1
