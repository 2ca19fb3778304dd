#include "ir/reference/reference.h"

#include <algorithm>
#include <type_traits>

#include "core/fail.h"
#include "ir/fault.h"
#include "ir/reference/ops.h"

namespace tiercel::ir {
namespace {

void set_size(std::vector<std::int64_t>& sizes, int id, std::int64_t value) {
  if (std::ssize(sizes) <= id) sizes.resize(id + 1);
  sizes[id] = value;
}

/// Sets each size that is a whole dimension of `value` from the array.
void bind_dimensions(const Value& value, const Array& array, Dims& sizes) {
  expect(value.shape.size() == array.dims().size(), "an array of the value's rank");
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (const std::optional<int> id = value.shape[axis].as_size()) set_size(sizes, *id, array.dims()[axis]);
  }
}

Array stack(const std::vector<Array>& rows, const Value& result, const Dims& sizes) {
  Dims dims{std::ssize(rows)};
  for (int axis = 1; axis < result.rank(); ++axis) {
    const Expr& dim = result.shape[axis];
    const bool is_unset = dim.as_size().value_or(-1) >= std::ssize(sizes);
    dims.push_back(!rows.empty() ? rows[0].dims()[axis - 1] : (is_unset ? 0 : dim.evaluate(sizes)));
  }
  Array stacked(result.dtype, dims);
  std::byte* next = stacked.data();
  for (const Array& row : rows) {
    if (row.dims() != rows[0].dims()) fail(ErrorCode::invalid_model, "a loop's steps give rows of different shapes");
    next = std::copy_n(row.data(), row.bytes(), next);
  }
  return stacked;
}

std::vector<Array> run_loop(const Node& node, const Loop& loop, std::span<const Array> operands, const Dims& sizes) {
  std::vector inputs(operands.begin() + 1, operands.end());
  std::vector<std::vector<Array>> rows(node.results.size() - loop.states);
  bool goes_on = operands[1].get(0).integer() != 0;
  for (std::int64_t step = 0; goes_on && step < operands[0].get(0).integer(); ++step) {
    inputs[0] = Array::scalar(DType::int64, step);
    const std::vector<Array> outputs = evaluate(*loop.body, inputs, sizes);
    goes_on = outputs[0].get(0).integer() != 0;
    std::copy_n(outputs.begin() + 1, loop.states, inputs.begin() + 1);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].push_back(outputs[1 + loop.states + i]);
  }
  std::vector results(inputs.begin() + 1, inputs.begin() + 1 + loop.states);
  for (const std::vector<Array>& row : rows) results.push_back(stack(row, node.results[results.size()], sizes));
  return results;
}

}  // namespace

std::vector<Array> evaluate(const Node& node, std::span<const Array> operands, std::span<const std::int64_t> sizes) {
  if (const auto* plugin = std::get_if<Plugin>(&node.op); plugin != nullptr && plugin->builtin) {
    return plugin->builtin->evaluate(operands);
  }
  InterruptScope::poll();
  if (const auto* check = std::get_if<Elementwise>(&node.op); check != nullptr && is_check(check->op)) {
    const std::span holds(operands[1].data(), operands[1].bytes());
    if (std::ranges::count(holds, std::byte{0}) > 0) throw Fault::of_check(node).error();
    return {operands[0]};
  }
  return std::visit(
      [&]<typename T>(const T& op) -> std::vector<Array> {
        if constexpr (std::is_same_v<T, Constant>) {
          return {op.data};
        } else if constexpr (std::is_same_v<T, Nonce>) {
          return {Array::scalar(DType::int64, op.first.value_or(0))};
        } else if constexpr (std::is_same_v<T, If>) {
          const Graph& taken = operands[0].get(0).integer() != 0 ? *op.then_branch : *op.else_branch;
          return evaluate(taken, operands.subspan(1), {sizes.begin(), sizes.end()});
        } else if constexpr (std::is_same_v<T, Loop>) {
          return run_loop(node, op, operands, {sizes.begin(), sizes.end()});
        } else if constexpr (requires(const reference::Call& call) { reference::compute(op, call); }) {
          const Value& first = node.results.front();
          return {reference::compute(op, {operands, sizes, first.dtype, tiercel::evaluate(first.shape, sizes)})};
        } else {
          fail(ErrorCode::internal, "internal error, please report it: {} has no value outside its graph",
               name_of(node.op));
        }
      },
      node.op);
}

std::vector<Array> evaluate(const Graph& graph, std::span<const Array> inputs, std::vector<std::int64_t> sizes) {
  expect(inputs.size() == graph.inputs().size(), "an array for every input");
  std::vector<Array> values(graph.value_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    bind_dimensions(*graph.inputs()[i], inputs[i], sizes);
    values[graph.inputs()[i]->id] = inputs[i];
  }
  std::vector<int> uses_left = graph.count_uses();
  for (const auto& node : graph.nodes()) {
    std::vector<Array> operands;
    for (const Value* operand : node->operands) {
      operands.push_back(values[operand->id]);
      if (--uses_left[operand->id] == 0) values[operand->id] = {};
    }
    if (const auto* bind = std::get_if<BindSize>(&node->op)) {
      set_size(sizes, bind->id, operands[0].get(0).integer());
    } else if (!std::holds_alternative<Input>(node->op)) {
      std::vector<Array> results = evaluate(*node, operands, sizes);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (is_control(node->op)) bind_dimensions(node->results[i], results[i], sizes);
        values[node->results[i].id] = std::move(results[i]);
      }
    }
  }
  std::vector<Array> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Value* output : graph.outputs) outputs.push_back(values[output->id]);
  return outputs;
}

}  // namespace tiercel::ir
