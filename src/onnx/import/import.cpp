#include "onnx/import.h"

#include <algorithm>
#include <unordered_set>

#include "core/block_map.h"
#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/file/import_limits.h"
#include "onnx/import/input_sizes.h"
#include "onnx/import/interpreter.h"
#include "onnx/import/needs.h"

namespace tiercel::onnx {
namespace {

void check_is_tensor(const proto::ValueInfo& info, std::string_view side) {
  if (!info.other_kind.empty()) {
    fail(ErrorCode::unsupported, "{} '{}' is a {}, but an engine takes and gives only tensors", side, info.name,
         info.other_kind);
  }
}

/// Exporters list initializers as inputs too. Those are constants.
std::vector<proto::ValueInfo> true_inputs(const proto::Graph& graph) {
  BlockSet<std::string_view> constants;
  for (const proto::StoredTensor& initializer : graph.initializers) constants.insert(initializer.name);
  std::unordered_set<std::string_view> seen;
  std::vector<proto::ValueInfo> inputs;
  for (const proto::ValueInfo& input : graph.inputs) {
    if (constants.contains(input.name)) continue;
    check_is_tensor(input, "input");
    if (!seen.insert(input.name).second) fail(ErrorCode::invalid_model, "two inputs are named '{}'", input.name);
    if (!is_supported(input.dtype)) {
      fail(ErrorCode::unsupported, "input '{}' has the element type {}, which is not supported", input.name,
           type_name(input.dtype));
    }
    inputs.push_back(input);
  }
  return inputs;
}

Port port_of(DType dtype, const std::optional<Shape>& shape) {
  if (!shape) return {dtype, std::nullopt};
  Dims dims;
  for (const Expr& dim : *shape) dims.push_back(dim.is_constant() ? dim.constant() : -1);
  return {dtype, dims};
}

Port declared_port(const proto::ValueInfo& info) {
  Port port{is_supported(info.dtype) ? info.dtype : DType::float32, std::nullopt};
  if (info.shape) {
    Dims& dims = port.dims.emplace();
    for (const proto::Dimension& dim : *info.shape) dims.push_back(std::max<std::int64_t>(dim.value, -1));
  }
  return port;
}

/// One pass over the model, with the sizes as they are known so far.
class Attempt {
 public:
  Attempt(const proto::StoredModel& model, const std::vector<proto::ValueInfo>& inputs, const ImportOptions& options)
      : model_(&model),
        inputs_(&inputs),
        options_(&options),
        context_(options.assume_equal_sizes, options.most_recurrent_weights) {}

  ImportedModel run(InputSizes& sizes) {
    const std::vector<std::optional<Shape>> shapes = sizes.declare(context_);
    const Region region = context_.build_region([&] {
      for (std::size_t i = 0; i < shapes.size(); ++i) add_input((*inputs_)[i], shapes[i]);
      return result_.needs.empty() ? import_outputs() : std::vector<ir::Value*>();
    });
    for (const proto::ValueInfo& output : model_->graph.outputs) {
      result_.output_names.emplace_back(output.name);
      if (!result_.needs.empty()) result_.outputs.push_back(declared_port(output));
    }
    if (result_.needs.empty() || result_.asks) {
      result_.graph = context_.outline(region, {});
    } else {
      for (const ir::Value* input : input_values_) result_.graph.add_input(input->dtype, input->shape);
    }
    result_.typical_sizes = sizes.typical_sizes(context_, result_.graph.requirements);
    for (int size = 0; size < std::ssize(context_.sizes()); ++size) {
      const SizeInfo& info = context_.sizes()[size];
      if (!info.sources.empty()) result_.counted_sizes[size] = info.names;
    }
    return std::move(result_);
  }

 private:
  void add_input(const proto::ValueInfo& input, const std::optional<Shape>& shape) {
    if (!shape) result_.needs.push_back({static_cast<int>(input_values_.size()), false});
    if (shape) least_bytes(storage_type(input.dtype), *shape);
    ir::Value* value =
        input_values_.emplace_back(context_.add_input(storage_type(input.dtype), shape.value_or(Shape())));
    const std::string& name = result_.input_names.emplace_back(input.name);
    result_.inputs.push_back(port_of(input.dtype, shape));
    if (const auto fixed = options_->fixed_values.find(name); fixed != options_->fixed_values.end()) {
      if (item_size(fixed->second.dtype()) != item_size(value->dtype) ||
          (as_narrow(input.dtype) == nullptr && fixed->second.dtype() != input.dtype)) {
        fail(ErrorCode::invalid_argument, "input '{}' is {}, not {}", name, type_name(input.dtype),
             type_name(fixed->second.dtype()));
      }
      Array data(value->dtype, fixed->second.dims());
      std::copy_n(fixed->second.data(), data.bytes(), data.data());
      value = context_.builder().constant(data);
    }
    items_[input.name] = Traced(context_, value, input.dtype);
  }

  std::vector<ir::Value*> import_outputs() {
    std::vector<ir::Value*> values;
    Questions questions(context_, input_values_, options_->answers);
    try {
      for (const Item& item : Interpreter(*model_, context_, questions, options_->stored_calls).run(items_)) {
        const auto* tensor = std::get_if<Traced>(&item);
        if (tensor == nullptr) {
          fail(ErrorCode::unsupported,
               "output '{}' is a sequence or an empty optional, but an engine gives only tensors",
               model_->graph.outputs[values.size()].name);
        }
        values.push_back(tensor->value());
        result_.outputs.push_back(port_of(tensor->dtype(), tensor->shape()));
      }
    } catch (const Undecided& undecided) {
      result_.needs = trace_needs(context_, undecided, input_values_);
    } catch (const Question& question) {
      result_.needs = question.needs;
      result_.asks = true;
      return {question.value};
    }
    return values;
  }

  const proto::StoredModel* model_;
  const std::vector<proto::ValueInfo>* inputs_;
  const ImportOptions* options_;
  ImportContext context_;
  std::vector<ir::Value*> input_values_;
  std::map<std::string_view, Item> items_;
  ImportedModel result_;
};

}  // namespace

ImportedModel import_model(const Source& source, const ImportOptions& options) {
  try {
    const proto::StoredModel model = proto::read_model(source);
    if (model.graph.outputs.empty()) fail(ErrorCode::invalid_model, "its graph has no outputs");
    for (const proto::ValueInfo& output : model.graph.outputs) check_is_tensor(output, "output");
    const std::vector<proto::ValueInfo> inputs = true_inputs(model.graph);
    InputSizes sizes(inputs, options);
    while (true) {
      ImportedModel result = Attempt(model, inputs, options).run(sizes);
      if (!sizes.learn(result.graph.requirements)) return result;
    }
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", source.name, error.what());
  }
}

}  // namespace tiercel::onnx
