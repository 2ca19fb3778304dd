#include "onnx/ops/operators.h"

#include <unordered_map>

namespace tiercel::onnx {
namespace {

using OperatorTable = std::unordered_map<std::string_view, const Operator*>;

OperatorTable table_of(std::initializer_list<std::span<const Operator>> families) {
  OperatorTable table;
  for (const auto family : families) {
    for (const Operator& entry : family) table.emplace(entry.name, &entry);
  }
  return table;
}

const Operator* find_in(const OperatorTable& table, std::string_view name) {
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

const Operator* find_in_families(std::string_view name) {
  static const OperatorTable kTable =
      table_of({activation_operators(),  attention_operators(),     cast_operators(),      control_flow_operators(),
                convolution_operators(), elementwise_operators(),   indexing_operators(),  linear_operators(),
                loss_operators(),        normalization_operators(), pooling_operators(),   quantization_operators(),
                random_operators(),      recurrent_operators(),     reduction_operators(), resize_operators(),
                sampling_operators(),    selection_operators(),     sequence_operators(),  shape_operators(),
                signal_operators(),      slicing_operators()});
  return find_in(kTable, name);
}

}  // namespace

bool is_standard_operator(std::string_view name) {
  return name.find('.') == std::string_view::npos && find_in_families(name) != nullptr;
}

const Operator* find_operator(std::string_view name) {
  static const OperatorTable kOthers =
      table_of({microsoft_attention_operators(), microsoft_decoder_operators(), microsoft_fused_operators(),
                microsoft_quantized_operators(), retired_operators()});
  static const OperatorTable kInAnyDomain = table_of({tensorrt_nms_operators(), tensorrt_operators()});
  if (const Operator* found = find_in_families(name)) return found;
  if (const Operator* found = find_in(kOthers, name)) return found;
  return find_in(kInAnyDomain, name.substr(name.rfind('.') + 1));
}

}  // namespace tiercel::onnx
