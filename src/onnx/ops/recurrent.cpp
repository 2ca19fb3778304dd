#include <array>

#include "onnx/lang/control.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/quantized/quantization.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

using GateFunction = std::function<Traced(const Traced&)>;

/// What one direction's cell works with.
struct Cell {
  Traced recurrence;                         ///< [hidden, gates * hidden]
  std::optional<Quantization> quantization;  ///< Of `recurrence`, in a quantised LSTM.
  Traced recurrence_bias;                    ///< Left out where it was added to the input's part.
  Traced peepholes;
  std::vector<GateFunction> activations;
  bool variant = false;  ///< LSTM's `input_forget`, or GRU's `linear_before_reset`.
};

struct CellKind {
  int gates;
  int states;
  std::vector<std::string_view> default_activations;
  /// From the input's part of the gates and the states, to the next states. The first is the hidden one.
  TracedList (*step)(const Cell& cell, const Traced& input, const TracedList& states);
  /// Whether the weights are integers, and lie transposed.
  bool is_quantized = false;
};

TracedList parts_of(const Traced& x, int count) { return split_into(x, x.rank() - 1, Shape(count, x.dim(-1) / count)); }

Traced times_weights(const Traced& x, const Traced& weights, const std::optional<Quantization>& quantization) {
  return quantization ? product_with_quantized(x, weights, *quantization) : matmul(x, weights);
}

TracedList rnn_step(const Cell& cell, const Traced& input, const TracedList& states) {
  return {cell.activations[0](input + matmul(states[0], cell.recurrence))};
}

TracedList gru_step(const Cell& cell, const Traced& input, const TracedList& states) {
  const Traced& hidden = states[0];
  const Expr& size = hidden.dim(1);
  const TracedList x = parts_of(input, 3);
  Traced recurrent = matmul(hidden, cell.variant ? cell.recurrence : slice(cell.recurrence, 1, 0, size * 2));
  if (cell.recurrence_bias) recurrent = recurrent + cell.recurrence_bias;
  const TracedList h = parts_of(recurrent, cell.variant ? 3 : 2);
  const Traced update = cell.activations[0](x[0] + h[0]);
  const Traced reset = cell.activations[0](x[1] + h[1]);
  const Traced recalled =
      cell.variant ? reset * h[2] : matmul(reset * hidden, slice(cell.recurrence, 1, size * 2, size));
  return {((1 - update) * cell.activations[1](x[2] + recalled)) + (update * hidden)};
}

TracedList lstm_step(const Cell& cell, const Traced& input, const TracedList& states) {
  const TracedList gates = parts_of(input + times_weights(states[0], cell.recurrence, cell.quantization), 4);
  const auto gate = [&](int number, const Traced& memory) {
    return cell.activations[0](cell.peepholes ? gates[number] + (parts_of(cell.peepholes, 3)[number] * memory)
                                              : gates[number]);
  };
  const Traced admit = gate(0, states[1]);
  const Traced keep = cell.variant ? 1 - admit : gate(2, states[1]);
  const Traced memory = (keep * states[1]) + (admit * cell.activations[1](gates[3]));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

/// For all directions, in order. Alphas and betas go to the activations that have them, in turn.
std::vector<GateFunction> activations_of(Node& node, const CellKind& kind, int directions) {
  const auto list = [&](std::string_view name) { return node.has(name) ? *node.attribute(name) : proto::Attribute(); };
  std::vector<std::string_view> names = list("activations").texts;
  const std::size_t each = kind.default_activations.size();
  for (int way = 0; way < directions && !node.has("activations"); ++way) {
    names.insert(names.end(), kind.default_activations.begin(), kind.default_activations.end());
  }
  check(names.size() >= each * directions, "it has too few activations");

  std::array values{list("activation_alpha").reals, list("activation_beta").reals};
  const double clip = node.real("clip", kInfinity);
  std::vector<GateFunction> activations;
  for (const std::string_view name : names) {
    std::array<std::optional<double>, 2> parameters;
    for (int i = 0; i < activation_parameters(name); ++i) {
      if (values.at(i).empty()) continue;
      parameters.at(i) = values.at(i).front();
      values.at(i).erase(values.at(i).begin());
    }
    // LSTM's third activation takes the memory, which is not clipped.
    const bool is_clipped = clip < kInfinity && activations.size() % each < 2;
    activations.emplace_back([=](const Traced& x) {
      return activation(name, is_clipped ? clamp(x, -clip, clip) : x, parameters[0], parameters[1]);
    });
  }
  return activations;
}

/// Runs one direction over [time, batch, gates * hidden]. It gives the outputs, then the last states.
TracedList run_cell(const CellKind& kind, const Cell& cell, const Traced& inputs, const TracedList& first,
                    const Traced& lengths, bool is_reversed) {
  const auto oriented = [&](const Traced& x) {
    if (!is_reversed) return x;
    return lengths ? reverse_steps(x, lengths) : flip(x, 0);
  };
  const Traced ordered = oriented(inputs);
  const LoopBody advance = [&](const Traced& step, const TracedList& states) -> LoopStep {
    TracedList next = kind.step(cell, take(ordered, 0, step), states);
    if (!lengths) return {next, {next[0]}};
    const Traced is_running = less(step, along(cast(lengths, DType::int64), 0, 2));
    const Traced output = select(is_running, next[0], 0);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(is_running, next[i], states[i]);
    return {next, {output}};
  };
  LoopStep last = repeat(inputs.context(), inputs.dim(0), first, advance);
  // A sequence of no steps has no last state, which other runtimes give as zeros.
  for (Traced& state : last.states) state = lengths ? select(equal(along(lengths, 0, 2), 0), 0, state) : state;
  last.states.insert(last.states.begin(), oriented(last.rows[0]));
  return last.states;
}

/// The cell, where the layer is plain enough to be one node, and that is faster than a loop of products.
std::optional<ir::Recurrent::Cell> cell_for_one_node(Node& node, const CellKind& kind, bool variant, const Traced& x,
                                                     const Traced& recurrence) {
  using Kind = ir::Recurrent::Cell;
  // Loading the weights has a price, and each row goes through them by itself, with no tensor cores.
  constexpr std::int64_t kMostStepsApart = 2;
  constexpr std::int64_t kRowsAtMostWeights = 16;
  const Expr weights = recurrence.dim(1) * recurrence.dim(2);
  const std::int64_t most = node.context().most_recurrent_weights();
  if (kind.is_quantized || x.dtype() == DType::float64 || !weights.is_constant() || weights == 0 ||
      weights.constant() > most || x.dim(0).upper() <= kMostStepsApart || node.has("clip") ||
      x.dim(1).lower() / kRowsAtMostWeights > most / weights.constant()) {
    return std::nullopt;
  }
  const auto all_are = [&](const std::vector<std::string_view>& cycle) {
    const std::vector<std::string_view> names =
        node.has("activations") ? node.attribute("activations")->texts : kind.default_activations;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i] != cycle[i % cycle.size()]) return false;
    }
    return true;
  };
  if (kind.gates == 1 && all_are({"Relu"})) return Kind::relu;
  if (!all_are(kind.default_activations)) return std::nullopt;
  if (kind.gates == 4) return variant || node.optional(7) ? std::nullopt : std::optional(Kind::lstm);
  if (kind.gates == 3) return variant ? Kind::linear_gru : Kind::gru;
  return Kind::tanh;
}

/// It gives the outputs as [directions, time, batch, hidden], then the last states. `bias` may be left out.
TracedList run_as_one_node(const ir::Recurrent& op, const Traced& x, const Traced& weights, const Traced& recurrence,
                           const Traced& bias, const TracedList& first, const Traced& lengths) {
  ImportContext& context = x.context();
  const Shape by_gate{recurrence.dim(0), op.gates(), recurrence.dim(2)};
  Traced inputs = widened(matmul(x, transposed(merge_axes(weights, 0, 2))));
  Traced recurrence_bias = full(context, DType::float32, by_gate, 0);
  if (bias) {
    const TracedList halves = parts_of(widened(assume_shape(bias, {by_gate[0], recurrence.dim(1) * 2})), 2);
    inputs = inputs + flattened(halves[0]);
    recurrence_bias = reshape(halves[1], by_gate);
  }
  std::vector operands{split_axis(inputs, 2, by_gate).value(),
                       split_axis(widened(recurrence), 1, {by_gate[1], by_gate[2]}).value(), recurrence_bias.value(),
                       widened(stack(first, 0)).value()};
  if (lengths) operands.push_back(cast(lengths, DType::int64).value());
  const std::vector<ir::Value*> results = context.builder().add_multiple(op, std::move(operands));
  Traced last = cast({context, results[1]}, x.dtype());
  if (lengths) last = select(equal(along(lengths, 2, 4), 0), 0, last);
  TracedList outputs{move_axis(cast({context, results[0]}, x.dtype()), 2, 0)};
  for (int state = 0; state < op.states(); ++state) outputs.push_back(at(last, 0, state));
  return outputs;
}

Results import_recurrent(Node& node, const CellKind& kind, bool variant) {
  const std::string_view direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = node.flag("layout");
  const auto time_first = [&](int position) {
    return move_axis(with_rank(node[position], 3, "the input and the states"), is_batch_first ? 1 : 0, 0);
  };
  const Traced x = time_first(0);
  const auto matrix = [&](int position) { return kind.is_quantized ? transposed(node[position]) : node[position]; };
  const Expr hidden = node.has("hidden_size") ? node.positive("hidden_size") : matrix(2).dim(-1);
  const Traced weights = assume_shape(matrix(1), {directions, hidden * kind.gates, matrix(1).dim(-1)});
  const Traced recurrence = assume_shape(matrix(2), {directions, hidden * kind.gates, hidden});
  const std::vector<GateFunction> activations = activations_of(node, kind, directions);
  const Traced lengths = node.optional(4) ? checked_lengths(node[4], x) : Traced();

  TracedList first;
  for (int position = 5; position < 5 + kind.states; ++position) {
    const Shape shape{directions, x.dim(1), hidden};
    first.push_back(node.optional(position) ? assume_shape(time_first(position), shape)
                                            : full(node.context(), x.dtype(), shape, 0));
  }
  const auto in_layout = [&](TracedList outputs) {
    outputs[0] = transpose(outputs[0], is_batch_first ? Axes{2, 1, 0, 3} : Axes{1, 0, 2, 3});
    for (std::size_t i = 1; is_batch_first && i < outputs.size(); ++i) outputs[i] = move_axis(outputs[i], 0, 1);
    return outputs;
  };
  if (const auto cell = cell_for_one_node(node, kind, variant, x, recurrence)) {
    return in_layout(
        run_as_one_node({*cell, direction == "reverse"}, x, weights, recurrence, node.optional(3), first, lengths));
  }

  std::vector<TracedList> results;
  for (int way = 0; way < directions; ++way) {
    const auto first_activation = activations.begin() + (way * std::ssize(kind.default_activations));
    const auto quantization = [&](int position) -> std::optional<Quantization> {
      if (!kind.is_quantized) return std::nullopt;
      return Quantization{at(node[position], 0, way), at(node[position + 1], 0, way)};
    };
    Cell cell{.recurrence = transposed(at(recurrence, 0, way)),
              .quantization = quantization(10),
              .activations = {first_activation, activations.end()},
              .variant = variant};
    if (kind.states == 2 && node.optional(7)) cell.peepholes = at(node[7], 0, way);
    Traced inputs = times_weights(x, transposed(at(weights, 0, way)), quantization(8));
    if (node.optional(3)) {
      const TracedList biases = parts_of(at(node[3], 0, way), 2);
      if (kind.step == gru_step && variant) cell.recurrence_bias = biases[1];
      inputs = inputs + (cell.recurrence_bias ? biases[0] : biases[0] + biases[1]);
    }
    TracedList states;
    for (const Traced& state : first) states.push_back(at(state, 0, way));
    results.push_back(run_cell(kind, cell, inputs, states, lengths, way == 1 || direction == "reverse"));
  }
  return in_layout(stack_rows(results));
}

Results import_rnn(Node& node) { return import_recurrent(node, {1, 1, {"Tanh"}, rnn_step}, false); }
Results import_gru(Node& node) {
  return import_recurrent(node, {3, 1, {"Sigmoid", "Tanh"}, gru_step}, node.flag("linear_before_reset"));
}

template <bool IsQuantized>
Results import_lstm(Node& node) {
  return import_recurrent(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, IsQuantized}, node.flag("input_forget"));
}

}  // namespace

std::span<const Operator> recurrent_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"GRU", import_gru},
      {"LSTM", import_lstm<false>},
      {"RNN", import_rnn},
      {"com.microsoft.DynamicQuantizeLSTM", import_lstm<true>},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
