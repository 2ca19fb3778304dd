#pragma once

#include <list>

#include "tiercel_nvinfer/bridge.h"
#include "tiercel_nvinfer/layers.h"

namespace nvonnxparser {
class IParser;
}  // namespace nvonnxparser

namespace nvinfer1 {

using NetworkDefinitionCreationFlags = uint32_t;
/// The batch is always explicit, and the model's types are kept unless a BuilderFlag says otherwise.
enum class NetworkDefinitionCreationFlag : int32_t {
  kEXPLICIT_BATCH = 0,
  kSTRONGLY_TYPED = 1,
  kEXPLICIT_PRECISION = 1
};

/// One of a parsed network's inputs or outputs. A change that cannot be made fails the build.
class ITensor {
 public:
  const char* getName() const noexcept { return name_.c_str(); }
  void setName(const char* name) noexcept {
    if (reporter_.check(tiercel_network_rename(network_, getName(), name))) name_ = name;
  }
  Dims getDimensions() const noexcept { return dims_; }
  /// It can narrow an input's dynamic dimensions.
  void setDimensions(const Dims& dims) noexcept {
    if (!is_input_ || !detail::is_valid(dims)) {
      refusal_ = "setDimensions needs an input and a valid rank";
      return;
    }
    dims_ = dims;
  }
  DataType getType() const noexcept { return type_; }
  void setType(DataType type) noexcept {
    if (type != type_) refusal_ = "setType cannot change its type; change that in the ONNX model";
  }
  TensorFormats getAllowedFormats() const noexcept { return detail::bit_of(TensorFormat::kLINEAR); }
  void setAllowedFormats(TensorFormats formats) noexcept {
    if ((formats & getAllowedFormats()) == 0) refusal_ = "its format must be kLINEAR";
  }
  TensorLocation getLocation() const noexcept { return TensorLocation::kDEVICE; }

  bool isNetworkInput() const noexcept { return is_input_; }
  bool isNetworkOutput() const noexcept { return is_output_; }
  bool isShapeTensor() const noexcept { return false; }
  bool isExecutionTensor() const noexcept { return true; }
  bool dynamicRangeIsSet() const noexcept { return false; }
  bool setDynamicRange(float /*least*/, float /*most*/) noexcept {
    return reporter_.warn("setDynamicRange has no effect"), false;
  }

 private:
  friend class INetworkDefinition;
  friend class IBuilder;

  ITensor(tiercel_network* network, const detail::Reporter& reporter, const tiercel_tensor_info& info)
      : network_(network),
        reporter_(reporter),
        name_(info.name),
        parsed_dims_(detail::dims_of(info)),
        dims_(parsed_dims_),
        type_(detail::type_of(info)),
        is_input_(info.is_input),
        is_output_(!info.is_input) {}

  bool is_reshaped() const {
    return dims_.nbDims != parsed_dims_.nbDims ||
           (dims_.nbDims > 0 && !std::equal(dims_.d, dims_.d + dims_.nbDims, parsed_dims_.d));
  }

  tiercel_network* network_;
  const detail::Reporter& reporter_;
  std::string name_;
  Dims parsed_dims_;
  Dims dims_;
  DataType type_;
  bool is_input_;
  bool is_output_;
  const char* refusal_ = nullptr;
};

class INetworkDefinition : public detail::Reporting, public detail::LayerApi {
 public:
  int32_t getNbInputs() const noexcept { return static_cast<int32_t>(inputs_.size()); }
  int32_t getNbOutputs() const noexcept { return static_cast<int32_t>(outputs_.size()); }
  ITensor* getInput(int32_t index) const noexcept { return pick(inputs_, index, "input"); }
  ITensor* getOutput(int32_t index) const noexcept { return pick(outputs_, index, "output"); }

  int32_t getNbLayers() const noexcept {
    return reporter_.warn("the network shows no layers, so a loop over them does nothing. " TIERCEL_NO_LAYER_API), 0;
  }
  ILayer* getLayer(int32_t /*index*/) const noexcept { return reporter_.refuse(TIERCEL_NO_LAYER_API), nullptr; }

  void markOutput(ITensor& tensor) noexcept {
    if (tensor.is_output_ || !reporter_.check(tiercel_network_mark_output(network_.get(), tensor.getName()))) return;
    tensor.is_output_ = true;
    outputs_.push_back(&tensor);
  }
  void unmarkOutput(ITensor& tensor) noexcept {
    if (!reporter_.check(tiercel_network_unmark_output(network_.get(), tensor.getName()))) return;
    tensor.is_output_ = false;
    outputs_.erase(std::remove(outputs_.begin(), outputs_.end(), &tensor), outputs_.end());
  }

  void setName(const char* name) noexcept { name_ = name != nullptr ? name : ""; }
  const char* getName() const noexcept { return name_.c_str(); }
  NetworkDefinitionCreationFlags getFlags() const noexcept { return flags_; }
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept { return (flags_ & detail::bit_of(flag)) != 0; }
  bool hasImplicitBatchDimension() const noexcept { return false; }

 private:
  friend class IBuilder;
  friend class nvonnxparser::IParser;

  INetworkDefinition(const detail::Reporter& reporter, NetworkDefinitionCreationFlags flags)
      : Reporting(reporter), network_(nullptr, tiercel_network_destroy), flags_(flags) {}

  /// Takes the handle, and keeps it if its model can be imported.
  tiercel_error* adopt(tiercel_network* handle) {
    const detail::CallScope scope(reporter_);
    detail::Handle<tiercel_network> network(handle, tiercel_network_destroy);
    size_t inputs = 0, outputs = 0;
    if (tiercel_error* error = tiercel_network_tensor_count(handle, &inputs, &outputs)) return error;
    if (network_) reporter_.warn("a network holds one model, so this one replaces the last");
    network_ = std::move(network);
    inputs_.clear();
    outputs_.clear();
    tensors_.clear();
    for (size_t index = 0; index < inputs + outputs; ++index) {
      const tiercel_tensor_info* info = nullptr;
      if (tiercel_error* error = tiercel_network_tensor_info(handle, index, &info)) return error;
      tensors_.push_back(ITensor(handle, reporter_, *info));
      (info->is_input ? inputs_ : outputs_).push_back(&tensors_.back());
    }
    return nullptr;
  }

  ITensor* pick(const std::vector<ITensor*>& side, int32_t index, const std::string& kind) const {
    if (index >= 0 && static_cast<size_t>(index) < side.size()) return side[static_cast<size_t>(index)];
    reporter_.refuse("the network has no " + kind + " with the index " + std::to_string(index));
    return nullptr;
  }

  detail::Handle<tiercel_network> network_;
  std::list<ITensor> tensors_;
  std::vector<ITensor*> inputs_;
  std::vector<ITensor*> outputs_;
  NetworkDefinitionCreationFlags flags_;
  std::string name_ = "Unnamed Network 0";
};

}  // namespace nvinfer1
