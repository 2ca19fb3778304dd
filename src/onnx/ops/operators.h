#pragma once

#include <span>
#include <string_view>

#include "onnx/import/node.h"

namespace tiercel::onnx {

/// Null where there is no importer. The name includes the domain, unless that is the default one.
const Operator* find_operator(std::string_view name);
/// Whether it has an importer and is one of the default domain's today.
bool is_standard_operator(std::string_view name);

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

/// Those outside the standard, in `contrib`. TensorRT ignores a node's domain, so its operators are found under any.
std::span<const Operator> microsoft_attention_operators();
std::span<const Operator> microsoft_decoder_operators();
std::span<const Operator> microsoft_fused_operators();
std::span<const Operator> microsoft_quantized_operators();
std::span<const Operator> retired_operators();
std::span<const Operator> tensorrt_nms_operators();
std::span<const Operator> tensorrt_operators();

}  // namespace tiercel::onnx
