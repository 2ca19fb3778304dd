#include "onnx/import/node.h"

#include <algorithm>

#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/text.h"

namespace tiercel::onnx {
namespace {

[[noreturn]] void missing(std::string_view name) {
  fail(ErrorCode::invalid_model, "the attribute '{}' is missing", name);
}

template <typename T>
T only(const std::vector<T>& values, std::string_view name, std::string_view kind) {
  if (values.size() != 1) fail(ErrorCode::invalid_model, "the attribute '{}' must be {}", name, kind);
  return values[0];
}

template <typename T>
T or_missing(const std::optional<T>& otherwise, std::string_view name) {
  if (!otherwise) missing(name);
  return *otherwise;
}

}  // namespace

Traced as_tensor(const Item& item) {
  const auto* tensor = std::get_if<Traced>(&item);
  check(tensor != nullptr, "a tensor is needed where there is a sequence or an empty optional");
  return *tensor;
}

Traced constant(ImportContext& context, const proto::StoredTensor& stored) {
  const DType dtype = supported(stored.dtype);
  if (stored.data.dims().size() > kMostAxes) fail(ErrorCode::unsupported, "a tensor has more than {} axes", kMostAxes);
  return {context, context.builder().constant(stored.data), dtype};
}

Node::Node(ImportContext& context, const proto::Node& source, std::int64_t opset, Items inputs,
           std::vector<NamedAttribute> attributes, RunGraph run_graph)
    : context_(&context),
      source_(&source),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      run_graph_(std::move(run_graph)),
      inputs_read_(inputs_.size()),
      attributes_read_(attributes_.size()) {}

bool Node::wants_output(int position) const { return position < output_count() && !source_->outputs[position].empty(); }

Item Node::item(int position) {
  if (position >= input_count()) return {};
  inputs_read_[position] = true;
  return inputs_[position];
}

Traced Node::optional(int position) {
  const Item input = item(position);
  return std::holds_alternative<std::monostate>(input) ? Traced() : as_tensor(input);
}

Traced Node::operator[](int position) {
  const Traced input = optional(position);
  if (!input) fail(ErrorCode::invalid_model, "input {} is missing", position);
  return input;
}

TracedList Node::tensors_from(int first) {
  TracedList tensors;
  for (int position = first; position < input_count(); ++position) tensors.push_back((*this)[position]);
  return tensors;
}

Items Node::items_from(int first) {
  Items items;
  for (int position = first; position < input_count(); ++position) items.push_back(item(position));
  return items;
}

bool Node::has(std::string_view name) const {
  return std::ranges::find(attributes_, name, &NamedAttribute::name) != attributes_.end();
}

const proto::Attribute* Node::attribute(std::string_view name) {
  const auto found = std::ranges::find(attributes_, name, &NamedAttribute::name);
  if (found == attributes_.end()) return nullptr;
  attributes_read_[found - attributes_.begin()] = true;
  return found->value;
}

std::int64_t Node::integer(std::string_view name, std::optional<std::int64_t> otherwise) {
  const proto::Attribute* found = attribute(name);
  return found != nullptr ? only(found->integers, name, "an integer") : or_missing(otherwise, name);
}

std::int64_t Node::positive(std::string_view name, std::optional<std::int64_t> otherwise) {
  const std::int64_t value = integer(name, otherwise);
  if (value <= 0) fail(ErrorCode::invalid_model, "the attribute '{}' is {}, but must be positive", name, value);
  return value;
}

double Node::real(std::string_view name, std::optional<double> otherwise) {
  const proto::Attribute* found = attribute(name);
  // Defaults are float32 in the specification, as the attributes themselves are.
  return found != nullptr ? only(found->reals, name, "a float") : static_cast<float>(or_missing(otherwise, name));
}

bool Node::flag(std::string_view name, bool otherwise) { return integer(name, otherwise ? 1 : 0) != 0; }

int Node::axis(int rank, std::optional<std::int64_t> otherwise) { return to_axis(integer("axis", otherwise), rank); }

DType Node::dtype(std::string_view name, std::optional<DType> otherwise) {
  const std::int64_t number = integer(name, 0);
  return supported(number != 0 ? to_dtype(number) : or_missing(otherwise, name));
}

std::string_view Node::text(std::string_view name) {
  const proto::Attribute* found = attribute(name);
  if (found == nullptr) missing(name);
  return only(found->texts, name, "a string");
}

std::string_view Node::choice(std::string_view name, std::initializer_list<std::string_view> options) {
  const std::string_view chosen = has(name) ? text(name) : *options.begin();
  if (std::ranges::find(options, chosen) == options.end()) {
    fail(ErrorCode::unsupported, "the attribute '{}' is '{}', which is none of: {}", name, chosen,
         joined_text(options, ", "));
  }
  return chosen;
}

std::optional<Dims> Node::integers(std::string_view name) {
  const proto::Attribute* found = attribute(name);
  if (found == nullptr) return std::nullopt;
  if (!found->reals.empty() || !found->texts.empty() || found->tensor) {
    fail(ErrorCode::invalid_model, "the attribute '{}' must be a list of integers", name);
  }
  return found->integers;
}

Dims Node::integers(std::string_view name, int count, std::int64_t otherwise) {
  Dims values = integers(name).value_or(Dims());
  if (values.empty()) values.assign(count, otherwise);
  if (std::ssize(values) != count) {
    fail(ErrorCode::invalid_model, "the attribute '{}' has {} values, but needs {}", name, values.size(), count);
  }
  return values;
}

std::vector<double> Node::reals(std::string_view name) {
  const proto::Attribute* found = attribute(name);
  if (found == nullptr) return {};
  if (!found->integers.empty() || !found->texts.empty() || found->tensor) {
    fail(ErrorCode::invalid_model, "the attribute '{}' must be a list of floats", name);
  }
  return found->reals;
}

Traced Node::attribute_or_input(std::string_view name, int position) {
  const std::optional<Dims> values = integers(name);
  return values ? from_sizes(*context_, to_shape(*values)) : optional(position);
}

Subgraph Node::subgraph(std::string_view name) {
  const proto::Attribute* found = attribute(name);
  if (found == nullptr || !found->graph) missing(name);
  const proto::Graph* graph = found->graph.get();
  return {graph->outputs.size(), [this, graph](const Items& inputs) { return run_graph_(*graph, inputs); }};
}

void Node::refuse_unread() const {
  std::vector<std::string> unread;
  for (std::size_t i = 0; i < attributes_.size(); ++i) {
    if (!attributes_read_[i]) unread.push_back(fmt::format("the attribute '{}'", attributes_[i].name));
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_read_[i] && !source_->inputs[i].empty()) {
      unread.push_back(fmt::format("input {} ('{}')", i, source_->inputs[i]));
    }
  }
  if (!unread.empty())
    fail(ErrorCode::unsupported, "{} is not supported", joined_text(unread, " is not supported, and "));
}

}  // namespace tiercel::onnx
