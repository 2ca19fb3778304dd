#pragma once

#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "onnx/import/needs.h"
#include "onnx/import/node.h"
#include "onnx/import/plugins.h"

namespace tiercel::onnx {

/// Walks a model's graphs and functions, and hands each node to its importer.
class Interpreter {
 public:
  Interpreter(const proto::StoredModel& model, ImportContext& context, Questions& questions, StoredCalls stored_calls)
      : model_(&model), context_(&context), questions_(&questions), stored_calls_(stored_calls) {}

  /// Imports the main graph, given its inputs by name. Unsupported nodes are one error, which lists them all.
  Items run(const std::map<std::string_view, Item>& inputs);

 private:
  struct Scope;

  Items run_graph(const proto::Graph& graph, Scope& scope);
  Items run_subgraph(const proto::Graph& graph, const Items& inputs, const Scope& outer);
  Items call(const proto::Function& function, const Items& inputs, std::vector<NamedAttribute> attributes,
             const Scope& caller);
  void run_or_refuse(const proto::Node& node, Scope& scope);
  Items run_node(const proto::Node& node, const Scope& scope);
  [[nodiscard]] bool is_plugin(const proto::Node& node) const;
  Item look_up(std::string_view name, const Scope& scope);

  void check_size(const Traced& result);

  void refuse(const proto::Node& node, const std::string& reason);
  void refuse_unknown_operators(const proto::Graph& graph, std::unordered_set<const proto::Function*>& visited);
  void report_refusals();

  const proto::StoredModel* model_;
  ImportContext* context_;
  Questions* questions_;
  StoredCalls stored_calls_;
  std::int64_t nodes_run_ = 0;
  std::unordered_set<const ir::Value*> large_constants_;
  double generated_bytes_ = 0;
  std::unordered_set<const proto::Node*> refused_;
  /// By operator and reason, the names of the nodes.
  std::map<std::string, std::vector<std::string_view>> refusals_;
};

}  // namespace tiercel::onnx
