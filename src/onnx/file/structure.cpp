#include "onnx/file/structure.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "onnx/file/model.h"
#include "onnx/file/text.h"

namespace tiercel::onnx {
namespace {

/// Gives each tensor a number, which another gets only if it is computed in the same way. So the order of the nodes,
/// those that nothing needs, and an exporter's sharing of equal weights through Identity make no difference.
class Numbering {
 public:
  using Scope = std::map<std::string_view, std::size_t>;

  /// The first node that gave a new number since this was last called.
  std::string take_novelty() { return std::exchange(novelty_, ""); }

  std::size_t number_of(const proto::StoredModel& model) {
    std::string text = std::to_string(number_of(model.graph, {}, 0));
    for (const proto::ValueInfo& output : model.graph.outputs) text += quoted(output.name);
    for (const auto& [key, function] : model.functions) {
      text += fmt::format("{}{}{}", quoted(key), number_of(function.body, {}, 1), text_of(function.defaults, {}, 1));
    }
    return number_of(text);
  }

 private:
  static std::string quoted(std::string_view text) { return fmt::format(" {}:{}", text.size(), text); }
  static std::string text_of(const proto::StoredTensor& tensor) {
    return fmt::format("constant {} {}", static_cast<int>(tensor.dtype), joined_text(tensor.data.dims(), ","));
  }

  std::size_t number_of(const std::string& text) {
    return numbers_.try_emplace(text, numbers_.size() + 1).first->second;
  }

  std::string text_of(const std::vector<proto::Attribute>& attributes, const Scope& scope, int depth) {
    std::vector<std::string> parts;
    parts.reserve(attributes.size());
    for (const proto::Attribute& x : attributes) {
      std::string& part = parts.emplace_back(fmt::format("{}{} {};{};", quoted(x.name), quoted(x.reference),
                                                         joined_text(x.integers, ","), joined_text(x.reals, ",")));
      for (const std::string_view text : x.texts) part += quoted(text);
      if (x.tensor) part += text_of(*x.tensor);
      if (x.graph) part += std::to_string(number_of(*x.graph, scope, depth + 1));
    }
    std::ranges::sort(parts);
    return joined_text(parts, " ");
  }

  std::size_t number_of(const proto::Graph& graph, Scope scope, int depth) {
    for (std::size_t position = 0; position < graph.inputs.size(); ++position) {
      const std::string_view name = graph.inputs[position].name;
      scope[name] = number_of(depth == 0 ? quoted(name) : fmt::format("input {} {}", depth, position));
    }
    for (const proto::StoredTensor& tensor : graph.initializers) scope[tensor.name] = number_of(text_of(tensor));
    for (const proto::Node& node : graph.nodes) add(node, scope, depth);
    std::string text = "graph";
    for (const proto::ValueInfo& output : graph.outputs) text += fmt::format(" {}", scope[output.name]);
    return number_of(text);
  }

  void add(const proto::Node& node, Scope& scope, int depth) {
    const std::string type = node.qualified_type();
    if (type == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1) {
      scope[node.outputs[0]] = scope[node.inputs[0]];
      return;
    }
    if (type == "Constant" && node.outputs.size() == 1 && node.attributes.size() == 1 && node.attributes[0].tensor) {
      scope[node.outputs[0]] = number_of(text_of(node.attributes[0].tensor.value()));
      return;
    }
    std::string text = quoted(proto::function_key(node)) + text_of(node.attributes, scope, depth);
    for (const std::string_view input : node.inputs) text += fmt::format(" {}", scope[input]);
    if (novelty_.empty() && !numbers_.contains(text)) novelty_ = fmt::format("{} '{}'", type, node.label());
    const std::size_t number = number_of(text);
    for (std::size_t position = 0; position < node.outputs.size(); ++position) {
      if (node.outputs[position].empty()) continue;
      scope[node.outputs[position]] = number_of(fmt::format("output {} {}", number, position));
    }
  }

  std::map<std::string, std::size_t> numbers_;
  std::string novelty_;
};

proto::StoredModel read_named(const Source& source) {
  try {
    return proto::read_model(source);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", source.name, error.what());
  }
}

}  // namespace

void require_same_structure(const Source& original, const Source& other) {
  const proto::StoredModel first = read_named(original);
  const proto::StoredModel second = read_named(other);
  Numbering numbering;
  const std::size_t wanted = numbering.number_of(first);
  numbering.take_novelty();
  const bool has_same_graph = numbering.number_of(second) == wanted;
  const bool has_same_opsets = std::ranges::all_of(second.opsets, [&](const auto& opset) {
    return !first.opsets.contains(opset.first) || first.opsets.at(opset.first) == opset.second;
  });
  if (has_same_graph && has_same_opsets) return;
  const std::string node = numbering.take_novelty();
  std::string difference = "its outputs are others";
  if (!node.empty()) difference = fmt::format("its node {} is new, or has other inputs, shapes or attributes", node);
  if (has_same_graph) difference = "it has another opset";
  fail(ErrorCode::invalid_argument, "'{}' does not have the structure of '{}': {}; build an engine from it instead",
       other.name, original.name, difference);
}

}  // namespace tiercel::onnx
