#pragma once

#include <functional>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/folding_budget.h"
#include "ir/graph.h"
#include "onnx/lang/symbolic.h"

namespace tiercel::onnx {

/// What is known before any run about the values of a graph that is still growing.
class Facts {
 public:
  explicit Facts(const ir::Graph& graph) : graph_(&graph) {}

  /// Whether it depends on no input and no run-time size. Nothing is computed to tell.
  bool is_constant(const ir::Value* value);
  /// Computes a constant. Nothing for any other value, or where a step on the way would be too large.
  std::optional<Array> evaluate(const ir::Value* value);
  /// Whether some of its elements are known, although it is not a constant.
  bool is_symbolic(const ir::Value* value);
  /// The value that a run has shown a tensor to have. It may decide structure, and is not folded into the graph.
  void take_as_known(const ir::Value* value, Array array) { answers_.emplace(value->id, std::move(array)); }
  [[nodiscard]] std::optional<Array> taken_as_known(const ir::Value* value) const;
  /// For a small value.
  Elements elements(const ir::Value* value);

 private:
  void catch_up();
  void follow_elements(const ir::Node& node);

  const ir::Graph* graph_;
  int nodes_seen_ = 0;
  /// The rest is by value id.
  std::vector<bool> constant_;
  std::unordered_map<int, Array> arrays_;
  std::unordered_map<int, Array> answers_;
  std::unordered_map<int, Elements> symbolic_;
  ir::FoldingBudget budget_;
};

/// The nodes that `roots` need and the roots themselves, in the graph's order.
/// The search passes only through operands for which `enters` holds.
std::vector<const ir::Node*> needed_by(std::vector<const ir::Node*> roots,
                                       const std::function<bool(const ir::Value*)>& enters);

/// Calls `visit` with the number of each run-time size that the node's op or results use.
void for_each_size(const ir::Node& node, const std::function<void(int)>& visit);

}  // namespace tiercel::onnx
