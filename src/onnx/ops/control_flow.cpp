#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/lang/control.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

TracedList as_tensors(std::span<const Item> items) {
  TracedList tensors;
  for (const Item& item : items) tensors.push_back(as_tensor(item));
  return tensors;
}

std::optional<bool> try_truth(const Traced& condition) {
  const std::optional<Array> value = try_known(condition);
  return value ? std::optional(value->get(0).integer() != 0) : std::nullopt;
}

Traced as_condition(const Traced& x) {
  check(x.dtype() == DType::boolean, "a condition must be bool");
  return settled(as_scalar(x));
}

Results import_if(Node& node) {
  const Traced condition = as_condition(node[0]);
  const Subgraph yes = node.subgraph("then_branch");
  const Subgraph no = node.subgraph("else_branch");
  if (const std::optional<bool> holds = try_truth(condition)) return (*holds ? yes : no).run({});
  Carrier carrier(node.context(), {condition});
  try {
    return carrier.carry([&] {
      return carrier.to_items(branch(
          condition, [&] { return carrier.to_tensors(yes.run({})); }, [&] { return carrier.to_tensors(no.run({})); }));
    });
  } catch (Undecided& undecided) {
    // With the condition known, what a branch needs to know is no longer inside one.
    undecided.question = condition.value();
    throw;
  }
}

class LoopImporter {
 public:
  explicit LoopImporter(Node& node)
      : context_(&node.context()),
        body_(node.subgraph("body")),
        most_steps_(node.optional(0) && node[0].size() != 0 ? settled(cast(as_scalar(node[0]), DType::int64))
                                                            : from_size(*context_, Expr::kUnbounded)),
        starts_(node.optional(1) ? as_condition(node[1]) : full(*context_, DType::boolean, {}, 1)),
        states_(node.items_from(2)) {
    check(body_.output_count > states_.size(), "its body has too few outputs");
    check(node.optional(1) || (node.optional(0) && node[0].size() != 0),
          "it has neither a count nor a condition, so it would never end");
  }

  /// Unrolling is tried first where it is short, and last where it is the only way.
  Items import() {
    if (const std::optional<Array> most = try_known(most_steps_);
        most && most->get(0).integer() <= kMostUnrolledSteps) {
      if (std::optional<Items> results = try_unrolling()) return *std::move(results);
    }
    try {
      return at_run_time();
    } catch (const Undecided&) {
      if (std::optional<Items> results = unrolled()) return *std::move(results);
      throw;
    }
  }

 private:
  Items step(const Traced& number, const Items& states) {
    Items inputs{number, full(*context_, DType::boolean, {}, 1)};
    inputs.insert(inputs.end(), states.begin(), states.end());
    Items outputs = body_.run(inputs);
    outputs[0] = as_condition(as_tensor(outputs[0]));
    const bool is_endless =
        try_sizes(most_steps_) == Shape{Expr::kUnbounded} && try_truth(as_tensor(outputs[0])) == true;
    check(!is_endless || try_truth(starts_) == false,
          "it has no count and its condition stays true, so it would never end");
    return outputs;
  }

  std::optional<Items> try_unrolling() {
    try {
      return unrolled();
    } catch (const Undecided&) {
      return std::nullopt;
    }
  }

  /// Nothing where no step runs and there are rows, since only a step tells their shapes.
  std::optional<Items> unrolled() {
    const std::int64_t most = known_scalar(most_steps_, "a loop's number of steps").integer();
    Traced goes_on = starts_;
    Items states = states_;
    std::vector<TracedList> rows;
    while (std::ssize(rows) < most && known_scalar(goes_on, "a loop's condition").integer() != 0) {
      if (std::ssize(rows) == kMostPieces)
        fail(ErrorCode::unsupported, "it would be unrolled to more than {} steps", kMostPieces);
      const Items outputs = step(from_size(*context_, std::ssize(rows)), states);
      goes_on = as_tensor(outputs[0]);
      std::copy_n(outputs.begin() + 1, states.size(), states.begin());
      rows.push_back(as_tensors(std::span(outputs).subspan(1 + states.size())));
    }
    if (rows.empty()) return body_.output_count == 1 + states.size() ? std::optional(states) : std::nullopt;
    for (const Traced& stacked : stack_rows(rows)) states.emplace_back(stacked);
    return states;
  }

  Items at_run_time() {
    return loop_with_items(most_steps_, starts_, states_,
                           [&](const Traced& number, const Items& states) { return step(number, states); });
  }

  ImportContext* context_;
  Subgraph body_;
  Traced most_steps_;
  Traced starts_;
  Items states_;
};

Results import_loop(Node& node) { return LoopImporter(node).import(); }

/// `operands` are the states and then the sequences, whose steps lie along the first axis. So do those of the rows.
TracedList scan(const Subgraph& body, const TracedList& operands, int state_count) {
  const TracedList sequences(operands.begin() + state_count, operands.end());
  ImportContext& context = sequences[0].context();
  const Expr steps = sequences[0].dim(0);
  for (const Traced& sequence : sequences)
    require_equal(context, sequence.dim(0), steps,
                  {"the scanned inputs differ in length: {} and {}", steps, sequence.dim(0)});
  const LoopBody step = [&](const Traced& number, const TracedList& states) -> LoopStep {
    Items inputs(states.begin(), states.end());
    for (const Traced& sequence : sequences) inputs.emplace_back(take(sequence, 0, number));
    const TracedList outputs = as_tensors(body.run(inputs));
    return {{outputs.begin(), outputs.begin() + state_count}, {outputs.begin() + state_count, outputs.end()}};
  };
  LoopStep last = repeat(context, steps, {operands.begin(), operands.begin() + state_count}, step);
  last.states.insert(last.states.end(), last.rows.begin(), last.rows.end());
  return last.states;
}

/// Opset 8 scans each item of a batch on its own, as far as its length. Its further rows are zeros.
TracedList scan_batch(const Subgraph& body, const TracedList& operands, const Dims& directions, const Traced& lengths) {
  const int state_count = static_cast<int>(operands.size() - directions.size());
  const Expr& longest = operands.back().dim(1);
  const LoopBody scan_item = [&](const Traced& item, const TracedList& /*states*/) -> LoopStep {
    const Expr length = lengths ? to_count(take(lengths, 0, item), longest) : longest;
    TracedList own;
    for (const Traced& operand : operands) own.push_back(take(operand, 0, item));
    for (std::size_t i = 0; i < directions.size(); ++i) {
      Traced& sequence = own[state_count + i];
      sequence = pad(sequence, 0, 0, length - longest);
      if (directions[i] != 0) sequence = flip(sequence, 0);
    }
    TracedList results = scan(body, own, state_count);
    for (Traced& rows : std::span(results).subspan(state_count)) rows = pad(rows, 0, 0, longest - length);
    return {{}, results};
  };
  return repeat(operands[0].context(), operands[0].dim(0), {}, scan_item).rows;
}

Results import_scan(Node& node) {
  const bool is_batched = node.opset() < 9;
  TracedList operands = node.tensors_from(is_batched ? 1 : 0);
  const Subgraph body = node.subgraph("body");
  const std::int64_t stated = node.positive("num_scan_inputs");
  check(stated <= std::ssize(operands), "'num_scan_inputs' is more than its number of inputs");
  const int sequence_count = static_cast<int>(stated);
  const int state_count = static_cast<int>(operands.size()) - sequence_count;
  const int row_count = static_cast<int>(body.output_count) - state_count;
  check(row_count >= 0, "its body has too few outputs");

  if (is_batched) {
    const Traced lengths = node.optional(0) ? checked_lengths(node[0], move_axis(operands.back(), 1, 0)) : Traced();
    return scan_batch(body, operands, node.integers("directions", sequence_count, 0), lengths);
  }

  const Dims input_axes = node.integers("scan_input_axes", sequence_count, 0);
  const Dims input_directions = node.integers("scan_input_directions", sequence_count, 0);
  for (int i = 0; i < sequence_count; ++i) {
    Traced& sequence = operands[state_count + i];
    sequence = move_axis(sequence, to_axis(input_axes[i], sequence.rank()), 0);
    if (input_directions[i] != 0) sequence = flip(sequence, 0);
  }

  TracedList results = scan(body, operands, state_count);
  const Dims output_axes = node.integers("scan_output_axes", row_count, 0);
  const Dims output_directions = node.integers("scan_output_directions", row_count, 0);
  for (int i = 0; i < row_count; ++i) {
    Traced& rows = results[state_count + i];
    rows = move_axis(output_directions[i] != 0 ? flip(rows, 0) : rows, 0, to_axis(output_axes[i], rows.rank()));
  }
  return results;
}

}  // namespace

Items loop_with_items(const Traced& most_steps, const Traced& starts, const Items& states, const ItemStep& step) {
  Carrier carrier(starts.context(), {most_steps, starts});
  const LoopBody body = [&](const Traced& number, const TracedList& current) -> LoopStep {
    const Items outputs = step(number, carrier.to_items(current));
    return {carrier.to_tensors(std::span(outputs).subspan(1, states.size())),
            as_tensors(std::span(outputs).subspan(1 + states.size())), as_tensor(outputs[0])};
  };
  return carrier.carry([&] {
    const LoopStep last = loop_while(most_steps, starts, carrier.to_tensors(states), body);
    Items results = carrier.to_items(last.states);
    results.insert(results.end(), last.rows.begin(), last.rows.end());
    return results;
  });
}

std::span<const Operator> control_flow_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"If", import_if},
      {"Loop", import_loop},
      {"Scan", import_scan},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
