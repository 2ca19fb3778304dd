#pragma once

#include "tiercel_nvinfer/config.h"
#include "tiercel_nvinfer/engine.h"
#include "tiercel_nvinfer/network.h"

namespace nvinfer1 {
namespace detail {

/// Turns a build's progress into the phases of an IProgressMonitor.
class Phases {
 public:
  explicit Phases(IProgressMonitor* monitor) : monitor_(monitor) {}
  Phases(const Phases&) = delete;
  Phases& operator=(const Phases&) = delete;
  ~Phases() { finish(); }

  static bool report(void* user, const char* phase, size_t done, size_t total) {
    Phases& self = *static_cast<Phases*>(user);
    if (self.monitor_ == nullptr) return true;
    if (self.phase_ != phase || done < self.done_) {
      self.finish();
      self.phase_ = phase;
      self.monitor_->phaseStart(phase, nullptr, static_cast<int32_t>(total));
    }
    self.done_ = done;
    return done == 0 || self.monitor_->stepComplete(phase, static_cast<int32_t>(done - 1));
  }

 private:
  void finish() {
    if (!phase_.empty()) monitor_->phaseFinish(phase_.c_str());
  }

  IProgressMonitor* monitor_;
  std::string phase_;
  size_t done_ = 0;
};

}  // namespace detail

class IBuilder : public detail::Reporting {
 public:
  explicit IBuilder(ILogger& logger) : Reporting(detail::Reporter(logger)) { detail::latest_logger() = &logger; }

  INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept {
    return new INetworkDefinition(reporter_, flags);
  }
  IBuilderConfig* createBuilderConfig() noexcept { return new IBuilderConfig(reporter_); }
  /// The builder owns it.
  IOptimizationProfile* createOptimizationProfile() noexcept {
    profiles_.emplace_back(reporter_);
    return &profiles_.back();
  }

  ICudaEngine* buildEngineWithConfig(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    if (!network.network_) return reporter_.refuse("the network is empty; parse an ONNX model into it"), nullptr;
    const detail::CallScope scope(reporter_);
    Ranges ranges;
    tiercel_options* options = nullptr;
    if (!merge_profiles(config, ranges) || !apply_changes(network, ranges) ||
        !reporter_.check(tiercel_options_create(&options)))
      return nullptr;
    const detail::Handle<tiercel_options> held(options, tiercel_options_destroy);
    detail::Phases phases(config.getProgressMonitor());
    tiercel_engine* engine = nullptr;
    const bool is_built =
        configure(options, config, ranges) &&
        reporter_.check(tiercel_options_set_progress(options, detail::Phases::report, &phases, nullptr)) &&
        reporter_.check(tiercel_build_network(network.network_.get(), options, &engine));
    return is_built ? ICudaEngine::adopt(engine, reporter_) : nullptr;
  }
  IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config) noexcept {
    const std::unique_ptr<ICudaEngine> engine(buildEngineWithConfig(network, config));
    return engine ? engine->serialize() : nullptr;
  }
  /// The parser has refused whatever is not supported.
  bool isNetworkSupported(const INetworkDefinition& network, const IBuilderConfig& /*config*/) const noexcept {
    return network.getNbOutputs() > 0;
  }

  bool platformHasFastFp16() const noexcept {
    const detail::CallScope scope(reporter_);
    tiercel_device device = {TIERCEL_CPU, 0};
    return reporter_.check(tiercel_find_device("auto", &device)) && device.kind == TIERCEL_CUDA;
  }
  bool platformHasTf32() const noexcept { return platformHasFastFp16(); }
  bool platformHasFastInt8() const noexcept { return false; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }

  void setGpuAllocator(IGpuAllocator* allocator) noexcept { reporter_.allocator = allocator; }
  ILogger* getLogger() const noexcept { return reporter_.logger; }
  bool setMaxThreads(int32_t /*threads*/) noexcept { return reporter_.warn("setMaxThreads has no effect"), false; }
  int32_t getMaxThreads() const noexcept { return 1; }

#if NV_TENSORRT_MAJOR == 8
  void setMaxBatchSize(int32_t batch) noexcept {
    if (batch != 1) reporter_.warn("setMaxBatchSize has no effect: the batch is a dimension");
  }
  int32_t getMaxBatchSize() const noexcept { return 1; }
#endif

 private:
  using Range = IOptimizationProfile::Range;
  using Ranges = std::map<std::string, Range>;

  /// The engine's range covers all profiles, and has the first one's kOPT.
  bool merge_profiles(const IBuilderConfig& config, Ranges& ranges) const {
    for (const IOptimizationProfile* profile : config.profiles_) {
      if (profile->is_spoilt_)
        return reporter_.refuse("a profile has refused one of its shapes", ErrorCode::kINVALID_CONFIG);
      for (const auto& entry : profile->ranges_) {
        const Range& added = entry.second;
        Range& merged = ranges.insert(entry).first->second;
        if (!IOptimizationProfile::is_ordered(added) || added[0].nbDims != merged[0].nbDims) {
          return reporter_.refuse("the profile for '" + entry.first + "' needs kMIN <= kOPT <= kMAX, all of one rank",
                                  ErrorCode::kINVALID_CONFIG);
        }
        for (int32_t axis = 0; axis < added[0].nbDims; ++axis) {
          merged[0].d[axis] = std::min(merged[0].d[axis], added[0].d[axis]);
          merged[2].d[axis] = std::max(merged[2].d[axis], added[2].d[axis]);
        }
      }
    }
    return true;
  }

  /// What the program has set on the network's tensors. A shape becomes a profile, or must agree with one.
  bool apply_changes(const INetworkDefinition& network, Ranges& ranges) const {
    for (const ITensor& tensor : network.tensors_) {
      const std::string subject = detail::quote(tensor.getName());
      if (tensor.refusal_ != nullptr) return reporter_.refuse(subject + ": " + tensor.refusal_);
      if (!tensor.is_reshaped()) continue;
      const Dims& dims = tensor.dims_;
      if (detail::is_known(detail::shape_of(dims))) ranges.emplace(tensor.name_, Range{{dims, dims, dims}});
      const auto found = ranges.find(tensor.name_);
      bool agrees = found != ranges.end() && found->second[0].nbDims == dims.nbDims;
      for (int32_t axis = 0; agrees && axis < dims.nbDims; ++axis) {
        agrees = dims.d[axis] == -1 ||
                 (found->second[0].d[axis] == dims.d[axis] && found->second[2].d[axis] == dims.d[axis]);
      }
      if (!agrees) return reporter_.refuse(subject + " needs a profile that agrees with its setDimensions");
    }
    return true;
  }

  bool configure(tiercel_options* options, const IBuilderConfig& config, const Ranges& ranges) const {
    for (const auto& entry : ranges) {
      const detail::Shape least = detail::shape_of(entry.second[0]), typical = detail::shape_of(entry.second[1]),
                          most = detail::shape_of(entry.second[2]);
      if (!reporter_.check(tiercel_options_set_profile(options, entry.first.c_str(), least.data(), typical.data(),
                                                       most.data(), least.size())))
        return false;
      for (size_t later = 1; later < config.profiles_.size(); ++later) {
        const auto own = config.profiles_[later]->ranges_.find(entry.first);
        const detail::Shape shape =
            own != config.profiles_[later]->ranges_.end() ? detail::shape_of(own->second[1]) : typical;
        if (!reporter_.check(tiercel_options_add_tuned_shape(options, entry.first.c_str(), shape.data(), shape.size())))
          return false;
      }
    }
    const bool keeps_cache =
        !config.getFlag(BuilderFlag::kDISABLE_TIMING_CACHE) && !config.getFlag(BuilderFlag::kDISABLE_COMPILATION_CACHE);
    return reporter_.check(tiercel_options_set_precision(options, config.precision())) &&
           (keeps_cache || reporter_.check(tiercel_options_set_cache_directory(options, "")));
  }

  std::list<IOptimizationProfile> profiles_;
};

inline IBuilder* createInferBuilder(ILogger& logger) noexcept { return new IBuilder(logger); }

}  // namespace nvinfer1
