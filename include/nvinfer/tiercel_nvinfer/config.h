#pragma once

#include <array>
#include <map>

#include "tiercel_nvinfer/bridge.h"

namespace nvinfer1 {

using BuilderFlags = uint32_t;
enum class BuilderFlag : int32_t {
  kFP16,
  kINT8,
  kDEBUG,
  kGPU_FALLBACK,
#if NV_TENSORRT_MAJOR == 8
  kSTRICT_TYPES,
#endif
  kREFIT,
  kDISABLE_TIMING_CACHE,
  kTF32,
  kSPARSE_WEIGHTS,
  kSAFETY_SCOPE,
  kOBEY_PRECISION_CONSTRAINTS,
  kPREFER_PRECISION_CONSTRAINTS,
  kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS,
#if NV_TENSORRT_MAJOR == 8
  kENABLE_TACTIC_HEURISTIC,
#endif
  kVERSION_COMPATIBLE,
  kEXCLUDE_LEAN_RUNTIME,
  kFP8,
  kERROR_ON_TIMING_CACHE_MISS,
  kBF16,
  kDISABLE_COMPILATION_CACHE,
  kSTRIP_PLAN,
  kREFIT_IDENTICAL,
  kWEIGHT_STREAMING,
  kINT4
};

enum class MemoryPoolType : int32_t {
  kWORKSPACE,
  kDLA_MANAGED_SRAM,
  kDLA_LOCAL_DRAM,
  kDLA_GLOBAL_DRAM,
  kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY
};
enum class DeviceType : int32_t { kGPU, kDLA };
using TacticSources = uint32_t;
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
enum class PreviewFeature : int32_t {
  kFASTER_DYNAMIC_SHAPES_0805,
  kDISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805,
  kPROFILE_SHARING_0806,
  kALIASED_PLUGIN_IO_10_03
};

class IOptimizationProfile {
 public:
  explicit IOptimizationProfile(const detail::Reporter& reporter) : reporter_(reporter) {}

  bool setDimensions(const char* input, OptProfileSelector which, const Dims& dims) noexcept {
    if (input == nullptr || !detail::is_valid(dims) ||
        std::any_of(dims.d, dims.d + dims.nbDims, [](detail::DimSize size) { return size < 0; })) {
      is_spoilt_ = true;
      return reporter_.refuse("a profile's shape for " + detail::quote(input) +
                              " needs a valid rank and no negative size");
    }
    const Range unset = {{detail::no_dims(), detail::no_dims(), detail::no_dims()}};
    ranges_.emplace(input, unset).first->second[static_cast<size_t>(which)] = dims;
    return true;
  }
  Dims getDimensions(const char* input, OptProfileSelector which) const noexcept {
    const auto found = ranges_.find(input != nullptr ? input : "");
    return found != ranges_.end() ? found->second[static_cast<size_t>(which)] : detail::no_dims();
  }
  bool isValid() const noexcept {
    for (const auto& entry : ranges_) {
      if (!is_ordered(entry.second)) return false;
    }
    return !is_spoilt_;
  }

  /// An input whose values set a size needs no range, so these are only kept.
  bool setShapeValues(const char* input, OptProfileSelector which, const int32_t* values, int32_t count) noexcept {
    if (input == nullptr || count < 0 || (values == nullptr && count > 0)) {
      return reporter_.refuse("setShapeValues needs a name and its values");
    }
    values_[input][static_cast<size_t>(which)].assign(values, values + count);
    return true;
  }
  int32_t getNbShapeValues(const char* input) const noexcept {
    const auto found = values_.find(input != nullptr ? input : "");
    if (found == values_.end()) return -1;
    return static_cast<int32_t>(std::max({found->second[0].size(), found->second[1].size(), found->second[2].size()}));
  }
  const int32_t* getShapeValues(const char* input, OptProfileSelector which) const noexcept {
    const auto found = values_.find(input != nullptr ? input : "");
    return found != values_.end() ? found->second[static_cast<size_t>(which)].data() : nullptr;
  }
  /// A further profile takes no memory.
  bool setExtraMemoryTarget(float target) noexcept {
    return target >= 0 && target <= 1 && (memory_target_ = target, true);
  }
  float getExtraMemoryTarget() const noexcept { return memory_target_; }

 private:
  friend class IBuilder;
  using Range = std::array<Dims, 3>;

  static bool is_ordered(const Range& range) {
    if (range[0].nbDims < 0 || range[1].nbDims != range[0].nbDims || range[2].nbDims != range[0].nbDims) return false;
    for (int32_t axis = 0; axis < range[0].nbDims; ++axis) {
      if (range[0].d[axis] > range[1].d[axis] || range[1].d[axis] > range[2].d[axis]) return false;
    }
    return true;
  }

  detail::Reporter reporter_;
  std::map<std::string, Range> ranges_;
  std::map<std::string, std::array<std::vector<int32_t>, 3>> values_;
  float memory_target_ = 1;
  bool is_spoilt_ = false;
};

/// It stays empty: Tiercel keeps its timings in a cache on disk by itself.
class ITimingCache : public detail::Object {
 public:
  IHostMemory* serialize() const noexcept { return new IHostMemory(nullptr); }
  bool combine(const ITimingCache& /*other*/, bool /*ignores_mismatch*/) noexcept { return true; }
  bool reset() noexcept { return true; }
};

/// A setting that Tiercel has no use for is kept for its getter, and gets a warning.
class IBuilderConfig : public detail::Object {
 public:
  explicit IBuilderConfig(const detail::Reporter& reporter) : reporter_(reporter) {}

  void setFlags(BuilderFlags flags) noexcept { flags_ = flags; }
  BuilderFlags getFlags() const noexcept { return flags_; }
  void setFlag(BuilderFlag flag) noexcept { flags_ |= detail::bit_of(flag); }
  void clearFlag(BuilderFlag flag) noexcept { flags_ &= ~detail::bit_of(flag); }
  bool getFlag(BuilderFlag flag) const noexcept { return (flags_ & detail::bit_of(flag)) != 0; }

  int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept {
    if (profile == nullptr) return reporter_.refuse("the profile is null"), -1;
    if (!profiles_.empty())
      reporter_.warn("an engine has one profile, so it will cover the ranges of all that were added");
    profiles_.push_back(profile);
    return getNbOptimizationProfiles() - 1;
  }
  int32_t getNbOptimizationProfiles() const noexcept { return static_cast<int32_t>(profiles_.size()); }
  void setProgressMonitor(IProgressMonitor* monitor) noexcept { monitor_ = monitor; }
  IProgressMonitor* getProgressMonitor() const noexcept { return monitor_; }

  // What these ask for is always so: the tuner has a stream, a cache and kernels' names of its own, and an engine is
  // compiled again where its plan does not fit.
  void setProfileStream(cudaStream_t stream) noexcept { stream_ = stream; }
  cudaStream_t getProfileStream() const noexcept { return stream_; }
  ITimingCache* createTimingCache(const void* /*data*/, size_t /*size*/) const noexcept { return new ITimingCache; }
  bool setTimingCache(const ITimingCache& /*cache*/, bool /*ignores_mismatch*/) noexcept { return true; }
  const ITimingCache* getTimingCache() const noexcept { return &timing_cache_; }
  void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept { verbosity_ = verbosity; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return verbosity_; }
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept { compatibility_ = level; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept { return compatibility_; }

  void setMemoryPoolLimit(MemoryPoolType pool, size_t bytes) noexcept {
    reporter_.warn("a memory limit has no effect: Tiercel plans its own memory");
    limits_[pool] = bytes;
  }
  size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept {
    return limits_.count(pool) > 0 ? limits_.at(pool) : SIZE_MAX;
  }
  void setBuilderOptimizationLevel(int32_t level) noexcept { ignore("setBuilderOptimizationLevel"), level_ = level; }
  int32_t getBuilderOptimizationLevel() const noexcept { return level_; }
  void setAvgTimingIterations(int32_t count) noexcept { ignore("setAvgTimingIterations"), iterations_ = count; }
  int32_t getAvgTimingIterations() const noexcept { return iterations_; }
  void setMaxAuxStreams(int32_t count) noexcept { ignore("setMaxAuxStreams"), aux_streams_ = count; }
  int32_t getMaxAuxStreams() const noexcept { return aux_streams_; }
  bool setTacticSources(TacticSources sources) noexcept { return ignore("setTacticSources"), sources_ = sources, true; }
  TacticSources getTacticSources() const noexcept { return sources_; }
  void setPreviewFeature(PreviewFeature /*feature*/, bool /*enables*/) noexcept { ignore("setPreviewFeature"); }
  bool getPreviewFeature(PreviewFeature /*feature*/) const noexcept { return false; }
  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept {
    if (calibrator != nullptr) ignore("setInt8Calibrator");
    calibrator_ = calibrator;
  }
  IInt8Calibrator* getInt8Calibrator() const noexcept { return calibrator_; }
  bool setCalibrationProfile(const IOptimizationProfile* /*profile*/) noexcept {
    return ignore("setCalibrationProfile"), true;
  }
  void setEngineCapability(EngineCapability capability) noexcept {
    if (capability != getEngineCapability()) ignore("setEngineCapability");
  }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  void setDefaultDeviceType(DeviceType type) noexcept {
    if (type != getDefaultDeviceType()) ignore("DeviceType::kDLA");
  }
  DeviceType getDefaultDeviceType() const noexcept { return DeviceType::kGPU; }
  void setDLACore(int32_t core) noexcept {
    if (core >= 0) ignore("setDLACore");
  }
  int32_t getDLACore() const noexcept { return -1; }

#if NV_TENSORRT_MAJOR == 8
  void setMaxWorkspaceSize(size_t bytes) noexcept { setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes); }
  size_t getMaxWorkspaceSize() const noexcept { return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE); }
  void setMinTimingIterations(int32_t /*count*/) noexcept { ignore("setMinTimingIterations"); }
#endif

 private:
  friend class IBuilder;

  void ignore(const std::string& setting) const { reporter_.warn(setting + " has no effect"); }

  tiercel_precision precision() const {
    if (getFlag(BuilderFlag::kINT8)) ignore("BuilderFlag::kINT8");
    BuilderFlags others = flags_;
    for (const BuilderFlag flag : {BuilderFlag::kINT8, BuilderFlag::kFP16, BuilderFlag::kBF16, BuilderFlag::kTF32,
                                   BuilderFlag::kDISABLE_TIMING_CACHE, BuilderFlag::kDISABLE_COMPILATION_CACHE,
                                   BuilderFlag::kVERSION_COMPATIBLE, BuilderFlag::kGPU_FALLBACK, BuilderFlag::kREFIT}) {
      others &= ~detail::bit_of(flag);
    }
    for (int number = 0; others != 0; ++number, others >>= 1) {
      if ((others & 1) != 0) ignore("the BuilderFlag with the number " + std::to_string(number));
    }
    if (getFlag(BuilderFlag::kFP16) && getFlag(BuilderFlag::kBF16))
      reporter_.warn("an engine has one 16-bit type; fp16 is used");
    if (getFlag(BuilderFlag::kFP16)) return TIERCEL_FP16;
    if (getFlag(BuilderFlag::kBF16)) return TIERCEL_BF16;
    return getFlag(BuilderFlag::kTF32) ? TIERCEL_TF32 : TIERCEL_FP32;
  }

  detail::Reporter reporter_;
  BuilderFlags flags_ = detail::bit_of(BuilderFlag::kTF32);
  std::vector<const IOptimizationProfile*> profiles_;
  IProgressMonitor* monitor_ = nullptr;

  cudaStream_t stream_ = nullptr;
  ITimingCache timing_cache_;
  ProfilingVerbosity verbosity_ = ProfilingVerbosity::kLAYER_NAMES_ONLY;
  HardwareCompatibilityLevel compatibility_ = HardwareCompatibilityLevel::kNONE;
  std::map<MemoryPoolType, size_t> limits_;
  int32_t level_ = 3;
  int32_t iterations_ = 1;
  int32_t aux_streams_ = -1;
  TacticSources sources_ = 0;
  IInt8Calibrator* calibrator_ = nullptr;
};

}  // namespace nvinfer1
