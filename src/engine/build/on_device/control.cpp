#include "engine/build/on_device/control.h"

#include <algorithm>
#include <functional>

#include "ir/builder.h"

namespace tiercel::detail {
namespace {

using Values = std::vector<ir::Value*>;
/// Gives what stands for a node's results, or nothing to have the node copied.
using Replace = std::function<std::optional<Values>(const ir::Node&, const Values& operands)>;

/// Adds the nodes of `source` to the builder's graph, and gives its outputs.
Values copy_nodes(ir::Builder& builder, const ir::Graph& source, const Values& inputs, const Replace& replace = {}) {
  Values copies(source.value_count());
  const auto copies_of = [&](Values values) {
    for (ir::Value*& value : values) value = copies[value->id];
    return values;
  };
  for (std::size_t i = 0; i < source.inputs().size(); ++i) copies[source.inputs()[i]->id] = inputs[i];
  for (const auto& node : source.nodes()) {
    if (std::holds_alternative<ir::Input>(node->op)) continue;
    builder.set_origins(node->origins);
    const Values operands = copies_of(node->operands);
    std::optional<Values> results = replace ? replace(*node, operands) : builder.add_multiple(node->op, operands);
    ir::Node* copy = results ? nullptr : builder.graph().append(node->op, operands, node->origins);
    for (const ir::Value& value : node->results) {
      copies[value.id] = results ? (*results)[value.result] : &copy->results[value.result];
    }
  }
  return copies_of(source.outputs);
}

/// Gives `graph` the inputs and the requirements of `source`.
Values begin_like(ir::Graph& graph, const ir::Graph& source) {
  graph.requirements = source.requirements;
  for (const ir::Value* input : source.inputs()) graph.add_input(input->dtype, input->shape);
  return graph.inputs();
}

bool is_always_true(const ir::Value* condition) { return !ir::uniform_value(condition).value_or(0).is_zero(); }

/// How many steps a loop takes, where that follows from sizes.
std::optional<Expr> known_steps(const ir::Node& node, const ir::Loop& loop) {
  if (!is_always_true(node.operands[1]) || !is_always_true(loop.body->outputs[0])) return std::nullopt;
  if (const auto* iota = node.operands[0]->made_by<ir::Iota>()) return max(iota->value, 0);
  const std::optional<Scalar> most = ir::uniform_value(node.operands[0]);
  return most ? std::optional(max(most->integer(), 0)) : std::nullopt;
}

bool keeps_shapes(const ir::Node& node, const ir::Loop& loop) {
  const std::optional<Expr> steps = known_steps(node, loop);
  return std::ranges::all_of(node.results, [&](const ir::Value& result) {
    Shape shape = loop.body->outputs[1 + result.result]->shape;
    if (result.result >= loop.states) {
      shape.insert(shape.begin(), steps.value_or(-1));
      return shape == result.shape;
    }
    return shape == result.shape && shape == node.operands[2 + result.result]->shape &&
           shape == loop.body->inputs()[1 + result.result]->shape;
  });
}

/// Whether running it for nothing is cheap, and cannot fail.
bool is_harmless(const ir::Graph& branch) {
  constexpr int kMostOperations = 16;
  int operations = 0;
  const auto is_plain = ir::Overloaded{[&](const ir::Elementwise& op) { return ++operations, !ir::is_check(op.op); },
                                       [](const ir::Input&) { return true; },
                                       [](const ir::Constant&) { return true; },
                                       [](const ir::Iota&) { return true; },
                                       [](const ir::View&) { return true; },
                                       [](const ir::Concat&) { return true; },
                                       [](const auto&) { return false; }};
  return branch.requirements.empty() &&
         std::ranges::all_of(branch.nodes(), [&](const auto& node) { return std::visit(is_plain, node->op); }) &&
         operations <= kMostOperations;
}

Values select_between(ir::Builder& builder, const ir::Node& node, const ir::If& choice, const Values& operands) {
  const Values inputs(operands.begin() + 1, operands.end());
  Values results = copy_nodes(builder, *choice.then_branch, inputs);
  const Values others = copy_nodes(builder, *choice.else_branch, inputs);
  builder.set_origins(node.origins);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = builder.select(operands[0], results[i], others[i]);
  return results;
}

/// Splits a loop in two: one that takes `kSteps` at a time, and one for the rest.
class StepGrouper {
 public:
  static bool suits(const ir::Node& node, const ir::Loop& loop) {
    constexpr std::size_t kMostNodes = 128;
    // Each of the two loops has its own copy of the weights.
    constexpr std::int64_t kMostElements = 1 << 20;
    const auto is_small = [](const auto& inner) {
      return !ir::is_control(inner->op) && !ir::updates_input(inner->op) &&
             (std::holds_alternative<ir::Input>(inner->op) ||
              product(inner->results[0].shape).lower() <= kMostElements);
    };
    const std::optional<Expr> steps = known_steps(node, loop);
    return is_always_true(loop.body->outputs[0]) && (!steps || steps->upper() >= 2 * kSteps) &&
           loop.body->nodes().size() <= kMostNodes && std::ranges::all_of(loop.body->nodes(), is_small);
  }

  StepGrouper(ir::Builder& builder, const ir::Node& node, const ir::Loop& loop)
      : builder_(builder), node_(node), loop_(loop), steps_(known_steps(node, loop)) {}

  Values split(Values operands) {
    using enum ir::ScalarOp;
    ir::Value* most = builder_.apply(max, operands[0], Scalar(0));
    ir::Value* rest = steps_ ? builder_.iota({}, *steps_ % kSteps) : builder_.apply(rem, most, kSteps);
    operands[0] = steps_ ? builder_.iota({}, *steps_ / kSteps) : builder_.apply(div, most, kSteps);
    operands.push_back(builder_.scalar(DType::int64, 0));
    Values results = add_loop(operands, kSteps, steps_.value_or(0) / kSteps);
    if (steps_ && *steps_ % kSteps == 0) return results;

    operands[0] = rest;
    operands.back() = builder_.apply(sub, most, rest);
    std::copy_n(results.begin(), loop_.states, operands.begin() + 2);
    const Values later = add_loop(operands, 1, steps_.value_or(0) % kSteps);
    for (int i = 0; i < std::ssize(results); ++i) {
      results[i] = i < loop_.states
                       ? later[i]
                       : builder_.assume_shape(builder_.concat({results[i], later[i]}, 0), loop_.shapes[i]);
    }
    return results;
  }

 private:
  static constexpr int kSteps = 8;

  /// The last operand is the number of the first step. `rounds` matters only where there are rows.
  Values add_loop(Values operands, int group, const Expr& rounds) {
    // A state keeps its precision from step to step only as an output, so those within a group are further states.
    const int states = loop_.states * group;
    const Values first(operands.begin() + 2, operands.begin() + 2 + loop_.states);
    for (int i = 1; i < group; ++i) operands.insert(operands.begin() + 2, first.begin(), first.end());
    auto body = std::make_shared<ir::Graph>();
    body->add_input(DType::int64, {});
    for (const ir::Value* operand : std::span(operands).subspan(2)) body->add_input(operand->dtype, operand->shape);
    fill_body(*body, group);

    std::vector<Shape> shapes;
    for (const ir::Value* output : std::span(body->outputs).subspan(1)) {
      Shape& shape = shapes.emplace_back(output->shape);
      if (std::ssize(shapes) > states) shape.insert(shape.begin(), rounds);
    }
    Values results;
    for (ir::Value& value : builder_.graph().append(ir::Loop{body, states, shapes}, operands, node_.origins)->results) {
      if (value.result < states - loop_.states) continue;
      Shape shape = loop_.shapes[results.size()];
      if (value.result >= states) shape[0] = rounds * group;
      results.push_back(builder_.reshape(&value, shape));
    }
    return results;
  }

  void fill_body(ir::Graph& body, int group) const {
    using enum ir::ScalarOp;
    ir::Builder builder(body);
    body.requirements = loop_.body->requirements;
    const Values& given = body.inputs();
    Values inputs(given.begin() + (std::ptrdiff_t{loop_.states} * (group - 1)), given.end() - 1);
    ir::Value* first_step = builder.apply(add, builder.apply(mul, given[0], group), given.back());
    body.outputs = {builder.scalar(DType::boolean, 1)};
    std::vector<Values> rows(loop_.shapes.size() - loop_.states);
    for (int step = 0; step < group; ++step) {
      inputs[0] = builder.apply(add, first_step, step);
      const Values outputs = copy_nodes(builder, *loop_.body, inputs);
      std::copy_n(outputs.begin() + 1, loop_.states, inputs.begin() + 1);
      std::copy_n(outputs.begin() + 1, loop_.states, std::back_inserter(body.outputs));
      for (std::size_t i = 0; i < rows.size(); ++i) {
        ir::Value* row = outputs[1 + loop_.states + i];
        Shape shape = row->shape;
        shape.insert(shape.begin(), 1);
        rows[i].push_back(builder.reshape(row, shape));
      }
    }
    for (const Values& pieces : rows) body.outputs.push_back(builder.concat(pieces, 0));
    body.remove_dead_nodes();
  }

  ir::Builder& builder_;
  const ir::Node& node_;
  const ir::Loop& loop_;
  std::optional<Expr> steps_;
};

std::optional<Values> decide_less(ir::Builder& builder, const ir::Node& node, const Values& operands) {
  const auto rewritten = [](const auto& graph) { return std::make_shared<ir::Graph>(with_fewer_decisions(*graph)); };
  ir::Op op = node.op;
  if (auto* choice = std::get_if<ir::If>(&op)) {
    choice->then_branch = rewritten(choice->then_branch);
    choice->else_branch = rewritten(choice->else_branch);
    if (can_stay_on_device(node) && is_harmless(*choice->then_branch) && is_harmless(*choice->else_branch)) {
      return select_between(builder, node, *choice, operands);
    }
  } else if (auto* loop = std::get_if<ir::Loop>(&op)) {
    loop->body = rewritten(loop->body);
    if (can_stay_on_device(node) && StepGrouper::suits(node, *loop))
      return StepGrouper(builder, node, *loop).split(operands);
  }
  Values results;
  for (ir::Value& value : builder.graph().append(std::move(op), operands, node.origins)->results)
    results.push_back(&value);
  return results;
}

}  // namespace

bool can_stay_on_device(const ir::Node& node) {
  if (const auto* loop = std::get_if<ir::Loop>(&node.op))
    return keeps_shapes(node, *loop) && can_stay_on_device(*loop->body);
  const auto* choice = std::get_if<ir::If>(&node.op);
  const auto fits = [&](const ir::Graph& branch) {
    return std::ranges::equal(branch.outputs, choice->shapes, {}, &ir::Value::shape) && can_stay_on_device(branch);
  };
  return choice != nullptr && fits(*choice->then_branch) && fits(*choice->else_branch);
}

bool can_stay_on_device(const ir::Graph& graph) {
  return std::ranges::all_of(graph.nodes(), [](const auto& node) {
    return !ir::is_control(node->op) || std::holds_alternative<ir::Nonce>(node->op) || can_stay_on_device(*node);
  });
}

ir::Graph with_fewer_decisions(const ir::Graph& graph) {
  ir::Graph result;
  ir::Builder builder(result);
  result.outputs =
      copy_nodes(builder, graph, begin_like(result, graph), std::bind_front(decide_less, std::ref(builder)));
  result.remove_dead_nodes();
  return result;
}

ir::Graph with_nonces_as_inputs(const ir::Graph& graph) {
  ir::Graph result;
  ir::Builder builder(result);
  Values next;
  const Replace as_input = [&](const ir::Node& node, const Values& /*operands*/) -> std::optional<Values> {
    if (!std::holds_alternative<ir::Nonce>(node.op)) return std::nullopt;
    ir::Value* counter = result.add_input(DType::int64, {});
    next.push_back(builder.apply(ir::ScalarOp::add, counter, 1));
    return Values{counter};
  };
  result.outputs = copy_nodes(builder, graph, begin_like(result, graph), as_input);
  result.outputs.insert(result.outputs.end(), next.begin(), next.end());
  return result;
}

}  // namespace tiercel::detail
