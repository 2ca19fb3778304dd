#include "engine/build/network.h"

#include <algorithm>

#include "core/errors.h"
#include "engine/file/portable.h"
#include "onnx/file/draft.h"
#include "onnx/ops/operators.h"
#include "plugin/attributes.h"
#include "plugin/call.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kOpsetOfNewNetworks = 23;

onnx::Draft read_draft(const detail::Bytes& bytes, const std::string& name) {
  static_cast<void>(detail::portable_from(bytes, name, {}));  // It recognises files of other kinds.
  try {
    return onnx::Draft(bytes);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  }
}

bool lists(const std::vector<std::string>& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

void check_input_shape(const std::string& name, const Dims& shape) {
  if (std::ranges::all_of(shape, [](std::int64_t dim) { return dim >= -1; })) return;
  fail(ErrorCode::invalid_argument, "input '{}' cannot have the shape {}; write -1 for a dynamic dimension", name,
       detail::format_dims(shape));
}

TensorInfo info_of(std::string name, const onnx::Port& port, bool is_input) {
  return {.name = std::move(name),
          .dtype = port.dtype,
          .shape = port.dims.value_or(Dims()),
          .is_input = is_input,
          .has_rank = port.dims.has_value()};
}

}  // namespace

struct Network::State {
  onnx::Draft draft;
  std::optional<fs::path> path;

  void require(std::string_view tensor) const {
    if (!draft.defines(tensor)) fail(ErrorCode::invalid_argument, "the network has no tensor '{}'", tensor);
  }

  void require_unused(const std::string& name) const {
    if (name.empty()) fail(ErrorCode::invalid_argument, "a tensor's name cannot be empty");
    if (draft.is_taken(name)) {
      fail(ErrorCode::invalid_argument, "the network has a tensor named '{}' already; choose another name", name);
    }
  }

  /// Imports this network, or a part of it.
  [[nodiscard]] onnx::ImportedModel infer(onnx::Draft model) const {
    model.prune(false);
    onnx::Source source{path ? path->string() : "<network>", detail::take_bytes(model.encode())};
    std::map<std::string, detail::Bytes> opened;
    if (path) {
      source.open_external = [&](const std::string& location) {
        if (!opened.contains(location)) opened[location] = detail::read_external_file(*path, location);
        return opened[location];
      };
    }
    return detail::guarded([&] { return onnx::import_model(source); });
  }

  std::vector<std::string> add_node(std::string_view domain, std::string_view op_type,
                                    const std::vector<std::string>& inputs, const Attributes& attributes, int count) {
    for (const std::string& input : inputs) {
      if (!input.empty()) require(input);
    }
    std::vector<std::string> outputs(count);
    for (std::string& output : outputs) output = draft.new_name(op_type);
    draft.add_node(domain, op_type, inputs, outputs, attributes);
    return outputs;
  }
};

Network::Network() : state_(new State{onnx::Draft(kOpsetOfNewNetworks)}) {}
Network::Network(const fs::path& model)
    : state_(new State{read_draft(detail::read_file(model), model), fs::absolute(model)}) {}
Network::Network(Span<const std::byte> model) : state_(new State{read_draft(detail::copy_bytes(model), "<bytes>")}) {}
Network::Network(const Network& other) : state_(std::make_unique<State>(*other.state_)) {}
Network::~Network() = default;

Network& Network::operator=(const Network& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

std::int64_t Network::opset() const { return state_->draft.opset(); }
std::map<std::string, std::string> Network::metadata() const {
  return detail::guarded([&] { return state_->draft.metadata(); });
}
void Network::set_metadata(const std::string& key, const std::string& value) {
  detail::guarded([&] { state_->draft.set_metadata(key, value); });
}
std::vector<std::string> Network::inputs() const { return state_->draft.inputs(); }
std::vector<std::string> Network::outputs() const { return state_->draft.outputs(); }
bool Network::contains(std::string_view tensor) const { return state_->draft.defines(tensor); }

TensorInfo Network::describe(std::string_view tensor) const {
  state_->require(tensor);
  onnx::Draft part = state_->draft;
  for (const std::string& output : outputs()) {
    if (output != tensor) part.remove_output(output);
  }
  if (part.outputs().empty()) part.set_output(std::string(tensor), std::nullopt);
  return info_of(std::string(tensor), state_->infer(std::move(part)).outputs.at(0), lists(inputs(), tensor));
}

std::vector<TensorInfo> Network::describe() const {
  const onnx::ImportedModel model = state_->infer(state_->draft);
  std::vector<TensorInfo> infos;
  for (std::size_t i = 0; i < model.inputs.size(); ++i)
    infos.push_back(info_of(model.input_names[i], model.inputs[i], true));
  for (std::size_t i = 0; i < model.outputs.size(); ++i)
    infos.push_back(info_of(model.output_names[i], model.outputs[i], false));
  return infos;
}

std::string Network::add_input(const std::string& name, DType dtype, const Dims& shape) {
  state_->require_unused(name);
  check_input_shape(name, shape);
  state_->draft.set_input(name, {dtype, shape});
  return name;
}

std::string Network::add_constant(const TensorView& values) {
  std::string name = state_->draft.new_name("Constant");
  detail::byte_count(values.dtype, values.shape);
  state_->draft.add_initializer(name, values);
  return name;
}

std::string Network::add(std::string_view op, const std::vector<std::string>& inputs, const Attributes& attributes) {
  return add(op, inputs, attributes, 1)[0];
}

std::vector<std::string> Network::add(std::string_view op, const std::vector<std::string>& inputs,
                                      const Attributes& attributes, int outputs) {
  if (outputs < 1) fail(ErrorCode::invalid_argument, "{} needs at least one output, not {}", op, outputs);
  const std::size_t dot = op.rfind('.');
  if (dot != std::string_view::npos) {
    return state_->add_node(op.substr(0, dot), op.substr(dot + 1), inputs, attributes, outputs);
  }
  if (onnx::find_operator(op) == nullptr) {
    fail(ErrorCode::unsupported, "'{}' is not an ONNX operator that Tiercel supports; see docs/operators.md", op);
  }
  return state_->add_node("", op, inputs, attributes, outputs);
}

std::vector<std::string> Network::add_plugin(std::string_view id, const std::vector<std::string>& inputs,
                                             const Attributes& attributes, std::optional<bool> aot) {
  const auto definition = plugin::find(id);
  if (!definition) plugin::refuse_unregistered(ErrorCode::unavailable, std::string(id));
  if (std::ssize(inputs) != definition->inputs) {
    fail(ErrorCode::invalid_argument, "the plugin '{}' takes {} inputs, not {}", id, definition->inputs, inputs.size());
  }
  const std::string space(id.substr(0, id.find(':')));
  Attributes typed = plugin::to_onnx(plugin::conform(*definition, attributes));
  typed.emplace("plugin_namespace", space);
  if (aot) typed.emplace("aot", std::int64_t{*aot});
  return state_->add_node(space, id.substr(space.size() + 2), inputs, typed, definition->outputs);
}

void Network::mark_output(const std::string& tensor, const std::string& name) {
  state_->require(tensor);
  if (!name.empty()) rename(tensor, name);
  const std::string& output = name.empty() ? tensor : name;
  if (!lists(outputs(), output)) state_->draft.set_output(output, std::nullopt);
}

void Network::unmark_output(std::string_view tensor) {
  if (!lists(outputs(), tensor)) fail(ErrorCode::invalid_argument, "'{}' is not an output of the network", tensor);
  state_->draft.remove_output(tensor);
}

void Network::rename(const std::string& tensor, const std::string& name) {
  state_->require(tensor);
  if (name == tensor) return;
  state_->require_unused(name);
  state_->draft.rename(tensor, name);
}

void Network::set_shape(const std::string& input, const Dims& shape) {
  if (!lists(inputs(), input)) fail(ErrorCode::invalid_argument, "'{}' is not an input of the network", input);
  check_input_shape(input, shape);
  state_->draft.set_input(input, {describe(input).dtype, shape});
}

void Network::set_type(const std::string& tensor, DType dtype) {
  const bool is_input = lists(inputs(), tensor);
  const bool is_output = lists(outputs(), tensor);
  if (!is_input && !is_output) {
    fail(ErrorCode::invalid_argument, "'{}' is neither an input nor an output of the network; add a Cast", tensor);
  }
  const DType inner = describe(tensor).dtype;
  if (inner == dtype) return;
  if (is_input && is_output) {
    fail(ErrorCode::invalid_argument, "'{}' is both an input and an output, so its type cannot change", tensor);
  }
  state_->draft.cast_port(tensor, is_input, dtype, inner);
}

void Network::make_input(const std::string& initializer) {
  const std::vector<TensorInfo> all = state_->draft.initializers();
  const auto found = std::ranges::find(all, initializer, &TensorInfo::name);
  if (found == all.end()) fail(ErrorCode::invalid_argument, "the network has no initializer '{}'", initializer);
  state_->draft.remove_initializer(initializer);
  state_->draft.set_input(initializer, {found->dtype, found->shape});
}

std::vector<std::byte> Network::serialize() const {
  onnx::Draft typed = state_->draft;
  const std::vector<std::string> names = outputs();
  const std::vector<onnx::Port> types = state_->infer(typed).outputs;
  for (std::size_t i = 0; i < names.size(); ++i) typed.set_output(names[i], types[i]);
  return typed.encode();
}

detail::NetworkFile detail::NetworkAccess::file_of(const Network& network) {
  if (network.outputs().empty()) fail(ErrorCode::invalid_argument, "the network has no outputs; call mark_output");
  onnx::Draft needed = network.state_->draft;
  needed.prune(true);
  return {take_bytes(needed.encode()), network.state_->path};
}

}  // namespace tiercel
