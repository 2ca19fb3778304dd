#include "vision/models.h"

#include <algorithm>

namespace tiercel::vision {

bool holds_an_engine(const std::filesystem::path& path) {
  constexpr std::string_view kMagic = "TIERCEL\x1a";
  return std::ranges::equal(read_file(path, kMagic.size()), kMagic);
}

const TensorInfo* find_named(const std::vector<TensorInfo>& tensors, Names names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
    if (found != tensors.end()) return &*found;
  }
  return nullptr;
}

const TensorInfo& require_named(const std::vector<TensorInfo>& tensors, Names names, std::string_view model) {
  if (const TensorInfo* found = find_named(tensors, names)) return *found;
  std::string wanted;
  for (const std::string_view name : names) wanted += fmt::format("{}'{}'", wanted.empty() ? "" : " or ", name);
  std::string present;
  for (const TensorInfo& tensor : tensors) present += fmt::format("{}'{}'", present.empty() ? "" : ", ", tensor.name);
  fail(ErrorCode::invalid_argument, "the model given as the {} has no {} {}, only {}; check that it is the right one",
       model, !tensors.empty() && tensors[0].is_input ? "input" : "output", wanted, present);
}

void require_shape(const TensorInfo& tensor, const Dims& form, std::string_view model) {
  if (std::ranges::equal(tensor.shape, form, [](auto a, auto b) { return a < 0 || b < 0 || a == b; })) return;
  fail(ErrorCode::invalid_argument, "'{}' of the {} has the shape {}, and should have {}", tensor.name, model,
       format_dims(tensor.shape), format_dims(form));
}

Opener::Opener(BuildOptions options, std::initializer_list<const ModelSource*> sources) : options_(std::move(options)) {
  if (!options_.shapes.empty() || !options_.state.empty() || !options_.preprocess.empty() || !options_.warps.empty() ||
      !options_.architecture.empty() || !options_.calibration.empty() || !options_.fp32_nodes.empty()) {
    fail(ErrorCode::invalid_argument,
         "a pipeline takes only a device, a precision, threads, a cache and a progress callback; build its engines "
         "yourself for the other options");
  }
  for (const ModelSource* source : sources) {
    const Engine* engine = std::get_if<Engine>(source);
    if (engine == nullptr) continue;
    const bool is_open =
        options_.device == "auto" || (options_.device == "cuda" && engine->device().kind == DeviceKind::cuda);
    if (!is_open && device() != engine->device()) {
      fail(ErrorCode::invalid_argument, "a pipeline runs on one device, but one engine is on {} and the rest on {}",
           to_string(engine->device()), to_string(device()));
    }
    options_.device = to_string(engine->device());
  }
  options_.device = to_string(device());
}

Engine Opener::open(const ModelSource& source, const ChooseProfile& choose) const {
  const auto* path = std::get_if<std::filesystem::path>(&source);
  if (path != nullptr && !holds_an_engine(*path)) {
    BuildOptions options = options_;
    if (choose) {
      const Network network(*path);
      for (const std::string& name : network.inputs()) {
        const TensorInfo input = network.describe(name);
        if (std::ranges::count(input.shape, -1) == 0) continue;
        if (const std::optional<Profile> profile = choose(input)) options.shapes[name] = *profile;
      }
    }
    return build(*path, options);
  }
  Engine engine = path == nullptr ? std::get<Engine>(source)
                                  : load(*path, {.device = options_.device,
                                                 .threads = options_.threads,
                                                 .cache_directory = options_.cache_directory,
                                                 .progress = options_.progress});
  if (options_.precision != Precision::fp32 && options_.precision != engine.precision()) {
    fail(ErrorCode::invalid_argument, "an engine that is built for {} cannot run in {}; give its ONNX model instead",
         to_string(engine.precision()), to_string(options_.precision));
  }
  if (!engine.preprocess().empty() || !engine.warps().empty()) {
    fail(ErrorCode::invalid_argument, "a pipeline prepares pictures itself; build its engines without preprocessing");
  }
  return engine;
}

BuildOptions Opener::helper_options() const {
  return {.device = options_.device,
          .threads = device().kind == DeviceKind::cpu ? options_.threads : 0,
          .cache_directory = options_.cache_directory};
}

std::string add_integers(Network& network, const Dims& values) {
  return network.add_constant({values.data(), DType::int64, {std::ssize(values)}});
}

std::string add_floats(Network& network, const std::vector<float>& values, const Dims& shape) {
  return network.add_constant({values.data(), DType::float32, shape});
}

}  // namespace tiercel::vision
