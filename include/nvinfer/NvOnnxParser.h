#pragma once

#include <string>
#include <vector>

#include "NvInfer.h"

#define NV_ONNX_PARSER_MAJOR 0
#define NV_ONNX_PARSER_MINOR 1
#define NV_ONNX_PARSER_PATCH 0
#define NV_ONNX_PARSER_VERSION 100

inline int getNvOnnxParserVersion() { return NV_ONNX_PARSER_VERSION; }

namespace nvonnxparser {

enum class ErrorCode : int {
  kSUCCESS,
  kINTERNAL_ERROR,
  kMEM_ALLOC_FAILED,
  kMODEL_DESERIALIZE_FAILED,
  kINVALID_VALUE,
  kINVALID_GRAPH,
  kINVALID_NODE,
  kUNSUPPORTED_GRAPH,
  kUNSUPPORTED_NODE
};

using OnnxParserFlags = uint32_t;
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };

/// The description names the nodes. The other places are empty.
class IParserError {
 public:
  ErrorCode code() const { return code_; }
  const char* desc() const { return description_.c_str(); }
  const char* file() const { return ""; }
  const char* func() const { return ""; }
  int line() const { return 0; }
  int node() const { return -1; }
  const char* nodeName() const { return ""; }
  const char* nodeOperator() const { return ""; }

 private:
  friend class IParser;
  IParserError(ErrorCode code, const char* description) : code_(code), description_(description) {}

  ErrorCode code_;
  std::string description_;
};

class IParser : public nvinfer1::detail::Object {
 public:
  IParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) : network_(network), reporter_(logger) {}

  /// External data is found beside `path`, and the model is then read from there.
  bool parse(const void* model, size_t size, const char* path = nullptr) {
    tiercel_network* read = nullptr;
    tiercel_error* error = tiercel_network_read_bytes(model, size, &read);
    if (error == nullptr) error = network_.adopt(read);
    if (error == nullptr || path == nullptr) return record(error);
    tiercel_error_destroy(error);
    return parseFromFile(path, 0);
  }
  bool parseFromFile(const char* path, int /*verbosity*/) {
    tiercel_network* read = nullptr;
    tiercel_error* error = tiercel_network_read_file(path, &read);
    return record(error != nullptr ? error : network_.adopt(read));
  }
  bool parseWithWeightDescriptors(const void* model, size_t size) { return parse(model, size); }

  int getNbErrors() const { return static_cast<int>(errors_.size()); }
  const IParserError* getError(int index) const {
    return index >= 0 && index < getNbErrors() ? &errors_[static_cast<size_t>(index)] : nullptr;
  }
  void clearErrors() { errors_.clear(); }

  /// InstanceNormalization is always native.
  void setFlags(OnnxParserFlags flags) noexcept { flags_ = flags; }
  OnnxParserFlags getFlags() const noexcept { return flags_; }
  void setFlag(OnnxParserFlag flag) noexcept { flags_ |= nvinfer1::detail::bit_of(flag); }
  void clearFlag(OnnxParserFlag flag) noexcept { flags_ &= ~nvinfer1::detail::bit_of(flag); }
  bool getFlag(OnnxParserFlag flag) const noexcept { return (flags_ & nvinfer1::detail::bit_of(flag)) != 0; }

 private:
  static ErrorCode code_of(const tiercel_error* error) {
    switch (tiercel_error_code(error)) {
      case TIERCEL_IO:
      case TIERCEL_INVALID_MODEL: return ErrorCode::kMODEL_DESERIALIZE_FAILED;
      case TIERCEL_UNSUPPORTED:
      case TIERCEL_UNAVAILABLE: return ErrorCode::kUNSUPPORTED_NODE;
      case TIERCEL_INVALID_ARGUMENT: return ErrorCode::kINVALID_VALUE;
      case TIERCEL_OUT_OF_MEMORY: return ErrorCode::kMEM_ALLOC_FAILED;
      default: return ErrorCode::kINTERNAL_ERROR;
    }
  }

  bool record(tiercel_error* error) {
    if (error != nullptr) errors_.push_back(IParserError(code_of(error), tiercel_error_message(error)));
    return reporter_.check(error);
  }

  nvinfer1::INetworkDefinition& network_;
  nvinfer1::detail::Reporter reporter_;
  std::vector<IParserError> errors_;
  OnnxParserFlags flags_ = 0;
};

inline IParser* createParser(nvinfer1::INetworkDefinition& network, nvinfer1::ILogger& logger) {
  return new IParser(network, logger);
}

}  // namespace nvonnxparser
