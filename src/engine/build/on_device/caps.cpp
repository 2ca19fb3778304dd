#include "engine/build/on_device/caps.h"

#include <algorithm>
#include <set>

#include "core/fail.h"

namespace tiercel::detail {
namespace {

/// Those that a node of this name gives, or one with an output of this name, or else those in a model's output.
std::set<int> sizes_named(const onnx::ImportedModel& model, const std::string& name) {
  std::set<int> sizes;
  for (const auto& [size, names] : model.counted_sizes) {
    if (std::ranges::count(names, name) > 0) sizes.insert(size);
  }
  const auto output = std::ranges::find(model.output_names, name);
  if (!sizes.empty() || output == model.output_names.end()) return sizes;
  for (const Expr& dim : model.graph.outputs[output - model.output_names.begin()]->shape) {
    dim.for_each_size([&](int size) {
      if (model.counted_sizes.contains(size)) sizes.insert(size);
    });
  }
  return sizes;
}

std::string nodes_with_counts(const onnx::ImportedModel& model) {
  constexpr std::size_t kMostListed = 12;
  std::vector<std::string> nodes;
  for (const auto& [size, names] : model.counted_sizes) {
    if (!names.empty() && std::ranges::count(nodes, names.front()) == 0) nodes.push_back(names.front());
  }
  std::string text = nodes.empty() ? "the model has none" : "the nodes that give one are ";
  for (std::size_t i = 0; i < std::min(nodes.size(), kMostListed); ++i)
    text += fmt::format("{}'{}'", i > 0 ? ", " : "", nodes[i]);
  return nodes.size() > kMostListed ? fmt::format("{} and {} more", text, nodes.size() - kMostListed) : text;
}

}  // namespace

std::map<int, std::int64_t> caps_by_size(const onnx::ImportedModel& model,
                                         const std::map<std::string, std::int64_t>& caps) {
  std::map<int, std::int64_t> by_size;
  if (!model.needs.empty()) return by_size;
  for (const auto& [name, room] : caps) {
    const std::set<int> sizes = sizes_named(model, name);
    if (sizes.empty()) {
      fail(ErrorCode::invalid_argument,
           "caps names '{}', which is no node or output with a size that depends on data; {}", name,
           nodes_with_counts(model));
    }
    for (const int size : sizes) by_size[size] = std::max(by_size[size], room);
  }
  return by_size;
}

}  // namespace tiercel::detail
