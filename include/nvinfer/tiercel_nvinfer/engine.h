#pragma once

#include <cstring>

#include "tiercel_nvinfer/bridge.h"

namespace nvinfer1 {

class IExecutionContext;

/// Both formats give the JSON of `tiercel inspect`.
class IEngineInspector : public detail::Object {
 public:
  explicit IEngineInspector(tiercel_bytes* report) : report_(report, tiercel_bytes_destroy) {}

  const char* getEngineInformation(LayerInformationFormat /*format*/) const noexcept {
    return tiercel_bytes_data(report_.get());
  }
  bool setExecutionContext(const IExecutionContext* context) noexcept { return context_ = context, true; }
  const IExecutionContext* getExecutionContext() const noexcept { return context_; }

 private:
  detail::Handle<tiercel_bytes> report_;
  const IExecutionContext* context_ = nullptr;
};

class ICudaEngine : public detail::Reporting {
 public:
  /// Takes the handle. Null where one of its tensors cannot be described in TensorRT's terms.
  static ICudaEngine* adopt(tiercel_engine* handle, const detail::Reporter& reporter) {
    std::unique_ptr<ICudaEngine> engine(new ICudaEngine(handle, reporter));
    return engine->read_tensors() ? engine.release() : nullptr;
  }

  IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy = ExecutionContextAllocationStrategy::kSTATIC) noexcept;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  IHostMemory* serialize() const noexcept {
    tiercel_bytes* bytes = nullptr;
    return reporter_.check(tiercel_engine_serialize(engine_.get(), &bytes)) ? new IHostMemory(bytes) : nullptr;
  }
  IEngineInspector* createEngineInspector() const noexcept {
    tiercel_bytes* json = nullptr;
    return reporter_.check(tiercel_engine_describe(engine_.get(), &json)) ? new IEngineInspector(json) : nullptr;
  }

  int32_t getNbIOTensors() const noexcept { return static_cast<int32_t>(tensors_.size()); }
  const char* getIOTensorName(int32_t index) const noexcept {
    if (index >= 0 && index < getNbIOTensors()) return tensors_[static_cast<size_t>(index)]->name;
    reporter_.refuse("the engine has " + std::to_string(tensors_.size()) + " tensors, and so none with the index " +
                     std::to_string(index));
    return nullptr;
  }
  TensorIOMode getTensorIOMode(const char* name) const noexcept {
    const int32_t index = position_of(name);
    if (index < 0) return TensorIOMode::kNONE;
    return tensors_[static_cast<size_t>(index)]->is_input ? TensorIOMode::kINPUT : TensorIOMode::kOUTPUT;
  }
  Dims getTensorShape(const char* name) const noexcept {
    const tiercel_tensor_info* info = info_of(name);
    return info != nullptr ? detail::dims_of(*info) : detail::no_dims();
  }
  DataType getTensorDataType(const char* name) const noexcept {
    const tiercel_tensor_info* info = info_of(name);
    return info != nullptr ? detail::type_of(*info) : DataType::kFLOAT;
  }
  /// Every profile that the engine was built with lies within its one.
  Dims getProfileShape(const char* name, int32_t profile, OptProfileSelector which) const noexcept {
    const tiercel_tensor_info* info = info_of(name);
    if (info == nullptr || !check_profile(profile)) return detail::no_dims();
    if (!info->is_input)
      return reporter_.refuse("output " + detail::quote(name) + " has no profile"), detail::no_dims();
    const int64_t* sizes = which == OptProfileSelector::kMIN   ? info->min
                           : which == OptProfileSelector::kOPT ? info->opt
                                                               : info->max;
    return sizes != nullptr ? detail::dims_of(sizes, info->rank) : detail::dims_of(*info);
  }
  int32_t getNbOptimizationProfiles() const noexcept { return 1; }

  int64_t getDeviceMemorySizeV2() const noexcept {
    size_t bytes = 0;
    reporter_.check(tiercel_engine_working_bytes(engine_.get(), &bytes));
    return static_cast<int64_t>(bytes);
  }
  int64_t getDeviceMemorySizeForProfileV2(int32_t /*profile*/) const noexcept { return getDeviceMemorySizeV2(); }
  size_t getDeviceMemorySize() const noexcept { return static_cast<size_t>(getDeviceMemorySizeV2()); }
  size_t getDeviceMemorySizeForProfile(int32_t /*profile*/) const noexcept { return getDeviceMemorySize(); }

  // Every tensor is dense, row-major and on the device.
  TensorLocation getTensorLocation(const char* /*name*/) const noexcept { return TensorLocation::kDEVICE; }
  bool isShapeInferenceIO(const char* /*name*/) const noexcept { return false; }
  TensorFormat getTensorFormat(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept {
    return TensorFormat::kLINEAR;
  }
  const char* getTensorFormatDesc(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept { return "Linear"; }
  int32_t getTensorVectorizedDim(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept { return -1; }
  int32_t getTensorComponentsPerElement(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept {
    return NV_TENSORRT_MAJOR == 8 ? 1 : -1;
  }
  int32_t getTensorBytesPerComponent(const char* name, int32_t /*profile*/ = 0) const noexcept {
    const tiercel_tensor_info* info = info_of(name);
    return info != nullptr ? static_cast<int32_t>(item_bytes(*info)) : 0;
  }

  const char* getName() const noexcept { return "Unnamed Network 0"; }
  /// Its kernels.
  int32_t getNbLayers() const noexcept {
    size_t count = 0;
    reporter_.check(tiercel_engine_kernel_count(engine_.get(), &count));
    return static_cast<int32_t>(count);
  }
  int32_t getNbAuxStreams() const noexcept { return 0; }
  bool isRefittable() const noexcept { return true; }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return ProfilingVerbosity::kDETAILED; }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return HardwareCompatibilityLevel::kNONE;
  }

#if NV_TENSORRT_MAJOR == 8
  int32_t getNbBindings() const noexcept { return getNbIOTensors(); }
  int32_t getBindingIndex(const char* name) const noexcept { return index_of(name); }
  const char* getBindingName(int32_t index) const noexcept { return getIOTensorName(index); }
  bool bindingIsInput(int32_t index) const noexcept {
    return getTensorIOMode(getBindingName(index)) == TensorIOMode::kINPUT;
  }
  Dims getBindingDimensions(int32_t index) const noexcept { return getTensorShape(getBindingName(index)); }
  DataType getBindingDataType(int32_t index) const noexcept { return getTensorDataType(getBindingName(index)); }
  Dims getProfileDimensions(int32_t index, int32_t profile, OptProfileSelector which) const noexcept {
    return getProfileShape(getBindingName(index), profile, which);
  }
  TensorLocation getLocation(int32_t /*index*/) const noexcept { return TensorLocation::kDEVICE; }
  TensorFormat getBindingFormat(int32_t /*index*/) const noexcept { return TensorFormat::kLINEAR; }
  const char* getBindingFormatDesc(int32_t /*index*/) const noexcept { return getTensorFormatDesc(nullptr); }
  int32_t getBindingVectorizedDim(int32_t /*index*/) const noexcept { return -1; }
  int32_t getBindingComponentsPerElement(int32_t /*index*/) const noexcept { return 1; }
  int32_t getBindingBytesPerComponent(int32_t index) const noexcept {
    return getTensorBytesPerComponent(getBindingName(index));
  }
  bool isShapeBinding(int32_t /*index*/) const noexcept { return false; }
  bool isExecutionBinding(int32_t /*index*/) const noexcept { return true; }
  int32_t getMaxBatchSize() const noexcept { return 1; }
#endif

 private:
  friend class IExecutionContext;
  friend class IRefitter;

  ICudaEngine(tiercel_engine* handle, const detail::Reporter& reporter)
      : Reporting(reporter), engine_(handle, tiercel_engine_destroy) {}

  bool read_tensors() {
    size_t inputs = 0, outputs = 0;
    if (!reporter_.check(tiercel_engine_tensor_count(engine_.get(), &inputs, &outputs))) return false;
    tensors_.resize(inputs + outputs);
    for (size_t index = 0; index < tensors_.size(); ++index) {
      if (!reporter_.check(tiercel_engine_tensor_info(engine_.get(), index, &tensors_[index]))) return false;
      const tiercel_tensor_info& info = *tensors_[index];
      DataType type;
      if (!detail::find_type(info.dtype, type) || info.rank > static_cast<size_t>(Dims::MAX_DIMS)) {
        return reporter_.refuse(detail::quote(info.name) +
                                " has a type that nvinfer1::DataType lacks, or more than 8 axes; change that in the "
                                "model, or use <tiercel/c_api.h>");
      }
    }
    return reporter_.check(tiercel_engine_device(engine_.get(), &device_));
  }

  int32_t position_of(const char* name) const {
    for (size_t index = 0; name != nullptr && index < tensors_.size(); ++index) {
      if (std::strcmp(tensors_[index]->name, name) == 0) return static_cast<int32_t>(index);
    }
    return -1;
  }
  /// The same, but a wrong name is logged.
  int32_t index_of(const char* name) const {
    const int32_t index = position_of(name);
    size_t unused = 0;
    if (index < 0) reporter_.check(tiercel_engine_find_tensor(engine_.get(), name, &unused));
    return index;
  }
  const tiercel_tensor_info* info_of(const char* name) const {
    const int32_t index = index_of(name);
    return index >= 0 ? tensors_[static_cast<size_t>(index)] : nullptr;
  }

  /// In TensorRT 8, each further profile has bindings of its own, which this engine lacks.
  bool check_profile(int32_t profile) const {
    if (profile == 0 || (profile > 0 && NV_TENSORRT_MAJOR >= 10)) return true;
    return reporter_.refuse("there is no profile " + std::to_string(profile) +
                            "; profile 0 covers all that were added, and any number of contexts can use it at once");
  }

  /// As the program sees an element.
  size_t item_bytes(const tiercel_tensor_info& info) const {
    const tiercel_view scalar = {nullptr, nullptr, 0,      detail::is_narrowed(info) ? +TIERCEL_INT32 : info.dtype,
                                 device_, false,   nullptr};
    size_t bytes = 0;
    reporter_.check(tiercel_view_bytes(&scalar, &bytes));
    return bytes;
  }

  std::shared_ptr<tiercel_engine> engine_;
  std::vector<const tiercel_tensor_info*> tensors_;
  tiercel_device device_ = {TIERCEL_CPU, 0};
};

}  // namespace nvinfer1
