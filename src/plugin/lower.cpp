#include "plugin/lower.h"

#include <algorithm>
#include <map>

#include "plugin/expressions.h"
#include "plugin/layouts.h"

namespace tiercel::plugin {
namespace {

using ir::Value;

/// Null for any other node, and for a built-in plugin, which has nothing to choose.
const ir::Plugin* users_plugin(const ir::Node& node) {
  const auto* plugin = std::get_if<ir::Plugin>(&node.op);
  return plugin != nullptr && plugin->call ? plugin : nullptr;
}

/// Whether the value lies in the very memory of the graph's input, after plugins that overwrote it in turn.
bool lies_in(const Value* value, const Value* input, bool has_segments) {
  const ir::Plugin* reader = nullptr;
  while (const auto* plugin = value->made_by<ir::Plugin>()) {
    const ir::Plugin::Result& result = plugin->results[value->result];
    // A kernel's result is copied when it leaves its segment: for a step, or because another result is needed sooner.
    const bool may_leave = plugin->is_kernel && reader != nullptr &&
                           (!reader->is_kernel || (has_segments && plugin->call->signature.outputs.size() > 1));
    if (!result.overwrites || may_leave) return false;
    reader = plugin;
    value = value->operand(result.alias);
  }
  return value == input;
}

class Lowering {
 public:
  Lowering(const ir::Graph& source, const Tune& tune) : source_(source), tune_(tune), copies_(source.value_count()) {}

  Lowered run(bool is_model) && {
    graph().requirements = source_.requirements;
    for (const Value* input : source_.inputs()) {
      if (is_model) input_of_[input] = static_cast<int>(graph().inputs().size());
      copies_[input->id] = graph().add_input(input->dtype, input->shape);
    }
    for (const auto& node : source_.nodes()) {
      if (!std::holds_alternative<ir::Input>(node->op)) copy(*node);
    }
    for (const Value* output : source_.outputs) graph().outputs.push_back(copies_[output->id]);

    // The last value of each changed input counts as read, so that no later plugin takes its memory.
    const std::size_t model_outputs = graph().outputs.size();
    for (const auto& [input, value] : latest_) graph().outputs.push_back(value);
    graph().remove_dead_nodes();
    allow_overwriting(graph(), is_model);
    graph().outputs.resize(model_outputs);
    for (const auto& [input, value] : latest_) add_update(input, value);
    return std::move(result_);
  }

 private:
  ir::Graph& graph() { return result_.graph; }

  std::shared_ptr<const ir::Graph> nested(const std::shared_ptr<const ir::Graph>& inner) {
    if (!has_plugins(*inner)) return inner;
    return std::make_shared<const ir::Graph>(Lowering(*inner, tune_).run(false).graph);
  }

  void copy(const ir::Node& node) {
    std::vector<Value*> operands;
    operands.reserve(node.operands.size());
    for (const Value* operand : node.operands) operands.push_back(copies_[operand->id]);
    if (const auto* plugin = users_plugin(node)) return copy_plugin(node, *plugin, std::move(operands));
    ir::Op op = node.op;
    if (auto* loop = std::get_if<ir::Loop>(&op)) loop->body = nested(loop->body);
    if (auto* branch = std::get_if<ir::If>(&op)) {
      branch->then_branch = nested(branch->then_branch);
      branch->else_branch = nested(branch->else_branch);
    }
    ir::Node* copied = graph().append(std::move(op), std::move(operands), node.origins);
    for (const Value& value : node.results) copies_[value.id] = &copied->results[value.result];
  }

  void copy_plugin(const ir::Node& node, const ir::Plugin& plugin, std::vector<Value*> operands) {
    std::vector<DType> types;
    types.reserve(node.results.size());
    for (const Value& value : node.results) types.push_back(value.dtype);
    builder_.set_origins(node.origins);
    const auto results = append_call(builder_, tune_(source_, node), plugin.sizes, std::move(operands), types);
    for (const Value& value : node.results) {
      copies_[value.id] = results[value.result];
      const int alias = plugin.results[value.result].alias;
      const auto input = alias < 0 ? input_of_.end() : input_of_.find(node.operands[alias]);
      if (input == input_of_.end()) continue;
      input_of_[&value] = input->second;
      latest_[input->second] = results[value.result];
    }
  }

  void add_update(int input, Value* value) {
    const bool has_segments = std::ranges::any_of(graph().nodes(), [](const auto& x) { return ir::is_control(x->op); });
    if (lies_in(value, graph().inputs()[input], has_segments)) {
      std::get<ir::Plugin>(value->node->op).updates_input = true;
      result_.updates.push_back({input});
    } else {
      result_.updates.push_back({input, static_cast<int>(graph().outputs.size())});
      graph().outputs.push_back(value);
    }
  }

  const ir::Graph& source_;
  const Tune& tune_;
  Lowered result_;
  ir::Builder builder_{result_.graph};
  std::vector<Value*> copies_;
  std::map<const Value*, int> input_of_;  ///< The model's inputs and their aliases, with the input's position.
  std::map<int, Value*> latest_;          ///< By input, the copy of its last alias.
};

}  // namespace

ir::Plugin op_for(const std::shared_ptr<const Call>& call, const Shape& sizes) {
  ir::Plugin op{.call = call, .sizes = sizes, .is_kernel = call->kernel.has_value()};
  for (const Signature::Output& output : call->signature.outputs) {
    const std::size_t position = call->signature.inputs.size() + op.results.size();
    const Shape shape = memory_shape(substitute(output.type.shape, sizes), call->choice.layouts[position]);
    op.results.push_back({{held_as(call->choice.types[position]), shape}, output.alias});
  }
  if (call->workspace) op.results.push_back({{DType::uint8, {tiercel::max(substitute(*call->workspace, sizes), 0)}}});
  return op;
}

std::vector<Value*> append_call(ir::Builder& builder, const std::shared_ptr<const Call>& call, const Shape& sizes,
                                std::vector<Value*> operands, std::span<const DType> types) {
  const Choice& choice = call->choice;
  std::size_t position = 0;
  for (Value*& operand : operands) {
    operand = to_layout(builder, builder.cast(operand, held_as(choice.types[position])), choice.layouts[position]);
    ++position;
  }
  // Not through the builder, which would take two equal calls for one.
  ir::Node* node = builder.graph().append(op_for(call, sizes), std::move(operands), builder.origins());
  std::vector<Value*> results;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Shape shape = substitute(call->signature.outputs[i].type.shape, sizes);
    const Layout layout = choice.layouts[node->operands.size() + i];
    results.push_back(builder.cast(from_layout(builder, &node->results[i], shape, layout), types[i]));
  }
  return results;
}

void allow_overwriting(ir::Graph& graph, bool owns_inputs) {
  const std::vector<int> uses = graph.count_uses();
  for (const auto& node : graph.nodes()) {
    auto* plugin = std::get_if<ir::Plugin>(&node->op);
    if (plugin == nullptr) continue;
    for (ir::Plugin::Result& result : plugin->results) {
      if (result.alias < 0) continue;
      const Value* operand = node->operands[result.alias];
      // Any other operand of a step is written for it alone by the segment before. Any other of a kernel may yet be
      // simplified into a value that is shared, and is cheap to write into the result instead.
      const bool is_owned =
          operand->made_by<ir::Input>() != nullptr
              ? owns_inputs
              : operand->made_by<ir::Plugin>() != nullptr || (!plugin->is_kernel && !ir::is_control(operand->node->op));
      result.overwrites = is_owned && uses[operand->id] == 1;
    }
  }
}

bool has_plugins(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const auto& node) {
    if (const auto* loop = std::get_if<ir::Loop>(&node->op)) return has_plugins(*loop->body);
    const auto* branch = std::get_if<ir::If>(&node->op);
    if (branch != nullptr) return has_plugins(*branch->then_branch) || has_plugins(*branch->else_branch);
    return users_plugin(*node) != nullptr;
  });
}

Lowered lower(const ir::Graph& graph, const Tune& tune) { return Lowering(graph, tune).run(true); }

}  // namespace tiercel::plugin
