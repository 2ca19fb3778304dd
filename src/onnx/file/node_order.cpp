#include <queue>

#include "core/block_map.h"
#include "core/fail.h"
#include "onnx/file/model.h"

namespace tiercel::onnx::proto {
namespace {

std::vector<std::string_view> names_read_by(const Node& node) {
  std::vector<std::string_view> names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph)
      names.insert(names.end(), attribute.graph->outer_names.begin(), attribute.graph->outer_names.end());
  }
  std::erase(names, "");
  return names;
}

}  // namespace

// The specification demands sorted nodes, but tools that edit graphs often break that.
void sort_nodes(Graph& graph) {
  const std::size_t count = graph.nodes.size();
  BlockMap<std::string_view, std::size_t> producers;
  for (std::size_t i = 0; i < count; ++i) {
    for (const std::string_view name : graph.nodes[i].outputs) {
      if (!name.empty() && !producers.emplace(name, i).second) {
        fail(ErrorCode::invalid_model, "the tensor '{}' is the output of two nodes", name);
      }
    }
  }
  BlockSet<std::string_view> seen;
  for (const ValueInfo& input : graph.inputs) seen.insert(input.name);
  for (const StoredTensor& initializer : graph.initializers) seen.insert(initializer.name);
  const auto note_use = [&](std::string_view name) {
    if (!producers.contains(name) && seen.insert(name).second) graph.outer_names.push_back(name);
  };
  for (const ValueInfo& output : graph.outputs) note_use(output.name);

  std::vector<std::vector<std::size_t>> readers(count);
  std::vector<int> awaited(count);
  // The earliest ready node goes first, so a sorted graph keeps its order.
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < count; ++i) {
    for (const std::string_view name : names_read_by(graph.nodes[i])) {
      note_use(name);
      if (const auto producer = producers.find(name); producer != producers.end()) {
        readers[producer->second].push_back(i);
        ++awaited[i];
      }
    }
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const std::size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (awaited[i] > 0)
      fail(ErrorCode::invalid_model, "the graph has a cycle at or before node '{}'", graph.nodes[i].label());
  }
  graph.nodes = std::move(sorted);
}

}  // namespace tiercel::onnx::proto
