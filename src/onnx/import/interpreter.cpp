#include "onnx/import/interpreter.h"

#include <algorithm>
#include <unordered_map>

#include "core/block_map.h"
#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/text.h"
#include "onnx/ops/operators.h"

namespace tiercel::onnx {
namespace {

constexpr int kDeepestNamed = 2;

/// Thrown for a value that is missing because a node before it was refused.
class Unavailable : public std::exception {};

std::int64_t opset_of(const proto::Node& node, const proto::Opsets& opsets) {
  const auto found = opsets.find(node.domain);
  if (found == opsets.end()) {
    // The other domains that have importers have only one version.
    check(!node.domain.empty(), "the model names no opset for the default domain");
    return 1;
  }
  if (node.domain.empty() && found->second > kNewestOpset) {
    fail(ErrorCode::unsupported, "opset {} is newer than {}, the newest known; export with an older one", found->second,
         kNewestOpset);
  }
  return found->second;
}

}  // namespace

struct Interpreter::Scope {
  const Scope* outer;  ///< Null at the top, and in a function.
  int depth;
  const proto::Opsets* opsets;
  /// What the function that this scope lies in was called with.
  std::span<const NamedAttribute> arguments;
  BlockMap<std::string_view, Item> items;
  /// They become tensors where they are used, so one that is never used cannot be a reason to refuse the model.
  BlockMap<std::string_view, const proto::StoredTensor*> initializers;
};

Items Interpreter::run(const std::map<std::string_view, Item>& inputs) {
  Scope scope{nullptr, 0, &model_->opsets, {}};
  scope.items.insert(inputs.begin(), inputs.end());
  try {
    return run_graph(model_->graph, scope);
  } catch (const Unavailable&) {
    report_refusals();
    throw;
  } catch (const Undecided&) {
    // What lies beyond is not reached until the first run, but the user should hear of it now.
    report_refusals();
    throw;
  } catch (const Question&) {
    report_refusals();
    throw;
  }
}

Items Interpreter::run_graph(const proto::Graph& graph, Scope& scope) {
  if (scope.depth > kDeepestNesting) {
    fail(ErrorCode::invalid_model, "functions and subgraphs are nested more than {} deep", kDeepestNesting);
  }
  for (const proto::StoredTensor& initializer : graph.initializers) scope.initializers[initializer.name] = &initializer;
  for (const proto::Node& node : graph.nodes) {
    if (++nodes_run_ > kMostNodes)
      fail(ErrorCode::out_of_memory, "the model expands to more than {} nodes", kMostNodes);
    run_or_refuse(node, scope);
  }
  if (!refusals_.empty()) throw Unavailable();
  Items outputs;
  for (const proto::ValueInfo& output : graph.outputs) outputs.push_back(look_up(output.name, scope));
  return outputs;
}

Items Interpreter::run_subgraph(const proto::Graph& graph, const Items& inputs, const Scope& outer) {
  std::vector<std::string_view> names;
  for (const proto::ValueInfo& input : graph.inputs) {
    // IR version 3 lists every initializer as an input too.
    const bool is_constant = inputs.size() < graph.inputs.size() &&
                             std::ranges::count(graph.initializers, input.name, &proto::StoredTensor::name) > 0;
    if (!is_constant) names.push_back(input.name);
  }
  if (inputs.size() != names.size()) {
    fail(ErrorCode::invalid_model, "its subgraph has {} inputs, but needs {}", names.size(), inputs.size());
  }
  Scope scope{&outer, outer.depth + 1, outer.opsets, outer.arguments};
  for (std::size_t i = 0; i < inputs.size(); ++i) scope.items[names[i]] = inputs[i];
  const ir::Origins origins = context_->builder().origins();
  Items outputs = run_graph(graph, scope);
  context_->builder().set_origins(origins);
  return outputs;
}

Items Interpreter::call(const proto::Function& function, const Items& inputs, std::vector<NamedAttribute> attributes,
                        const Scope& caller) {
  check(inputs.size() <= function.body.inputs.size(), "it has more inputs than its function");
  for (const proto::Attribute& fallback : function.defaults) attributes.push_back({fallback.name, &fallback});
  Scope scope{nullptr, caller.depth + 1, function.opsets.empty() ? caller.opsets : &function.opsets, attributes};
  for (std::size_t i = 0; i < function.body.inputs.size(); ++i) {
    scope.items[function.body.inputs[i].name] = i < inputs.size() ? inputs[i] : Item();
  }
  return run_graph(function.body, scope);
}

void Interpreter::run_or_refuse(const proto::Node& node, Scope& scope) {
  try {
    const std::size_t earlier_sizes = context_->sizes().size();
    const Items results = run_node(node, scope);
    if (context_->sizes().size() > earlier_sizes) {
      std::vector<std::string> names{std::string(node.label())};
      names.insert(names.end(), node.outputs.begin(), node.outputs.end());
      context_->name_sizes(earlier_sizes, names);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      const Traced* tensor = i < results.size() ? std::get_if<Traced>(&results[i]) : nullptr;
      if (i >= results.size() || (tensor != nullptr && !*tensor)) {
        fail(ErrorCode::unsupported, "output {} is not supported", i);
      }
      if (tensor != nullptr) check_size(*tensor);
      scope.items[node.outputs[i]] = tensor != nullptr ? settled(*tensor) : results[i];
    }
  } catch (const Unavailable&) {
    return;
  } catch (const Undecided&) {
    if (refusals_.empty()) throw;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::unsupported) {
      refuse(node, error.what());
    } else if (refusals_.empty() || error.code() == ErrorCode::out_of_memory) {
      // The message names the outermost nodes and the innermost, however many lie between.
      if (scope.depth > kDeepestNamed && std::string_view(error.what()).starts_with("node '")) throw;
      fail(error.code(), "node '{}' ({}): {}", node.label(), node.qualified_type(), error.what());
    }
  }
}

bool Interpreter::is_plugin(const proto::Node& node) const {
  if (is_standard_operator(node.qualified_type()) || model_->functions.contains(proto::function_key(node)))
    return names_plugin(node);
  // Outside the standard, the user's own version of an operator comes first.
  return find_operator(node.qualified_type()) == nullptr || !why_not_plugin(node, stored_calls_);
}

Items Interpreter::run_node(const proto::Node& node, const Scope& scope) {
  const auto function = model_->functions.find(proto::function_key(node));
  const bool is_users = is_plugin(node);
  if (const auto reason = is_users ? why_not_plugin(node, stored_calls_) : std::nullopt) {
    fail(ErrorCode::unsupported, "{}", *reason);
  }

  context_->builder().set_origins({std::make_shared<const std::string>(node.label())});
  Items inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Item() : look_up(name, scope));
  std::vector<NamedAttribute> attributes;
  for (const proto::Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.push_back({attribute.name, &attribute});
    } else if (const auto given = std::ranges::find(scope.arguments, attribute.reference, &NamedAttribute::name);
               given != scope.arguments.end()) {
      attributes.push_back({attribute.name, given->value});
    }
  }
  if (!is_users && function != model_->functions.end())
    return call(function->second, inputs, std::move(attributes), scope);

  const ir::Origins origins = context_->builder().origins();
  while (true) {
    Node view(*context_, node, is_users ? 1 : opset_of(node, *scope.opsets), inputs, attributes,
              [&](const proto::Graph& graph, const Items& arguments) { return run_subgraph(graph, arguments, scope); });
    try {
      Results results =
          is_users ? import_plugin(view, node, stored_calls_) : find_operator(node.qualified_type())->import(view);
      view.refuse_unread();
      return std::move(results.items);
    } catch (const Undecided& undecided) {
      if (context_->is_in_branch_or_loop() || !refusals_.empty()) throw;
      context_->builder().set_origins(origins);
      questions_->settle(undecided, inputs);
    }
  }
}

Item Interpreter::look_up(std::string_view name, const Scope& scope) {
  for (const Scope* level = &scope; level != nullptr; level = level->outer) {
    if (const auto item = level->items.find(name); item != level->items.end()) return item->second;
    if (const auto stored = level->initializers.find(name); stored != level->initializers.end()) {
      return constant(*context_, *stored->second);
    }
  }
  if (!refusals_.empty()) throw Unavailable();
  fail(ErrorCode::invalid_model, "'{}' is no input, no initializer and no node's output", name);
}

void Interpreter::check_size(const Traced& result) {
  constexpr double kLarge = 1U << 20U;
  const ir::Value* value = result.value();
  const double bytes = least_bytes(value->dtype, value->shape);
  if (bytes < kLarge || value->made_by<ir::Constant>() != nullptr || !context_->facts().is_constant(value) ||
      !large_constants_.insert(value).second) {
    return;
  }
  generated_bytes_ += bytes;
  if (generated_bytes_ > kMostGeneratedBytes + (kMostExpansion * static_cast<double>(model_->stored_bytes))) {
    fail(ErrorCode::out_of_memory,
         "with its result {}, the model's constants would fold to {:.1f} GB, from files of {} bytes; make it an input",
         ir::shown(value->shape), generated_bytes_ / 1e9, model_->stored_bytes);
  }
}

void Interpreter::refuse(const proto::Node& node, const std::string& reason) {
  if (refused_.insert(&node).second)
    refusals_[fmt::format("{}: {}", node.qualified_type(), reason)].push_back(node.label());
}

void Interpreter::refuse_unknown_operators(const proto::Graph& graph,
                                           std::unordered_set<const proto::Function*>& visited) {
  for (const proto::Node& node : graph.nodes) {
    if (const auto function = model_->functions.find(proto::function_key(node)); function != model_->functions.end()) {
      visited.insert(&function->second);
    } else if (find_operator(node.qualified_type()) == nullptr) {
      if (const auto reason = why_not_plugin(node, stored_calls_)) refuse(node, *reason);
    }
    for (const proto::Attribute& attribute : node.attributes) {
      if (attribute.graph) refuse_unknown_operators(*attribute.graph, visited);
    }
  }
}

void Interpreter::report_refusals() {
  std::unordered_set<const proto::Function*> called;
  std::unordered_set<const proto::Function*> searched;
  refuse_unknown_operators(model_->graph, called);
  while (searched.size() < called.size()) {
    for (const proto::Function* function : std::vector(called.begin(), called.end())) {
      if (searched.insert(function).second) refuse_unknown_operators(function->body, called);
    }
  }
  if (refusals_.empty()) return;
  std::string list;
  for (const auto& [reason, nodes] : refusals_) {
    list += fmt::format("\n  {} ({} '{}')", reason, nodes.size() == 1 ? "node" : "nodes", joined_text(nodes, "', '"));
  }
  fail(ErrorCode::unsupported, "{} {} not supported:{}", refused_.size(),
       refused_.size() == 1 ? "node is" : "nodes are", list);
}

}  // namespace tiercel::onnx
