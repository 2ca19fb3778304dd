#include "ir/graph.h"

#include <algorithm>

#include "core/fail.h"

namespace tiercel::ir {
namespace {

std::string details_of(const Op& op) {
  if (const auto* elementwise = std::get_if<Elementwise>(&op)) return std::string(to_string(elementwise->op));
  if (const auto* iota = std::get_if<Iota>(&op)) return iota->value.to_string();
  if (const auto* view = std::get_if<View>(&op)) {
    const std::string guards = view->read.guards.empty() ? "" : " if " + tiercel::to_string(view->read.guards);
    return tiercel::to_string(view->read.coordinates) + guards;
  }
  if (const auto* constant = std::get_if<Constant>(&op); constant != nullptr && constant->data.size() == 1) {
    return fmt::format("{}", constant->data.get(0).real());
  }
  if (const auto* nms = std::get_if<Nms>(&op); nms != nullptr && nms->enough < Nms::kMostBoxes) {
    return fmt::format("stops after {}", nms->enough);
  }
  return "";
}

}  // namespace

void merge_origins(Origins& into, const Origins& from) {
  // Long chains of folded nodes would otherwise make this quadratic.
  constexpr std::size_t kMostOrigins = 64;
  for (const auto& origin : from) {
    if (into.size() < kMostOrigins && std::ranges::find(into, origin) == into.end()) into.push_back(origin);
  }
}

Node* Graph::append(Op op, std::vector<Value*> operands, Origins origins) {
  std::vector<Type> operand_types;
  operand_types.reserve(operands.size());
  for (const Value* operand : operands) operand_types.push_back(operand->type());
  std::vector<Type> types = infer_types(op, operand_types);
  return append_typed(std::move(op), std::move(operands), std::move(types), std::move(origins));
}

Value* Graph::add_input(DType dtype, Shape shape) {
  inputs_.push_back(append_typed(Input{}, {}, {Type{dtype, std::move(shape)}}, {})->results.data());
  return inputs_.back();
}

Node* Graph::append_typed(Op op, std::vector<Value*> operands, std::vector<Type> types, Origins origins) {
  const int order = nodes_.empty() ? 0 : nodes_.back()->order + 1;
  nodes_.push_back(std::make_unique<Node>(Node{std::move(op), std::move(operands), {}, std::move(origins), order}));
  Node* node = nodes_.back().get();
  for (Type& type : types) {
    const int result = static_cast<int>(node->results.size());
    node->results.push_back(Value{node, result, value_count_++, type.dtype, std::move(type.shape)});
  }
  return node;
}

void Graph::remove_dead_nodes() {
  std::vector<bool> needed(value_count_);
  for (const Value* output : outputs) needed[output->id] = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    const Op& op = (*node)->op;
    if (std::holds_alternative<Input>(op) || is_control(op) || updates_input(op) ||
        std::ranges::any_of((*node)->results, [&](const Value& value) { return needed[value.id]; })) {
      for (const Value* operand : (*node)->operands) needed[operand->id] = true;
    } else {
      node->reset();
    }
  }
  std::erase(nodes_, nullptr);
}

std::vector<int> Graph::count_uses() const {
  std::vector<int> uses(value_count_);
  for (const Value* output : outputs) ++uses[output->id];
  for (const auto& node : nodes_) {
    for (const Value* operand : node->operands) ++uses[operand->id];
  }
  return uses;
}

std::string Graph::to_string() const {
  std::string text;
  for (const auto& node : nodes_) {
    for (const Value& value : node->results) {
      text += fmt::format("%{}: {}{} ", value.id, tiercel::to_string(value.dtype), tiercel::to_string(value.shape));
    }
    text += fmt::format("= {}", name_of(node->op));
    for (const Value* operand : node->operands) text += fmt::format(" %{}", operand->id);
    text += " " + details_of(node->op) + "\n";
  }
  text += "return";
  for (const Value* output : outputs) text += fmt::format(" %{}", output->id);
  return text + "\n";
}

}  // namespace tiercel::ir
