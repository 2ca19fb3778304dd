#include "engine/plugins/stored_plugins.h"

#include <algorithm>

#include "core/fail.h"
#include "engine/file/stored_numbers.h"
#include "onnx/file/element_type.h"
#include "plugin/attributes.h"
#include "plugin/call.h"
#include "plugin/layouts.h"
#include "stored_plugins_generated.h"

namespace tiercel::detail {
namespace {

namespace schema = stored_plugins;

class CallWriter {
 public:
  std::vector<std::byte> encode(std::span<const std::shared_ptr<const plugin::Call>> calls) {
    std::vector<flatbuffers::Offset<schema::Call>> offsets;
    for (const auto& call : calls) offsets.push_back(write(*call));
    builder_.Finish(schema::CreateCallsDirect(builder_, &offsets));
    const auto bytes = std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
    return {bytes.begin(), bytes.end()};
  }

 private:
  auto write(const Expr& expr) { return schema::CreateExpr(builder_, builder_.CreateVector(encode_expr(expr))); }

  auto write(const Shape& shape) {
    std::vector<flatbuffers::Offset<schema::Expr>> offsets;
    for (const Expr& expr : shape) offsets.push_back(write(expr));
    return builder_.CreateVector(offsets);
  }

  auto write(const plugin::Signature::Output& tensor, const plugin::Choice& choice, std::size_t position) {
    const Shape count = tensor.count ? Shape{tensor.count->opt, tensor.count->upper_bound} : Shape();
    return schema::CreateTensor(builder_, static_cast<std::uint8_t>(tensor.type.dtype), write(tensor.type.shape),
                                tensor.alias, write(count), static_cast<std::uint8_t>(choice.types[position]),
                                static_cast<std::uint8_t>(choice.layouts[position]));
  }

  auto write(const plugin::Launch& kernel) {
    return schema::CreateKernel(builder_, builder_.CreateString(kernel.name), builder_.CreateString(kernel.code),
                                write(kernel.geometry), write(kernel.arguments));
  }

  flatbuffers::Offset<schema::Call> write(const plugin::Call& call) {
    const plugin::Signature& signature = call.signature;
    std::vector<flatbuffers::Offset<schema::Attribute>> attributes;
    for (const auto& [name, value] : signature.attributes.values) {
      const auto data =
          builder_.CreateVector(reinterpret_cast<const std::uint8_t*>(value.data.data()), value.data.size());
      attributes.push_back(schema::CreateAttribute(builder_, builder_.CreateString(name),
                                                   static_cast<std::uint8_t>(value.kind),
                                                   static_cast<std::uint8_t>(value.dtype), data));
    }
    std::vector<flatbuffers::Offset<schema::Tensor>> inputs;
    std::vector<flatbuffers::Offset<schema::Tensor>> outputs;
    for (const ir::Type& input : signature.inputs) inputs.push_back(write({input}, call.choice, inputs.size()));
    for (const auto& output : signature.outputs) {
      outputs.push_back(write(output, call.choice, inputs.size() + outputs.size()));
    }
    return schema::CreateCall(builder_, builder_.CreateString(signature.id),
                              builder_.CreateString(signature.node_digest), builder_.CreateVector(attributes),
                              signature.input_sizes, builder_.CreateVector(inputs), builder_.CreateVector(outputs),
                              call.wants_aot ? *call.wants_aot : -1, call.architecture, call.choice.tactic,
                              call.workspace ? write(*call.workspace) : 0, call.kernel ? write(*call.kernel) : 0,
                              call.candidates, call.microseconds);
  }

  flatbuffers::FlatBufferBuilder builder_;
};

void require_sound_call(bool holds) {
  if (!holds) fail(ErrorCode::invalid_engine, "the engine's plugins are malformed; build the engine again");
}

class CallReader {
 public:
  plugin::Call read(const schema::Call& table) && {
    plugin::Signature& signature = call_.signature;
    signature = {table.id()->str(), table.node_digest()->str(), {}, table.input_sizes()};
    for (const schema::Attribute* attribute : *table.attributes()) read(*attribute);
    std::size_t dimensions = 0;
    for (const schema::Tensor* input : *table.inputs()) dimensions += input->shape()->size();
    require_sound_call(static_cast<std::size_t>(signature.input_sizes) <= dimensions && table.outputs()->size() > 0);
    size_count_ = signature.input_sizes;
    for (const schema::Tensor* input : *table.inputs()) {
      for (const Expr& dim : signature.inputs.emplace_back(read(*input)).shape) {
        require_sound_call(dim.is_constant() || dim.as_size());
      }
    }
    for (const schema::Tensor* output : *table.outputs()) read_output(*output, table.outputs()->size());
    if (table.wants_aot() >= 0) call_.wants_aot = table.wants_aot() != 0;
    call_.architecture = table.architecture();
    call_.choice.tactic = table.tactic();
    call_.candidates = table.candidates();
    call_.microseconds = table.microseconds();
    if (table.workspace() != nullptr) call_.workspace = read(*table.workspace());
    if (const schema::Kernel* kernel = table.kernel()) {
      call_.kernel = {kernel->name()->str(), kernel->code()->str(), read(*kernel->geometry()),
                      read(*kernel->arguments())};
      require_sound_call(call_.kernel->geometry.size() == plugin::Launch::kGeometry);
    }
    return std::move(call_);
  }

 private:
  static DType dtype_of(std::uint8_t number) {
    require_sound_call(onnx::is_supported(static_cast<DType>(number)));
    return static_cast<DType>(number);
  }

  [[nodiscard]] Expr read(const schema::Expr& table) const {
    Expr expr = decode_expr(numbers_in(table.code()));
    expr.for_each_size([&](int id) { require_sound_call(static_cast<std::size_t>(id) < size_count_); });
    require_sound_call(!expr.uses_indices());
    return expr;
  }

  [[nodiscard]] Shape read(const flatbuffers::Vector<flatbuffers::Offset<schema::Expr>>& tables) const {
    Shape shape;
    for (const schema::Expr* table : tables) shape.push_back(read(*table));
    return shape;
  }

  void read(const schema::Attribute& table) {
    const auto data = std::as_bytes(std::span(table.data()->data(), table.data()->size()));
    const auto kind = static_cast<plugin::AttributeKind>(table.kind());
    const DType dtype = dtype_of(table.dtype());
    const bool is_number = kind <= plugin::AttributeKind::flag;
    require_sound_call(kind <= plugin::AttributeKind::array && data.size() % item_size(dtype) == 0 &&
                       (!is_number || data.size() == item_size(dtype)));
    call_.signature.attributes.values[table.name()->str()] = {kind, dtype, {data.begin(), data.end()}};
  }

  ir::Type read(const schema::Tensor& table) {
    const auto layout = static_cast<plugin::Layout>(table.chosen_layout());
    require_sound_call(layout == plugin::Layout::linear ||
                       (plugin::is_layout(layout) && table.shape()->size() >= plugin::kLayoutAxes));
    call_.choice.types.push_back(dtype_of(table.chosen_dtype()));
    call_.choice.layouts.push_back(layout);
    return {dtype_of(table.dtype()), read(*table.shape())};
  }

  void read_output(const schema::Tensor& table, std::size_t outputs) {
    plugin::Signature& signature = call_.signature;
    size_count_ = signature.input_sizes;
    const Shape count = read(*table.count());
    size_count_ += outputs;
    plugin::Signature::Output& output = signature.outputs.emplace_back();
    output = {read(table), table.alias()};
    require_sound_call(count.empty() || count.size() == 2);
    if (!count.empty()) output.count = {count[0], count[1]};
    if (output.alias == -1) return;
    const auto input = static_cast<std::size_t>(output.alias);
    const auto& [types, layouts, tactic] = call_.choice;
    require_sound_call(input < signature.inputs.size() && signature.inputs[input] == output.type &&
                       types[input] == types.back() && layouts[input] == layouts.back());
  }

  plugin::Call call_;
  std::size_t size_count_ = 0;
};

}  // namespace

std::vector<std::byte> encode_calls(std::span<const std::shared_ptr<const plugin::Call>> calls) {
  return CallWriter().encode(calls);
}

plugin::Calls decode_calls(std::span<const std::byte> bytes) {
  const std::vector<std::byte> aligned(bytes.begin(), bytes.end());
  require_sound_call(!aligned.empty() && aligned.size() < FLATBUFFERS_MAX_BUFFER_SIZE);
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(aligned.data()), aligned.size());
  require_sound_call(schema::VerifyCallsBuffer(verifier));
  plugin::Calls calls;
  for (const schema::Call* call : *schema::GetCalls(aligned.data())->calls()) {
    calls.push_back(std::make_shared<const plugin::Call>(CallReader().read(*call)));
  }
  return calls;
}

std::shared_ptr<const plugin::Call> with_definition(const plugin::Call& stored) {
  const plugin::Signature& signature = stored.signature;
  plugin::Call call = stored;
  call.definition = plugin::find(signature.id);
  if (!call.definition) plugin::refuse_unregistered(ErrorCode::unavailable, signature.id);
  const plugin::Definition& definition = *call.definition;
  std::optional<plugin::Signature> now;
  try {
    now = describe(definition, signature.inputs, conform(definition, plugin::to_onnx(signature.attributes)));
    now->node_digest = signature.node_digest;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
  }
  if (now != signature || !definition.impl) fail(ErrorCode::unsupported, "the plugin '{}' has changed", signature.id);
  return std::make_shared<const plugin::Call>(std::move(call));
}

}  // namespace tiercel::detail
