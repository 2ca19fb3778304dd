#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/array.h"
#include "onnx/import.h"

/// An ONNX file as plain data. Names point into the `Source`, which must outlive it.
namespace tiercel::onnx::proto {

struct StoredTensor {
  std::string_view name;
  DType dtype{};  ///< Any of ONNX's numbers. `data` is empty unless `is_supported(dtype)`.
  Array data;
};

struct Dimension {
  std::int64_t value = -1;  ///< Negative where it is dynamic.
  std::string_view name;
};

struct ValueInfo {
  std::string_view name;
  /// "sequence", "map" and so on. Empty for a tensor, an optional tensor, or no declaration at all.
  std::string_view other_kind;
  DType dtype{};
  std::optional<std::vector<Dimension>> shape;
};

struct Graph;

struct Attribute {
  std::string_view name;
  /// In a function's body: the function's attribute that this one stands for.
  std::string_view reference;
  /// A single value is a list of one.
  Dims integers;
  std::vector<double> reals;
  std::vector<std::string_view> texts;
  std::optional<StoredTensor> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string_view name;
  std::string_view domain;  ///< Empty for the default one.
  std::string_view op_type;
  std::string_view overload;
  std::vector<std::string_view> inputs;  ///< An empty name is an input left out.
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;

  /// The operator, after its domain where that is not the default.
  [[nodiscard]] std::string qualified_type() const;
  /// The node's name, or failing that its first output's.
  [[nodiscard]] std::string_view label() const;
};

struct Graph {
  std::vector<Node> nodes;  ///< In an order in which they can run.
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  /// What it takes from the graphs around it.
  std::vector<std::string_view> outer_names;
};

/// Versions by domain.
using Opsets = std::map<std::string_view, std::int64_t>;

struct Function {
  Graph body;
  Opsets opsets;
  std::vector<Attribute> defaults;
};

struct StoredModel {
  Graph graph;
  Opsets opsets;
  /// By `function_key`.
  std::map<std::string, Function> functions;
  /// In its file, and in the external files that it names.
  std::size_t stored_bytes = 0;
};

std::string function_key(const Node& call);

StoredModel read_model(const Source& source);

/// Puts the nodes in an order in which they can run, and fills `outer_names`. A cycle is an error.
void sort_nodes(Graph& graph);

}  // namespace tiercel::onnx::proto
