#include "engine/build/adapters/adapters.h"

#include <algorithm>

#include "core/errors.h"
#include "engine/build/adapters/front.h"

namespace tiercel::detail {
namespace {

onnx::Port port_of(const ir::Type& type) {
  Dims dims;
  for (const Expr& dim : type.shape) dims.push_back(dim.is_constant() ? dim.constant() : -1);
  return {type.dtype, dims};
}

std::size_t position_in(const std::vector<std::string>& names, const std::string& name, const char* kind) {
  if (const auto found = std::ranges::find(names, name); found != names.end()) return found - names.begin();
  std::string all;
  for (const std::string& other : names) all += fmt::format("{}'{}'", all.empty() ? "" : ", ", other);
  fail(ErrorCode::invalid_argument, "the model has no {0} '{1}'; its {0}s are {2}", kind, name, all);
}

std::size_t position_in(const std::vector<TensorInfo>& tensors, const std::string& name, const char* kind) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  return position_in(names, name, kind);
}

void check_names(const onnx::ImportedModel& model, const Adapters& adapters) {
  const auto check = [&](const std::string& name) {
    const std::size_t position = position_in(model.input_names, name, "input");
    if (adapters.state.count(name) + adapters.preprocess.count(name) + adapters.warps.count(name) > 1) {
      fail(ErrorCode::invalid_argument, "input '{}' can have only one of state, preprocessing and a warp", name);
    }
    const auto is_this = [&](const onnx::Need& need) { return std::cmp_equal(need.input, position); };
    if (std::ranges::any_of(model.needs, is_this) || model.inputs[position].dtype > DType::bfloat16) {
      fail(ErrorCode::unsupported,
           "nothing can be put in front of input '{}': it needs a fixed shape, a type of 8 bits or more that is no "
           "float8, and values that do not decide the model's structure",
           name);
    }
  };
  for (const auto& [name, how] : adapters.preprocess) check(name);
  for (const auto& [name, how] : adapters.warps) check(name);
}

void check_state(const TensorInfo& input, const TensorInfo& output) {
  if (!input.profile && (!input.has_rank || std::ranges::count(input.shape, -1) > 0)) {
    fail(ErrorCode::invalid_argument, "the state '{}' has the dynamic shape {}; give it a shape to start from",
         input.name, format_dims(input.shape));
  }
  const auto may_agree = [](std::int64_t a, std::int64_t b) { return a < 0 || b < 0 || a == b; };
  if (input.dtype != output.dtype || (output.has_rank && !std::ranges::equal(input.shape, output.shape, may_agree))) {
    fail(ErrorCode::invalid_argument, "output '{}' is {} {}, and cannot become input '{}', which is {} {}", output.name,
         to_string(output.dtype), format_dims(output.shape), input.name, to_string(input.dtype),
         format_dims(input.shape));
  }
}

}  // namespace

Expr Front::add_size(std::int64_t lower, std::int64_t typical) {
  model_.typical_sizes.push_back(typical);
  return Expr::size(static_cast<int>(model_.typical_sizes.size()) - 1, lower);
}

void Front::check_is_free(const std::string& name) const {
  if (std::ranges::count(model_.input_names, name) + std::ranges::count(model_.output_names, name) > 0) {
    fail(ErrorCode::invalid_argument, "a warp needs the name '{}', which the model uses; rename that tensor", name);
  }
}

ir::Value* Front::add_input(const ir::Type& type, const std::string& name) {
  const std::size_t position = graph_.inputs().size();
  if (position == model_.inputs.size()) {
    check_is_free(name);
    model_.input_names.push_back(name);
    model_.inputs.push_back(port_of(type));
  } else if (type != model_.graph.inputs()[position]->type()) {
    model_.inputs[position] = port_of(type);
  }
  return graph_.add_input(type.dtype, type.shape);
}

void Front::add_output(ir::Value* value, const std::string& name) {
  check_is_free(name);
  model_.output_names.push_back(name);
  model_.outputs.push_back(port_of(value->type()));
  outputs_.push_back(value);
}

void Front::finish(std::span<ir::Value* const> model_inputs) {
  const ir::Graph& source = model_.graph;
  std::vector<ir::Value*> copies(source.value_count());
  for (std::size_t i = 0; i < model_inputs.size(); ++i) copies[source.inputs()[i]->id] = model_inputs[i];
  for (const auto& node : source.nodes()) {
    if (std::holds_alternative<ir::Input>(node->op)) continue;
    std::vector<ir::Value*> operands;
    operands.reserve(node->operands.size());
    for (const ir::Value* operand : node->operands) operands.push_back(copies[operand->id]);
    const std::vector<ir::Value*> results = [&] {
      // The builder composes a view with the views in front. It must not merge two control nodes.
      if (std::holds_alternative<ir::View>(node->op)) return builder_.add_multiple(node->op, operands);
      std::vector<ir::Value*> made;
      for (ir::Value& result : graph_.append(node->op, operands, node->origins)->results) made.push_back(&result);
      return made;
    }();
    for (const ir::Value& result : node->results) copies[result.id] = results[result.result];
  }
  for (const ir::Value* output : source.outputs) graph_.outputs.push_back(copies[output->id]);
  if (model_.needs.empty()) graph_.outputs.insert(graph_.outputs.end(), outputs_.begin(), outputs_.end());
  graph_.requirements.insert(graph_.requirements.end(), source.requirements.begin(), source.requirements.end());
  graph_.remove_dead_nodes();
  model_.graph = std::move(graph_);
}

onnx::ImportedModel adapt(onnx::ImportedModel model, const Adapters& adapters) {
  if (adapters.preprocess.empty() && adapters.warps.empty()) return model;
  check_names(model, adapters);
  Front front(model);
  const std::vector<ir::Value*> wanted = model.graph.inputs();
  std::vector<ir::Value*> values;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const std::string& name = model.input_names[i];
    ir::Type type = wanted[i]->type();
    if (adapters.preprocess.contains(name)) type = picture_type(front, name, type, adapters.preprocess.at(name));
    if (adapters.warps.contains(name)) type = frame_type(front, name, type, adapters.warps.at(name));
    values.push_back(front.add_input(type));
  }

  std::vector<WarpedInput> cameras;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const std::string& name = model.input_names[i];
    if (adapters.warps.contains(name))
      cameras.push_back({name, wanted[i]->type(), &adapters.warps.at(name), &values[i]});
    if (!adapters.preprocess.contains(name)) continue;
    front.builder().set_origins({std::make_shared<const std::string>("preprocess " + name)});
    values[i] = preprocess(front, values[i], wanted[i]->type(), adapters.preprocess.at(name));
  }
  warp_frames(front, cameras);
  front.builder().set_origins({});
  front.finish(values);
  return model;
}

Interface::Interface(const std::vector<TensorInfo>& all_inputs, const std::vector<TensorInfo>& all_outputs,
                     const Adapters& adapters) {
  const auto link = [&](const std::string& input, const std::string& output, int slots) {
    const StateLink added{position_in(all_inputs, input, "input"), position_in(all_outputs, output, "output"), slots};
    if (std::ranges::count(links, added.output, &StateLink::output) > 0) {
      fail(ErrorCode::invalid_argument, "output '{}' can be the state of only one input", output);
    }
    check_state(all_inputs[added.input], all_outputs[added.output]);
    links.push_back(added);
    state.push_back(all_inputs[added.input]);
  };
  for (const auto& [input, output] : adapters.state) link(input, output, 1);
  for (const auto& [name, warp] : adapters.warps) {
    if (warp.keeps_history && warp.history > 1) link(oldest_of(name), newest_of(name), warp.history);
  }
  for (std::size_t i = 0; i < all_inputs.size(); ++i) {
    if (std::ranges::count(links, i, &StateLink::input) == 0) inputs.push_back(all_inputs[i]);
  }
  for (std::size_t i = 0; i < all_outputs.size(); ++i) {
    if (std::ranges::count(links, i, &StateLink::output) == 0) outputs.push_back(all_outputs[i]);
  }
}

}  // namespace tiercel::detail
