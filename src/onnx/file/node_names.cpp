#include "onnx/file/node_names.h"

#include "core/fail.h"
#include "onnx/file/model.h"

namespace tiercel::onnx {
namespace {

void collect(const proto::Graph& graph, std::set<std::string>& names) {
  for (const proto::Node& node : graph.nodes) {
    names.emplace(node.label());
    for (const proto::Attribute& attribute : node.attributes) {
      if (attribute.graph) collect(*attribute.graph, names);
    }
  }
}

}  // namespace

std::set<std::string> node_names(const Source& source) {
  try {
    const proto::StoredModel model = proto::read_model(source);
    std::set<std::string> names;
    collect(model.graph, names);
    for (const auto& [key, function] : model.functions) collect(function.body, names);
    return names;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", source.name, error.what());
  }
}

}  // namespace tiercel::onnx
