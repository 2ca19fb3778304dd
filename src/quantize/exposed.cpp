#include "quantize/exposed.h"

#include "onnx/file/element_type.h"

namespace tiercel::quantizer {

onnx::Bytes bytes_of(const onnx::Draft& draft) {
  const auto bytes = std::make_shared<const std::vector<std::byte>>(draft.encode());
  return {*bytes, bytes};
}

TensorView view_of(const Array& array) { return {array.data<const void>(), array.dtype(), array.dims()}; }

std::vector<std::string> expose(onnx::Draft& draft, std::span<const std::string> tensors) {
  std::vector<std::string> outputs;
  for (const std::string& tensor : tensors) {
    const std::string& output = outputs.emplace_back(draft.new_name("exposed"));
    draft.add_node("", "Identity", {tensor}, {output}, {});
    draft.set_output(output, std::nullopt);
  }
  return outputs;
}

Exposed::Exposed(const Task& task, onnx::Draft draft, std::span<const std::string> tensors)
    : outputs_(expose(draft, tensors)), run_(task.compile(bytes_of(draft))) {}

std::vector<Array> Exposed::operator()(const Inputs& inputs) const {
  const Outputs outputs = run_(inputs);
  std::vector<Array> arrays;
  arrays.reserve(outputs_.size());
  for (const std::string& name : outputs_) {
    const auto tensor = std::make_shared<Tensor>(outputs.at(name));
    arrays.emplace_back(onnx::storage_type(tensor->dtype()), tensor->shape(),
                        std::shared_ptr<std::byte>(tensor, tensor->data<std::byte>()));
  }
  return arrays;
}

}  // namespace tiercel::quantizer
