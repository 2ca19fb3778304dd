#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/array.h"
#include "onnx/file/draft.h"
#include "quantize/quantizer.h"

namespace tiercel::quantizer {

onnx::Bytes bytes_of(const onnx::Draft& draft);
TensorView view_of(const Array& array);

/// Makes each tensor an output, and gives those outputs' names.
std::vector<std::string> expose(onnx::Draft& draft, std::span<const std::string> tensors);

/// A compiled model that shows some of its tensors.
class Exposed {
 public:
  Exposed(const Task& task, onnx::Draft draft, std::span<const std::string> tensors);

  /// In the order in which they were named.
  std::vector<Array> operator()(const Inputs& inputs) const;

 private:
  std::vector<std::string> outputs_;
  Run run_;
};

}  // namespace tiercel::quantizer
