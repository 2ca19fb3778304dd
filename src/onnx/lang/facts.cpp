#include "onnx/lang/facts.h"

#include <algorithm>
#include <queue>

#include "ir/reference/reference.h"
#include "onnx/file/import_limits.h"

namespace tiercel::onnx {

void for_each_size(const ir::Node& node, const std::function<void(int)>& visit) {
  const auto each = [&](std::span<const Expr> expressions) {
    for (const Expr& expr : expressions) expr.for_each_size(visit);
  };
  for (const ir::Value& result : node.results) each(result.shape);
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.value; }) op.value.for_each_size(visit);
        if constexpr (requires { op.read; }) {
          each(op.read.coordinates);
          each(op.read.guards);
        }
        if constexpr (requires { op.addressing; }) {
          for (const std::optional<Expr>& coordinate : op.addressing) coordinate.value_or(0).for_each_size(visit);
        }
        if constexpr (requires { op.windows; }) {
          for (const ir::Window& window : op.windows) window.pad.for_each_size(visit);
        }
      },
      node.op);
}

void Facts::catch_up() {
  constant_.resize(graph_->value_count());
  while (nodes_seen_ < std::ssize(graph_->nodes())) {
    const ir::Node& node = *graph_->nodes()[nodes_seen_++];
    bool constant = !std::holds_alternative<ir::Input>(node.op) && !ir::is_control(node.op) &&
                    std::ranges::all_of(node.operands, [&](const ir::Value* value) { return constant_[value->id]; });
    for_each_size(node, [&](int) { constant = false; });
    for (const ir::Value& result : node.results) constant_[result.id] = constant;
    if (!constant) follow_elements(node);
  }
}

void Facts::follow_elements(const ir::Node& node) {
  if (node.results.size() != 1 || !is_small(node.results[0].shape)) return;
  if (!std::ranges::all_of(node.operands, is_small, &ir::Value::shape)) return;
  // Constants are computed only when they meet a size, or an integer that may become one.
  const auto is_of_interest = [&](const ir::Value* operand) {
    return symbolic_.contains(operand->id) ||
           (constant_[operand->id] && is_integer(operand->dtype) && std::holds_alternative<ir::Concat>(node.op));
  };
  if (!std::holds_alternative<ir::Iota>(node.op) && std::ranges::none_of(node.operands, is_of_interest)) return;

  std::vector<Elements> operands;
  operands.reserve(node.operands.size());
  for (const ir::Value* operand : node.operands) operands.push_back(elements(operand));
  Elements result = evaluate_symbolically(node, operands);
  if (std::ranges::any_of(result, &std::optional<Ratio>::has_value)) {
    symbolic_.emplace(node.results[0].id, std::move(result));
  }
}

bool Facts::is_constant(const ir::Value* value) {
  if (value->node->order >= nodes_seen_) catch_up();
  return constant_[value->id];
}

bool Facts::is_symbolic(const ir::Value* value) { return !is_constant(value) && symbolic_.contains(value->id); }

std::optional<Array> Facts::taken_as_known(const ir::Value* value) const {
  const auto found = answers_.find(value->id);
  return found == answers_.end() ? std::nullopt : std::optional(found->second);
}

Elements Facts::elements(const ir::Value* value) {
  if (is_symbolic(value)) return symbolic_.at(value->id);
  const std::optional<Array> array = evaluate(value);
  return array ? elements_of(*array) : Elements(product(value->shape).constant());
}

std::optional<Array> Facts::evaluate(const ir::Value* value) {
  if (!is_constant(value)) return std::nullopt;
  if (const auto* constant = value->made_by<ir::Constant>()) return constant->data;
  if (const auto known = arrays_.find(value->id); known != arrays_.end()) return known->second;

  // Large steps on the way are not kept.
  std::unordered_map<int, Array> large;
  const auto home = [&](const ir::Value& of) -> Array& {
    return (&of == value || is_small(of.shape) ? arrays_ : large)[of.id];
  };
  const auto is_missing = [&](const ir::Value* operand) { return !arrays_.contains(operand->id); };
  for (const ir::Node* node : needed_by({value->node}, is_missing)) {
    const bool is_stored = std::holds_alternative<ir::Constant>(node->op);
    if (!is_stored && product(node->results[0].shape).constant() > kMostEvaluatedElements) return std::nullopt;
    if (!budget_.take(*node)) return std::nullopt;
    std::vector<Array> operands;
    for (const ir::Value* operand : node->operands) {
      operands.push_back(is_missing(operand) ? large.at(operand->id) : arrays_.at(operand->id));
    }
    std::vector<Array> results = ir::evaluate(*node, operands);
    for (std::size_t i = 0; i < results.size(); ++i) home(node->results[i]) = std::move(results[i]);
  }
  return arrays_.at(value->id);
}

std::vector<const ir::Node*> needed_by(std::vector<const ir::Node*> roots,
                                       const std::function<bool(const ir::Value*)>& enters) {
  // With the latest node taken first, a node's repeats come one after another.
  const auto is_earlier = [](const ir::Node* a, const ir::Node* b) { return a->order < b->order; };
  std::priority_queue waiting(is_earlier, std::move(roots));
  std::vector<const ir::Node*> found;
  while (!waiting.empty()) {
    const ir::Node* node = waiting.top();
    waiting.pop();
    if (!found.empty() && found.back() == node) continue;
    found.push_back(node);
    for (const ir::Value* operand : node->operands) {
      if (enters(operand)) waiting.push(operand->node);
    }
  }
  std::ranges::reverse(found);
  return found;
}

}  // namespace tiercel::onnx
