#include "engine/build/weights.h"

#include <algorithm>

#include "core/conform.h"
#include "core/errors.h"
#include "onnx/file/draft.h"
#include "onnx/file/node_names.h"
#include "onnx/file/structure.h"

namespace tiercel::detail {
namespace {

/// On the host, in the initializer's type.
Tensor conform_weight(const TensorInfo& weight, const TensorView& given) {
  if (given.shape != weight.shape) {
    fail(ErrorCode::invalid_argument, "the weight '{}' must have the shape {}, not {}", weight.name,
         format_dims(weight.shape), format_dims(given.shape));
  }
  if (given.data == nullptr && given.bytes() > 0) {
    fail(ErrorCode::invalid_argument, "the address of the weight '{}' is null", weight.name);
  }
  const Tensor on_host = given.device.kind == DeviceKind::cpu ? Tensor(given) : Tensor(given).to({});
  try {
    return conform(on_host, weight.dtype, weight.name, {});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    fail(error.code(), "the weight '{}' must have the type {}, which these {} values do not convert to", weight.name,
         to_string(weight.dtype), to_string(given.dtype));
  }
}

/// Keeps the external files that the model names, and no others. Gives its nodes' names.
std::set<std::string> gather_external_files(Portable& portable, const std::function<Blob(const std::string&)>& find) {
  std::map<std::string, Blob> named;
  onnx::Source source{portable.name, portable.model()};
  if (find) {
    source.open_external = [&](const std::string& location) {
      Blob& blob = named[location];
      if (!blob) blob = blob_of(find(location)());
      return blob();
    };
  }
  std::set<std::string> names = onnx::node_names(source);
  portable.external_files = std::move(named);
  return names;
}

}  // namespace

onnx::Source source_of(const Portable& portable) {
  const auto open = [name = portable.name, files = portable.external_files,
                     opened = std::make_shared<std::map<std::string, Bytes>>()](const std::string& location) {
    const auto stored = files.find(location);
    if (stored == files.end()) {
      fail(ErrorCode::invalid_engine, "the engine lacks the external data '{}' of '{}'; build it again", location,
           name);
    }
    if (!opened->contains(location)) (*opened)[location] = stored->second();
    return opened->at(location);
  };
  return {portable.name, portable.model(), open};
}

std::vector<TensorInfo> weights_of(const Portable& portable) { return onnx::Draft(portable.model()).initializers(); }

Portable with_weights(Portable portable, const Inputs& weights) {
  onnx::Draft draft(portable.model());
  std::map<std::string, TensorInfo> known;
  for (const TensorInfo& weight : draft.initializers()) known.emplace(weight.name, weight);
  std::map<std::string, Blob> files = portable.external_files;
  // What was external stays so, since protobuf limits the size of a model.
  const auto keep_outside = [&](const std::string& name, std::span<const std::byte> data) {
    std::string location = fmt::format("weight-{:016x}.data", checksum(std::as_bytes(std::span(name))));
    files[location] = blob_of(copy_bytes(data));
    return location;
  };
  Inputs conformed;
  for (const auto& [name, given] : weights) {
    if (!known.contains(name)) {
      fail(ErrorCode::invalid_argument, "'{}' has no initializer '{}'; the engine's `weights` lists the {} that it has",
           portable.name, name, known.size());
    }
    conformed[name] = conform_weight(known[name], given);
  }
  draft.replace_initializers(conformed, keep_outside);
  portable.model = blob_of(take_bytes(draft.encode()));
  if (!files.empty()) gather_external_files(portable, [&](const std::string& location) { return files.at(location); });
  return portable;
}

Portable with_model(const Portable& portable, Bytes model, const std::optional<std::filesystem::path>& path) {
  Portable other = portable;
  other.name = path ? path->string() : "<bytes>";
  other.model = portable_from(std::move(model), other.name, {}).model;
  const auto read = [&](const std::string& location) { return blob_of(read_external_file(path.value(), location)); };
  const std::set<std::string> nodes = path ? gather_external_files(other, read) : gather_external_files(other, nullptr);
  const onnx::Source original = source_of(portable);
  onnx::require_same_structure(original, source_of(other));

  const std::set<std::string> old_nodes = portable.pins.empty() ? nodes : onnx::node_names(original);
  for (const Pin& pin : portable.pins) {
    if (!old_nodes.contains(pin.node) || nodes.contains(pin.node)) continue;
    fail(ErrorCode::invalid_argument,
         "the engine keeps the node '{}' in fp32, but '{}' has none of that name; build an engine from it instead",
         pin.node, other.name);
  }
  if (path) other.source = std::filesystem::absolute(*path);
  return other;
}

}  // namespace tiercel::detail
