#include "onnx/import/plugins.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/file/text.h"
#include "plugin/attributes.h"
#include "plugin/call.h"
#include "plugin/expressions.h"

namespace tiercel::onnx {
namespace {

using plugin::Call;
using plugin::Signature;

constexpr std::string_view kNamespace = "plugin_namespace";

std::string_view namespace_of(const proto::Node& node) {
  const auto named = std::ranges::find(node.attributes, kNamespace, &proto::Attribute::name);
  const bool has_text = named != node.attributes.end() && named->texts.size() == 1 && !named->texts[0].empty();
  return has_text ? named->texts[0] : node.domain;
}

/// The registered or stored plugins that the node may mean. With no namespace, those of its name in any.
std::set<std::string> ids_of(const proto::Node& node, StoredCalls stored) {
  const std::string wanted = fmt::format("{}::{}", namespace_of(node), node.op_type);
  std::vector<std::string> known = plugin::registered();
  for (const auto& call : stored) known.push_back(call->signature.id);
  std::set<std::string> ids;
  for (const std::string& id : known) {
    if (wanted.starts_with("::") ? id.ends_with(wanted) : id == wanted) ids.insert(id);
  }
  return ids;
}

std::string id_of(const proto::Node& node, StoredCalls stored) {
  const std::set<std::string> ids = ids_of(node, stored);
  if (ids.size() > 1) {
    fail(ErrorCode::unsupported, "it may mean the plugin '{}'; give the node a domain or the attribute '{}'",
         joined_text(ids, "' or '"), kNamespace);
  }
  return *ids.begin();
}

Attribute value_of(const proto::Attribute& attribute) {
  if (attribute.graph || attribute.texts.size() > 1) {
    fail(ErrorCode::invalid_model, "a plugin cannot take the attribute '{}': it is a graph or a list of strings",
         attribute.name);
  }
  if (!attribute.texts.empty()) return std::string(attribute.texts[0]);
  if (!attribute.tensor && attribute.reals.empty()) return attribute.integers;
  const auto data = std::make_shared<Array>();
  if (attribute.tensor) {
    *data = attribute.tensor->data;
  } else {
    *data = Array(DType::float32, {std::ssize(attribute.reals)});
    for (std::int64_t i = 0; i < data->size(); ++i) data->set(i, attribute.reals[i]);
  }
  TensorView view(data->data(), attribute.tensor ? supported(attribute.tensor->dtype) : DType::float32, data->dims());
  view.owner = data;
  return tiercel::Tensor(view);
}

Attributes own_attributes(Node& node, const proto::Node& source) {
  Attributes attributes;
  for (const proto::Attribute& listed : source.attributes) {
    const proto::Attribute* attribute = node.attribute(listed.name);
    // TensorRT's exporters add a version, which has no part in an id.
    if (attribute != nullptr && listed.name != kNamespace && listed.name != "aot" && listed.name != "plugin_version") {
      attributes.emplace(listed.name, value_of(*attribute));
    }
  }
  return attributes;
}

/// What a signature's sizes stand for in the graph, and what must hold for it to describe these inputs.
struct Match {
  Shape sizes;
  Shape non_negative;

  [[nodiscard]] bool is_certain() const { return std::ranges::all_of(non_negative, &Expr::is_non_negative); }
};

std::optional<Match> match(const Signature& signature, std::span<const ir::Type> inputs) {
  if (signature.inputs.size() != inputs.size()) return std::nullopt;
  Match result{Shape(signature.input_sizes)};
  std::vector<bool> is_set(signature.input_sizes);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Type& formal = signature.inputs[i];
    if (formal.dtype != inputs[i].dtype || formal.shape.size() != inputs[i].shape.size()) return std::nullopt;
    for (std::size_t axis = 0; axis < formal.shape.size(); ++axis) {
      const Expr& dim = inputs[i].shape[axis];
      Expr least = formal.shape[axis].lower();
      Expr most = formal.shape[axis].upper();
      if (const std::optional<int> id = formal.shape[axis].as_size(); id && is_set[*id]) {
        least = most = result.sizes[*id];
      } else if (id) {
        result.sizes[*id] = dim;
        is_set[*id] = true;
      }
      if (least != 0) result.non_negative.push_back(dim - least);
      if (most != Expr::kUnbounded) result.non_negative.push_back(most - dim);
    }
  }
  const bool is_possible = std::ranges::all_of(result.non_negative, [](const Expr& x) { return x.upper() >= 0; });
  return is_possible ? std::optional(result) : std::nullopt;
}

/// The stored call that certainly fits, or else one that does where the engine checks the sizes before a run.
Call recall(Node& node, const std::string& id, const std::string& digest, std::span<const ir::Type> inputs,
            StoredCalls stored) {
  const Call* best = nullptr;
  std::optional<Match> best_match;
  for (const auto& call : stored) {
    if (!call->kernel || call->signature.id != id || call->signature.node_digest != digest) continue;
    std::optional<Match> found = match(call->signature, inputs);
    if (!found || (best_match && (best_match->is_certain() || !found->is_certain()))) continue;
    best = call.get();
    best_match = std::move(found);
  }
  if (best == nullptr) plugin::refuse_unregistered(ErrorCode::unavailable, id);
  for (const Expr& condition : best_match->non_negative) {
    require(node.context(), condition, fmt::format("the plugin '{}' was stored for other shapes; register it", id));
  }
  return {best->signature};
}

/// Reads the size tensors, and gives each of the signature's sizes its real value.
Shape bind_counts(ImportContext& context, const Signature& signature, const Shape& bounds,
                  const std::vector<ir::Value*>& results) {
  const Shape typical = signature.with_counts(bounds, &Signature::Count::opt);
  const ir::Origins origins = context.builder().origins();
  const std::string plugin = fmt::format("the plugin '{}'", signature.id);
  Shape sizes = bounds;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!signature.outputs[i].count) continue;
    const std::size_t id = signature.input_sizes + i;
    ir::Value* count = context.builder().cast(results[i], DType::int64);
    context.builder().set_origins({std::make_shared<const std::string>(plugin)});
    sizes[id] = context.bind_size(count, 0, bounds[id].upper(), typical[id]);
    context.builder().set_origins(origins);
    require(context, bounds[id] - sizes[id], fmt::format("{} gives a size above its upper bound", plugin));
  }
  return sizes;
}

}  // namespace

bool names_plugin(const proto::Node& node) {
  return std::ranges::count(node.attributes, kNamespace, &proto::Attribute::name) > 0;
}

std::optional<std::string> why_not_plugin(const proto::Node& node, StoredCalls stored) {
  if (!ids_of(node, stored).empty()) return std::nullopt;
  if (namespace_of(node).empty()) return "the operator is not supported";
  return fmt::format("the operator is not supported, and no plugin '{}::{}' is registered", namespace_of(node),
                     node.op_type);
}

Results import_plugin(Node& node, const proto::Node& source, StoredCalls stored) {
  ImportContext& context = node.context();
  std::vector<ir::Value*> operands;
  std::vector<ir::Type> inputs;
  for (const Traced& input : node.tensors_from(0)) {
    operands.push_back(input.value());
    inputs.push_back({input.dtype(), input.shape()});
  }
  const std::string id = id_of(source, stored);
  const Attributes attributes = own_attributes(node, source);
  const std::string digest = plugin::digest_of(attributes);
  const auto definition = plugin::find(id);
  Call call = definition ? Call{describe(*definition, inputs, conform(*definition, attributes))}
                         : recall(node, id, digest, inputs, stored);
  call.signature.node_digest = digest;
  call.definition = definition;
  if (node.has("aot")) call.wants_aot = node.flag("aot");

  const auto shared = std::make_shared<const Call>(std::move(call));
  const Signature& signature = shared->signature;
  if (node.output_count() > std::ssize(signature.outputs)) {
    fail(ErrorCode::invalid_model, "it has {} outputs, but the plugin '{}' gives {}", node.output_count(), id,
         signature.outputs.size());
  }
  const Shape bounds = signature.with_counts(match(signature, inputs).value().sizes);
  ir::Plugin op{shared, bounds};
  for (const Signature::Output& output : signature.outputs) {
    op.results.push_back(
        {{storage_type(supported(output.type.dtype)), plugin::substitute(output.type.shape, bounds)}, output.alias});
    for (const Expr& dim : op.results.back().type.shape) {
      require(context, dim, fmt::format("the plugin '{}' gives a negative dimension", id));
    }
  }
  // One that works in place may change an input, and so stays even where its outputs are not used.
  const bool is_in_place = std::ranges::any_of(op.results, [](const auto& result) { return result.alias >= 0; });
  const std::vector<ir::Value*> results =
      is_in_place ? context.add_control(op, operands) : context.builder().add_multiple(op, operands);

  const Shape sizes = bind_counts(context, signature, bounds, results);
  TracedList outputs;
  for (const Signature::Output& output : signature.outputs) {
    Traced tensor(context, results[outputs.size()], output.type.dtype);
    if (signature.depends_on_data(output.type.shape)) {
      const Shape shape = plugin::substitute(output.type.shape, sizes);
      const std::string problem = fmt::format("the plugin '{}' gives a size that its output has no room for", id);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        require(context, min(shape[axis], tensor.shape()[axis] - shape[axis]), problem);
      }
      tensor = reshape(slice(flattened(tensor), 0, 0, product(shape)), shape);
    }
    outputs.push_back(tensor);
  }
  return outputs;
}

}  // namespace tiercel::onnx
