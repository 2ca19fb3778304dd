#include <nlohmann/json.hpp>

#include "capi/handles.h"

using namespace tiercel::capi;

namespace {

tiercel::BuildOptions for_build(const tiercel_options* options) {
  return options != nullptr ? options->build : tiercel::BuildOptions();
}

tiercel::LoadOptions for_load(const tiercel_options* options) {
  if (options == nullptr) return {};
  if (options->build_only != nullptr) {
    refuse("the option '{}' is for building, and a saved engine keeps its own; load with other options",
           options->build_only);
  }
  const tiercel::BuildOptions& set = options->build;
  return {
      .device = set.device, .threads = set.threads, .cache_directory = set.cache_directory, .progress = set.progress};
}

std::filesystem::path path_from_c(const char* path) { return present(path, "path"); }

const tiercel::Engine& engine_of(const tiercel_engine* engine) { return present(engine, "engine")->engine; }

const auto& metadata_entries(const tiercel_engine* engine) {
  return present(engine, "engine")->metadata.get([&] {
    const std::map<std::string, std::string> entries = engine->engine.metadata();
    return std::vector<std::pair<std::string, std::string>>(entries.begin(), entries.end());
  });
}

const Ports& weights_of(const tiercel_engine* engine) {
  return *present(engine, "engine")->weights.get([&] {
    return std::make_shared<const Ports>(engine->engine.weights());
  });
}

std::size_t weight_count_of(const tiercel_engine* engine) {
  std::size_t inputs = 0;
  std::size_t others = 0;
  weights_of(engine).count(&inputs, &others);
  return others;
}

/// By the output's position.
std::vector<std::int64_t> output_bounds_of(const tiercel::Engine& engine) {
  const auto report = nlohmann::json::parse(engine.describe());
  std::vector<std::int64_t> bounds;
  for (const nlohmann::json& output : report.at("outputs")) {
    const nlohmann::json& most = output.at("most_bytes");
    bounds.push_back(most.is_null() ? -1 : most.get<std::int64_t>());
  }
  return bounds;
}

}  // namespace

tiercel_engine::tiercel_engine(tiercel::Engine built) : engine(std::move(built)) {
  std::vector<tiercel::TensorInfo> tensors = engine.inputs();
  tensors.insert(tensors.end(), engine.outputs().begin(), engine.outputs().end());
  ports = std::make_shared<const Ports>(std::move(tensors));
}

tiercel_error* tiercel_build_file(const char* path, const tiercel_options* options, tiercel_engine** engine) {
  return make(engine, "engine", [&] { return tiercel::build(path_from_c(path), for_build(options)); });
}

tiercel_error* tiercel_build_bytes(const void* data, size_t size, const tiercel_options* options,
                                   tiercel_engine** engine) {
  return make(engine, "engine", [&] { return tiercel::build(bytes_from_c(data, size), for_build(options)); });
}

tiercel_error* tiercel_build_network(const tiercel_network* network, const tiercel_options* options,
                                     tiercel_engine** engine) {
  return make(engine, "engine",
              [&] { return tiercel::build(present(network, "network")->network, for_build(options)); });
}

tiercel_error* tiercel_load_file(const char* path, const tiercel_options* options, tiercel_engine** engine) {
  return make(engine, "engine", [&] { return tiercel::load(path_from_c(path), for_load(options)); });
}

tiercel_error* tiercel_load_bytes(const void* data, size_t size, const tiercel_options* options,
                                  tiercel_engine** engine) {
  return make(engine, "engine", [&] { return tiercel::load(bytes_from_c(data, size), for_load(options)); });
}

tiercel_error* tiercel_build_file_async(const char* path, const tiercel_options* options, tiercel_completion** done) {
  return make(done, "done", [&] { return tiercel::build_async(path_from_c(path), for_build(options)); });
}

tiercel_error* tiercel_build_bytes_async(const void* data, size_t size, const tiercel_options* options,
                                         tiercel_completion** done) {
  return make(done, "done", [&] { return tiercel::build_async(bytes_from_c(data, size), for_build(options)); });
}

tiercel_error* tiercel_load_file_async(const char* path, const tiercel_options* options, tiercel_completion** done) {
  return make(done, "done", [&] { return tiercel::load_async(path_from_c(path), for_load(options)); });
}

tiercel_error* tiercel_load_bytes_async(const void* data, size_t size, const tiercel_options* options,
                                        tiercel_completion** done) {
  return make(done, "done", [&] { return tiercel::load_async(bytes_from_c(data, size), for_load(options)); });
}

tiercel_error* tiercel_engine_save(const tiercel_engine* engine, const char* path) {
  return guard([&] { engine_of(engine).save(path_from_c(path)); });
}

tiercel_error* tiercel_engine_serialize(const tiercel_engine* engine, tiercel_bytes** bytes) {
  return make(bytes, "bytes", [&] {
    const std::vector<std::byte> file = engine_of(engine).serialize();
    return std::string(reinterpret_cast<const char*>(file.data()), file.size());
  });
}

tiercel_error* tiercel_engine_describe(const tiercel_engine* engine, tiercel_bytes** json) {
  return make(json, "json", [&] { return engine_of(engine).describe(); });
}

tiercel_error* tiercel_engine_device(const tiercel_engine* engine, tiercel_device* device) {
  return give(device, "device", [&] { return to_c(engine_of(engine).device()); });
}

tiercel_error* tiercel_engine_precision(const tiercel_engine* engine, tiercel_precision* precision) {
  return give(precision, "precision", [&] { return static_cast<tiercel_precision>(engine_of(engine).precision()); });
}

tiercel_error* tiercel_engine_kernel_count(const tiercel_engine* engine, size_t* count) {
  return give(count, "count", [&] { return nlohmann::json::parse(engine_of(engine).describe()).at("kernels").size(); });
}

tiercel_error* tiercel_engine_working_bytes(const tiercel_engine* engine, size_t* bytes) {
  return give(bytes, "bytes", [&] { return engine_of(engine).working_bytes(); });
}

tiercel_error* tiercel_engine_tensor_count(const tiercel_engine* engine, size_t* inputs, size_t* outputs) {
  return guard([&] { present(engine, "engine")->ports->count(inputs, outputs); });
}

tiercel_error* tiercel_engine_tensor_info(const tiercel_engine* engine, size_t index,
                                          const tiercel_tensor_info** info) {
  return give(info, "info", [&] { return &present(engine, "engine")->ports->c_info_at(index); });
}

tiercel_error* tiercel_engine_find_tensor(const tiercel_engine* engine, const char* name, size_t* index) {
  return give(index, "index", [&] { return present(engine, "engine")->ports->find(present(name, "name")); });
}

tiercel_error* tiercel_engine_dimension_name(const tiercel_engine* engine, size_t index, size_t axis,
                                             const char** name) {
  return give(name, "name", [&] {
    const tiercel::TensorInfo& info = present(engine, "engine")->ports->at(index);
    if (axis >= info.shape.size()) refuse("'{}' has {} axes, and so no axis {}", info.name, info.shape.size(), axis);
    const auto& names = engine->dimension_names.get([&] { return engine->engine.dimension_names(); });
    return names.at(info.name).at(axis).c_str();
  });
}

tiercel_error* tiercel_engine_output_bound(const tiercel_engine* engine, size_t index, int64_t* bytes) {
  return give(bytes, "bytes", [&] {
    static_cast<void>(present(engine, "engine")->ports->output_at(index));
    const auto& bounds = engine->output_bounds.get([&] { return output_bounds_of(engine->engine); });
    return bounds.at(index - engine->engine.inputs().size());
  });
}

tiercel_error* tiercel_engine_metadata_count(const tiercel_engine* engine, size_t* count) {
  return give(count, "count", [&] { return metadata_entries(engine).size(); });
}

tiercel_error* tiercel_engine_metadata(const tiercel_engine* engine, size_t position, const char** key,
                                       const char** value) {
  return guard([&] {
    *present(key, "key") = *present(value, "value") = nullptr;
    const auto& entries = metadata_entries(engine);
    if (position >= entries.size()) refuse("the metadata has {} entries, and so none at {}", entries.size(), position);
    *key = entries[position].first.c_str();
    *value = entries[position].second.c_str();
  });
}

tiercel_error* tiercel_engine_weight_count(const tiercel_engine* engine, size_t* count) {
  return give(count, "count", [&] { return weight_count_of(engine); });
}

tiercel_error* tiercel_engine_weight_info(const tiercel_engine* engine, size_t position,
                                          const tiercel_tensor_info** info) {
  return give(info, "info", [&] {
    const std::size_t count = weight_count_of(engine);
    if (position >= count) refuse("the engine has {} weights, and so none at {}", count, position);
    return &weights_of(engine).c_info_at(position);
  });
}

tiercel_error* tiercel_engine_refit(const tiercel_engine* engine, const char* const* names, const tiercel_view* weights,
                                    size_t count) {
  return guard([&] {
    tiercel::Inputs given;
    for (std::size_t position = 0; position < count; ++position) {
      const char* name = present(present(names, "names")[position], "names");
      if (!given.emplace(name, view_from_c(present(weights, "weights") + position, "weights")).second) {
        refuse("the weight '{}' is given twice", name);
      }
    }
    tiercel::Engine(engine_of(engine)).refit(given);
  });
}

tiercel_error* tiercel_engine_refit_file(const tiercel_engine* engine, const char* path) {
  return guard([&] { tiercel::Engine(engine_of(engine)).refit(path_from_c(path)); });
}

tiercel_error* tiercel_engine_refit_bytes(const tiercel_engine* engine, const void* data, size_t size) {
  return guard([&] { tiercel::Engine(engine_of(engine)).refit(tiercel::Network(bytes_from_c(data, size))); });
}

void tiercel_engine_destroy(tiercel_engine* engine) { delete engine; }
