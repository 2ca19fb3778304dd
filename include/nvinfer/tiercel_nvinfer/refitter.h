#pragma once

#include <map>

#include "tiercel_nvinfer/engine.h"
#include "tiercel_nvinfer/layers.h"

namespace nvinfer1 {

/// Weights go by the names of the model's initializers. Those that are not set keep their values.
class IRefitter : public detail::Reporting {
 public:
  IRefitter(ICudaEngine& engine, ILogger& logger)
      : Reporting(detail::Reporter(logger)), engine_(engine.engine_), device_(engine.device_) {
    size_t count = 0;
    reporter_.check(tiercel_engine_weight_count(engine_.get(), &count));
    for (size_t position = 0; position < count; ++position) {
      const tiercel_tensor_info* info = nullptr;
      if (reporter_.check(tiercel_engine_weight_info(engine_.get(), position, &info))) infos_[info->name] = info;
    }
  }

  int32_t getAllWeights(int32_t size, const char** names) noexcept {
    int32_t count = 0;
    for (const auto& weight : infos_) {
      if (names != nullptr && count < size) names[count] = weight.second->name;
      ++count;
    }
    return count;
  }
  /// The engine has all of its old weights to fuse new ones with.
  int32_t getMissingWeights(int32_t /*size*/, const char** /*names*/) noexcept { return 0; }
  Weights getWeightsPrototype(const char* name) const noexcept {
    const tiercel_tensor_info* info = find(name);
    if (info == nullptr) return Weights{DataType::kFLOAT, nullptr, -1};
    return Weights{detail::type_of(*info), nullptr, count_of(*info)};
  }

  /// The values are read by the refit, and must last until then.
  bool setNamedWeights(const char* name, Weights weights, TensorLocation location = TensorLocation::kHOST) noexcept {
    const tiercel_tensor_info* info = find(name);
    if (info == nullptr) return false;
    if (weights.count != count_of(*info)) {
      return reporter_.refuse("the weight " + detail::quote(name) + " has " + std::to_string(count_of(*info)) +
                              " elements, but " + std::to_string(weights.count) + " were given");
    }
    const tiercel_device place = location == TensorLocation::kHOST ? tiercel_device{TIERCEL_CPU, 0} : device_;
    staged_[name] = tiercel_view{
        const_cast<void*>(weights.values), info->shape, info->rank, dtype_of(weights.type), place, true, nullptr};
    return true;
  }
  bool unsetNamedWeights(const char* name) noexcept { return name != nullptr && staged_.erase(name) > 0; }

  bool refitCudaEngine() noexcept {
    const detail::CallScope scope(reporter_);
    std::vector<const char*> names;
    std::vector<tiercel_view> views;
    for (const auto& weight : staged_) {
      names.push_back(weight.first.c_str());
      views.push_back(weight.second);
    }
    if (!reporter_.check(tiercel_engine_refit(engine_.get(), names.data(), views.data(), views.size()))) return false;
    staged_.clear();
    return true;
  }
  /// It waits for the stream, and has ended when it returns.
  bool refitCudaEngineAsync(cudaStream_t stream) noexcept {
    if (device_.kind == TIERCEL_CUDA) {
      tiercel_stream* wrapped = nullptr;
      const auto handle = reinterpret_cast<tiercel_stream_handle>(stream);
      if (!reporter_.check(tiercel_stream_wrap(device_, handle, &wrapped))) return false;
      const detail::Handle<tiercel_stream> held(wrapped, tiercel_stream_destroy);
      if (!reporter_.check(tiercel_stream_synchronize(wrapped))) return false;
    }
    return refitCudaEngine();
  }
  ILogger* getLogger() const noexcept { return reporter_.logger; }

 private:
  const tiercel_tensor_info* find(const char* name) const {
    const auto found = name != nullptr ? infos_.find(name) : infos_.end();
    if (found != infos_.end()) return found->second;
    reporter_.refuse("the engine has no weight " + detail::quote(name) + "; getAllWeights lists them");
    return nullptr;
  }

  static int64_t count_of(const tiercel_tensor_info& info) {
    int64_t count = 1;
    for (size_t axis = 0; axis < info.rank; ++axis) count *= info.shape[axis];
    return count;
  }

  /// Zero, which a refit refuses, where there is none.
  static tiercel_dtype dtype_of(DataType wanted) {
    for (tiercel_dtype dtype = TIERCEL_FLOAT32; dtype <= TIERCEL_FLOAT8_E4M3FN; ++dtype) {
      DataType type = DataType::kFLOAT;
      if (detail::find_type(dtype, type) && type == wanted) return dtype;
    }
    return 0;
  }

  std::shared_ptr<tiercel_engine> engine_;
  tiercel_device device_;
  std::map<std::string, const tiercel_tensor_info*> infos_;
  std::map<std::string, tiercel_view> staged_;
};

inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return new IRefitter(engine, logger);
}

}  // namespace nvinfer1
