#include "diagnostics/reference_piece.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/builder.h"

namespace tiercel::detail {
namespace {

std::optional<int> ranked_axis(const ir::Node& node) {
  if (const auto* pick = std::get_if<ir::ArgReduce>(&node.op)) return pick->axis;
  if (std::holds_alternative<ir::TopK>(node.op) || std::holds_alternative<ir::Nms>(node.op)) {
    return node.operands[0]->rank() - 1;
  }
  return std::nullopt;
}

/// Adding the same to all candidates would change no ranking, so there the push grows along the axis.
ir::Value* push(ir::Builder& builder, const ir::Node& node, ir::Value* operand, ir::Value* amount) {
  if (const std::optional<int> axis = ranked_axis(node)) {
    const Shape& shape = operand->shape;
    const auto as_float = [&](const Expr& value) { return builder.cast(builder.iota(shape, value), DType::float32); };
    ir::Value* ramp =
        builder.apply(ir::ScalarOp::div, as_float(Expr::index(*axis, shape[*axis])), as_float(shape[*axis]));
    amount = builder.apply(ir::ScalarOp::mul, ramp, amount);
  }
  return builder.apply(ir::ScalarOp::add, operand, builder.cast(amount, operand->dtype));
}

/// Masks are left out: they are infinite, or as good as that.
double typical_magnitude(const Array& values) {
  constexpr double kMask = 1e9;
  double sum = 0;
  double count = 0;
  for (std::int64_t i = 0; i < values.size(); ++i) {
    const double value = values.get(i).real();
    if (!(std::abs(value) < kMask)) continue;
    sum += value * value;
    ++count;
  }
  return count > 0 ? std::sqrt(sum / count) : 0;
}

}  // namespace

bool is_discontinuous(const ir::Node& node) {
  using enum ir::ScalarOp;
  if (node.operands.empty() || !is_float(node.operands[0]->dtype)) return false;
  const auto* scalar = std::get_if<ir::Elementwise>(&node.op);
  if (scalar == nullptr) return ranked_axis(node).has_value();
  return ir::is_comparison(scalar->op) || (scalar->op == cast && !is_float(scalar->dtype)) ||
         std::ranges::count(std::array{sign, floor, ceil, round, round_cast, quantize, rem}, scalar->op) > 0;
}

GraphPiece::GraphPiece(std::vector<const ir::Value*> wanted, const std::vector<bool>& is_known) : results(wanted) {
  std::set<const ir::Value*> seen;
  std::set<const ir::Node*> taken;
  while (!wanted.empty()) {
    const ir::Value* value = wanted.back();
    wanted.pop_back();
    if (!seen.insert(value).second) continue;
    if (is_known[value->id]) {
      sources.push_back(value);
    } else if (taken.insert(value->node).second) {
      nodes.push_back(value->node);
      wanted.insert(wanted.end(), value->node->operands.begin(), value->node->operands.end());
    }
  }
  std::ranges::sort(nodes, {}, &ir::Node::order);
}

bool GraphPiece::is_continuous() const {
  return std::ranges::none_of(nodes, [](const ir::Node* node) { return is_discontinuous(*node); });
}

ReferencePiece::ReferencePiece(GraphPiece piece, plan::Backend& reference, const plan::CompileOptions& options,
                               bool can_lean)
    : piece_(std::move(piece)) {
  ir::Graph graph;
  ir::Builder builder(graph);
  std::map<const ir::Value*, ir::Value*> copies;
  for (const ir::Value* source : piece_.sources) copies[source] = graph.add_input(source->dtype, source->shape);
  std::map<const ir::Node*, ir::Value*> amounts;
  for (const ir::Node* node : piece_.nodes) {
    if (!can_lean || !is_discontinuous(*node)) continue;
    amounts[node] = graph.add_input(DType::float32, {});
    pushed_.push_back(node->operands[0]);
  }
  for (const ir::Node* node : piece_.nodes) {
    std::vector<ir::Value*> operands;
    operands.reserve(node->operands.size());
    for (const ir::Value* operand : node->operands) operands.push_back(copies.at(operand));
    if (amounts.contains(node)) operands[0] = push(builder, *node, operands[0], amounts[node]);
    ir::Node* added = graph.append(node->op, std::move(operands), node->origins);
    for (const ir::Value& result : node->results) copies.emplace(&result, &added->results[result.result]);
  }
  for (const ir::Value* result : piece_.results) graph.outputs.push_back(copies.at(result));
  for (const ir::Value* operand : pushed_) graph.outputs.push_back(copies.at(operand));
  executable_ = reference.compile(graph, options);
}

TensorValues ReferencePiece::run(const TensorValues& known, const Sizes& sizes) const {
  return by_id(evaluate_with(known, sizes, std::vector<double>(pushed_.size())));
}

std::vector<TensorValues> ReferencePiece::run_leaning(const TensorValues& known, const Sizes& sizes,
                                                      double margin) const {
  std::vector<double> pushes(pushed_.size());
  const std::vector<Array> plain = evaluate_with(known, sizes, pushes);
  std::vector<TensorValues> results{by_id(plain)};
  for (std::size_t i = 0; i < pushes.size(); ++i)
    pushes[i] = margin * typical_magnitude(plain[piece_.results.size() + i]);
  results.push_back(by_id(evaluate_with(known, sizes, pushes)));
  for (double& amount : pushes) amount = -amount;
  results.push_back(by_id(evaluate_with(known, sizes, pushes)));
  return results;
}

std::vector<Array> ReferencePiece::evaluate_with(const TensorValues& known, const Sizes& sizes,
                                                 std::span<const double> pushes) const {
  std::vector<Array> inputs;
  inputs.reserve(piece_.sources.size() + pushes.size());
  for (const ir::Value* source : piece_.sources) inputs.push_back(known.at(source->id));
  for (const double amount : pushes) inputs.push_back(Array::scalar(DType::float32, amount));
  std::vector<Array> outputs;
  for (const auto* values : {&piece_.results, &pushed_}) {
    for (const ir::Value* value : *values) outputs.emplace_back(value->dtype, evaluate(value->shape, sizes));
  }
  std::vector<const void*> from(inputs.size());
  std::vector<void*> to(outputs.size());
  std::ranges::transform(inputs, from.begin(), &Array::data<std::byte>);
  std::ranges::transform(outputs, to.begin(), &Array::data<std::byte>);
  executable_->instantiate()->run({.inputs = from, .outputs = to, .sizes = sizes});
  return outputs;
}

TensorValues ReferencePiece::by_id(const std::vector<Array>& outputs) const {
  TensorValues values;
  for (std::size_t i = 0; i < piece_.results.size(); ++i) values[piece_.results[i]->id] = outputs[i];
  return values;
}

}  // namespace tiercel::detail
