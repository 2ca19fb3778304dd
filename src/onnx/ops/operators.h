#pragma once

#include <span>
#include <string_view>

#include "onnx/import/node.h"

namespace tiercel::onnx {

/// Null where there is no importer. The name includes the domain, unless that is the default one.
const Operator* find_operator(std::string_view name);

/// One file for each family.
std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> linear_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> microsoft_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slicing_operators();

}  // namespace tiercel::onnx
