#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// Whether a Gather can read it where it lies: it is no view, or one that only repeats and reorders axes.
bool is_stored(const Value* value) {
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr) return true;
  const std::vector<Expr> indices = indices_of(value->shape);
  return view->read.guards.empty() && std::ranges::all_of(view->read.coordinates, [&](const Expr& x) {
           return x.is_constant() || std::ranges::count(indices, x) > 0;
         });
}

/// Integer arithmetic can report a fault, which must not depend on what is gathered.
bool commutes_with_gathering(Value* value) {
  const Value* source = source_of(value);
  return is_stored(value) && source->made_by<ir::Elementwise>() != nullptr && is_float(source->dtype) &&
         std::ranges::all_of(source->node->operands, is_stored);
}

/// By value: whether Gathers are its only readers, and leave most of it unread.
std::vector<bool> find_sparsely_read(const ir::Graph& graph) {
  const std::vector<int> uses = graph.count_uses();
  std::vector<int> other_uses = uses;
  std::vector<double> share(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (!std::holds_alternative<ir::Gather>(node->op)) continue;
    const Value* data = node->operands[0];
    const Value* source = source_of(node->operands[0]);
    if (source == data || uses[source->id] == 1) --other_uses[data->id];
    share[data->id] += static_cast<double>(product(node->results[0].shape).upper()) /
                       static_cast<double>(std::max<std::int64_t>(product(source->shape).lower(), 1));
  }
  std::vector<bool> sparse(share.size());
  for (std::size_t id = 0; id < share.size(); ++id) sparse[id] = other_uses[id] == 0 && share[id] <= 0.5;
  return sparse;
}

Value* gathered(Rewriter& rewriter, const ir::Node& gather, Value* data, int depth) {
  ir::Builder& builder = rewriter.builder();
  if (const auto number = number_in(data)) return builder.full(data->dtype, gather.results[0].shape, *number);
  if (depth == 0 || !commutes_with_gathering(data)) {
    std::vector<Value*> operands = gather.operands;
    operands[0] = data;
    builder.set_origins(gather.origins);
    return builder.add(gather.op, std::move(operands));
  }
  const ir::Node& computing = *source_of(data)->node;
  std::vector<Value*> operands = computing.operands;
  for (Value*& operand : operands) {
    const bool is_private = rewriter.has_one_use(operand) && rewriter.has_one_use(source_of(operand));
    if (data->node != &computing) operand = builder.add(data->node->op, {operand});
    operand = gathered(rewriter, gather, operand, is_private ? depth - 1 : 0);
  }
  builder.set_origins(computing.origins);
  return builder.add(computing.op, std::move(operands));
}

}  // namespace

ir::Graph gather_first(const ir::Graph& graph) {
  constexpr int kLongestChain = 3;
  const std::vector<bool> is_sparsely_read = find_sparsely_read(graph);
  Rewriter rewriter(graph);
  for (const auto& node : graph.nodes()) {
    if (std::holds_alternative<ir::Gather>(node->op) && is_sparsely_read[node->operands[0]->id] &&
        commutes_with_gathering(node->operands[0])) {
      Value* copied = rewriter.copy(*node)[0];
      const bool is_kept = copied->made_by<ir::Gather>() != nullptr;
      rewriter.replace(node->results[0],
                       is_kept ? gathered(rewriter, *copied->node, copied->operand(0), kLongestChain) : copied);
    } else {
      rewriter.keep(*node);
    }
  }
  return rewriter.finish();
}

}  // namespace tiercel::passes
