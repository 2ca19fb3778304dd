#include "quantize/layers.h"

#include <algorithm>
#include <map>
#include <set>

namespace tiercel::quantizer {
namespace {

using onnx::proto::Node;
using NameSet = std::set<std::string_view>;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> types) {
  return node.domain.empty() && std::ranges::count(types, node.op_type) > 0;
}

bool flag_of(const Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &onnx::proto::Attribute::name);
  return found != node.attributes.end() && !found->integers.empty() && found->integers[0] != 0;
}

std::vector<std::string_view> tensors_read_by(const Node& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const onnx::proto::Attribute& attribute : node.attributes) {
    if (attribute.graph) std::ranges::copy(attribute.graph->outer_names, std::back_inserter(names));
  }
  std::erase(names, "");
  return names;
}

bool selects(const Node& node) {
  return is_one_of(node,
                   {"NonMaxSuppression", "NonZero", "TopK", "ArgMax", "ArgMin", "Hardmax", "Compress", "Unique"}) ||
         node.op_type.find("NMS") != std::string_view::npos;
}

class StructureFinder {
 public:
  explicit StructureFinder(const onnx::proto::Graph& graph) {
    for (const onnx::proto::StoredTensor& initializer : graph.initializers) constant_.insert(initializer.name);
    for (const Node& node : graph.nodes) visit(node);
    for (const onnx::proto::ValueInfo& output : graph.outputs) judge(output.name);
  }

  Structure take() { return std::move(structure_); }

 private:
  void visit(const Node& node) {
    const std::vector<std::string_view> read = tensors_read_by(node);
    const auto count_in = [&](const NameSet& set) {
      return std::ranges::count_if(read, [&](std::string_view name) { return set.contains(name); });
    };
    const bool is_random = node.op_type.starts_with("Random") || is_one_of(node, {"Bernoulli", "Multinomial"});
    const bool is_constant = node.domain.empty() && !is_random && count_in(constant_) == std::ssize(read);
    const bool is_selected = count_in(selected_) > 0 || (selects(node) && count_in(affected_) > 0);
    const bool is_layer = add_layer(node, is_selected);
    if (is_one_of(node, {"Add"}) && node.inputs.size() == 2 && !node.outputs.empty()) add_shortcuts(node);
    if (is_selected) {
      for (const std::string_view name : read) judge(name);
    }
    const bool is_affected = is_layer || (count_in(affected_) > 0 && !is_one_of(node, {"Shape", "Size"}));
    const bool only_moves = is_one_of(node, {"MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze",
                                             "Slice", "Identity", "Dropout", "Cast"});
    const bool is_clamped = is_one_of(node, {"Relu", "Clip"}) || (only_moves && count_in(clamped_) > 0);
    for (const std::string_view name : node.outputs) {
      if (is_clamped) clamped_.insert(name);
      producers_[name] = &node;
      if (is_constant) constant_.insert(name);
      if (is_selected) selected_.insert(name);
      if (is_affected) affected_.insert(name);
    }
  }

  bool add_layer(const Node& node, bool follows_selection) {
    if (!is_one_of(node, {"Conv", "ConvTranspose", "MatMul", "Gemm"}) || node.inputs.size() < 2 ||
        node.outputs.empty() || constant_.contains(node.inputs[0]) || !constant_.contains(node.inputs[1])) {
      return false;
    }
    const bool is_matrix_product = is_one_of(node, {"MatMul", "Gemm"});
    if (node.op_type == "Conv") convolutions_[node.outputs[0]] = structure_.layers.size();
    structure_.layers.push_back({.node = std::string(node.label()),
                                 .input = std::string(node.inputs[0]),
                                 .weight = std::string(node.inputs[1]),
                                 .output = std::string(node.outputs[0]),
                                 .axis = node.op_type == "Conv" || flag_of(node, "transB") ? 0 : 1,
                                 .is_matrix_product = is_matrix_product,
                                 .contracts_last_axis = is_matrix_product && !flag_of(node, "transA"),
                                 .follows_selection = follows_selection,
                                 .follows_clamp = clamped_.contains(node.inputs[0])});
    return true;
  }

  void add_shortcuts(const Node& sum) {
    for (const int position : {0, 1}) {
      const auto convolution = convolutions_.find(sum.inputs[1 - position]);
      if (convolution == convolutions_.end()) continue;
      structure_.layers[convolution->second].shortcuts.push_back(
          {std::string(sum.outputs[0]), position, std::string(sum.inputs[position])});
    }
  }

  void judge(std::string_view name) {
    if (!affected_.contains(name) || selected_.contains(name) || !seen_.insert(name).second) return;
    const Node& producer = *producers_.at(name);
    // Few elements of a mask flip even where its scores are far off.
    if (is_one_of(producer, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "And", "Or", "Not"})) {
      for (const std::string_view operand : producer.inputs) judge(operand);
    } else {
      structure_.judged.emplace_back(name);
    }
  }

  Structure structure_;
  NameSet constant_;
  NameSet affected_;  ///< Whose values depend on a layer's.
  NameSet selected_;
  NameSet clamped_;
  NameSet seen_;
  std::map<std::string_view, const Node*> producers_;
  std::map<std::string_view, std::size_t> convolutions_;
};

}  // namespace

Structure find_structure(const onnx::proto::Graph& graph) { return StructureFinder(graph).take(); }

}  // namespace tiercel::quantizer
