#include "passes/rewriter.h"

#include "core/fail.h"
#include "tiercel/interrupt.h"

namespace tiercel::passes {

Rewriter::Rewriter(const ir::Graph& source)
    : source_(&source), counterparts_(source.value_count()), old_uses_(source.count_uses()) {
  result_.requirements = source.requirements;
  for (const ir::Value* input : source.inputs()) replace(*input, result_.add_input(input->dtype, input->shape));
}

void Rewriter::replace(const ir::Value& old_value, ir::Value* new_value) {
  expect(old_value.dtype == new_value->dtype, "a pass to keep each value's type");
  new_value = builder_.assume_shape(new_value, old_value.shape);
  counterparts_[old_value.id] = new_value;
  new_uses_.resize(result_.value_count());
  new_uses_[new_value->id] += old_uses_[old_value.id];
  // The view's readers will read its operand directly once they have composed with it.
  if (new_value->made_by<ir::View>() != nullptr && old_value.made_by<ir::View>() == nullptr) {
    new_uses_[new_value->operand(0)->id] += old_uses_[old_value.id];
  }
}

std::vector<ir::Value*> Rewriter::copy(const ir::Node& old_node) {
  if (std::holds_alternative<ir::Input>(old_node.op)) return {counterpart(old_node.results.data())};
  InterruptScope::poll();
  std::vector<ir::Value*> operands;
  operands.reserve(old_node.operands.size());
  for (const ir::Value* operand : old_node.operands) operands.push_back(counterpart(operand));
  builder_.set_origins(old_node.origins);
  return builder_.add_multiple(old_node.op, std::move(operands));
}

void Rewriter::keep(const ir::Node& old_node) {
  if (std::holds_alternative<ir::Input>(old_node.op)) return;
  const std::vector<ir::Value*> results = copy(old_node);
  for (const ir::Value& value : old_node.results) replace(value, results[value.result]);
}

bool Rewriter::has_one_use(const ir::Value* new_value) const {
  return new_value->id >= std::ssize(new_uses_) || new_uses_[new_value->id] <= 1;
}

ir::Graph Rewriter::finish() {
  for (const ir::Value* output : source_->outputs) result_.outputs.push_back(counterpart(output));
  result_.remove_dead_nodes();
  return std::move(result_);
}

ir::Graph rewrite(const ir::Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (node->results.size() != 1 || node->operands.empty()) {
      rewriter.keep(*node);
      continue;
    }
    ir::Value* copied = rewriter.copy(*node)[0];
    ir::Value* replacement = rule(rewriter, copied);
    rewriter.replace(node->results[0], replacement != nullptr ? replacement : copied);
  }
  return rewriter.finish();
}

}  // namespace tiercel::passes
