#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/commands.h"
#include "cli/inputs/inputs.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "cli/trtexec/flags.h"
#include "core/fail.h"
#include "core/system/files.h"
#include "core/system/model_file.h"
#include "tiercel/network.h"

namespace tiercel::cli {
namespace {

using Json = nlohmann::ordered_json;

void export_json(const std::string& path, const Json& json) {
  if (path.empty()) return;
  const std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  write_file_atomically(path, std::array{std::as_bytes(std::span(text))});
}

void check_output_paths(const TrtexecFlags& flags) {
  for (const std::string& path :
       {flags.save_engine, flags.export_times, flags.export_output, flags.export_profile, flags.export_layers}) {
    if (path.empty()) continue;
    check_writable(path);
    refuse_to_overwrite(flags.onnx, path);
    if (path != flags.save_engine) refuse_to_overwrite(flags.load_engine, path);
    for (const auto& [name, file] : flags.input_files) refuse_to_overwrite(file, path);
  }
}

void set_types(Network& network, const std::vector<std::string>& tensors, const std::vector<DType>& types,
               const char* flag) {
  if (types.size() > 1 && types.size() != tensors.size()) {
    throw UsageError(
        fmt::format("{} has {} entries for {} tensors; give one, or one for each", flag, types.size(), tensors.size()));
  }
  for (std::size_t position = 0; !types.empty() && position < tensors.size(); ++position) {
    const std::string& name = tensors[position];
    const DType type = types[types.size() == 1 ? 0 : position];
    if (type == DType::int8 && network.describe(name).dtype != type) {
      throw UsageError(fmt::format("{}: int8 would need a scale for '{}', which the model does not give", flag, name));
    }
    network.set_type(name, type);
  }
}

Tensor read_raw(const std::string& path, const TensorInfo& input, const Dims& shape) {
  Tensor tensor(input.dtype, shape);
  const InputFile file(path);
  if (file.size() != tensor.bytes()) {
    fail(ErrorCode::invalid_argument, "input '{}' is {} {}, which takes {} raw bytes, but '{}' has {}", input.name,
         to_string(input.dtype), format_shape(shape), tensor.bytes(), path, file.size());
  }
  file.read(0, {tensor.data<std::byte>(), tensor.bytes()});
  return tensor;
}

Inputs gather_trtexec_inputs(const Engine& engine, const TrtexecFlags& flags) {
  std::map<std::string, Dims> shapes = flags.run_shapes;
  std::map<std::string, std::string> files = flags.input_files;
  Inputs inputs;
  for (const TensorInfo& input : engine.inputs()) {
    const auto chosen = shapes.extract(input.name);
    const Dims shape = chosen ? chosen.mapped() : default_shape(input);
    if (!chosen && is_open_ended(input)) {
      warn(fmt::format("input '{}' is dynamic and is timed at {}; choose with --shapes", input.name,
                       format_shape(shape)));
    }
    const auto file = files.extract(input.name);
    inputs[input.name] = file ? read_raw(file.mapped(), input, shape) : make_up_input(input.dtype, shape);
  }
  if (!shapes.empty() || !files.empty()) {
    fail(ErrorCode::invalid_argument, "the engine has no input '{}'",
         shapes.empty() ? files.begin()->first : shapes.begin()->first);
  }
  return inputs;
}

/// Made-up inputs give ranges that serve for timing and for nothing else, so no engine is saved with them.
bool can_quantize(const TrtexecFlags& flags, std::size_t input_count) {
  if (!flags.quantized || has_quantized_nodes(InputFile(flags.onnx).read_all())) return false;
  if (flags.input_files.size() >= input_count) return true;
  if (flags.save_engine.empty() && !flags.has_calibration_table) {
    warn("the model is quantised on made-up inputs, which serves only for timing; --loadInputs gives real ones");
    return true;
  }
  warn("there are no inputs to quantise on, so floats are used; give --loadInputs, or run `tiercel quantize` first");
  return false;
}

Engine make_engine(const TrtexecFlags& flags) {
  const ProgressBar bar;
  if (flags.onnx.empty()) return load(flags.load_engine, {.device = flags.device, .progress = show_progress});

  // Scripts size their buffers from the engine's shapes, and so depend on trtexec leaving no dimension open.
  // A build for the CPU is the quick way to learn which are.
  std::map<std::string, Profile> profiles = flags.profiles;
  const std::vector<TensorInfo> inputs = build(flags.onnx, {.device = "cpu", .shapes = profiles}).inputs();
  for (const TensorInfo& input : inputs) {
    if (!is_open_ended(input) || !input.has_rank) continue;
    profiles[input.name] = Profile::fixed(default_shape(input));
    warn(fmt::format("input '{}' is dynamic and has no shape in the flags, so it is fixed at {}", input.name,
                     format_shape(default_shape(input))));
  }
  BuildOptions options{
      .device = flags.device, .precision = flags.precision, .shapes = profiles, .progress = show_progress};
  const bool quantizes = can_quantize(flags, inputs.size());
  if (quantizes || flags.precision == Precision::fp16 || flags.precision == Precision::bf16) {
    options.fp32_nodes = flags.fp32_layers;
  }
  if (!quantizes && flags.input_types.empty() && flags.output_types.empty()) return build(flags.onnx, options);
  Network network{std::filesystem::path(flags.onnx)};
  set_types(network, network.inputs(), flags.input_types, "--inputIOFormats");
  set_types(network, network.outputs(), flags.output_types, "--outputIOFormats");
  if (quantizes) {
    options.precision = flags.quantized.value_or(Precision::int8);
    options.calibration = {gather_trtexec_inputs(build(network, {.device = "cpu", .shapes = profiles}), flags)};
    if (flags.input_files.size() < inputs.size()) options.tolerance = std::numeric_limits<double>::infinity();
  }
  return build(network, options);
}

void print_times(const char* title, std::vector<double> times, const std::vector<double>& percentiles) {
  std::ranges::sort(times);
  const auto count = static_cast<double>(times.size());
  const auto at = [&](double percent) {
    return times[static_cast<std::size_t>(std::clamp(std::ceil(percent / 100 * count), 1.0, count)) - 1];
  };
  fmt::print("[I] {}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", title, at(0), at(100),
             std::reduce(times.begin(), times.end()) / count, at(50));
  for (const double percent : percentiles) fmt::print(", percentile({:g}%) = {:g} ms", percent, at(percent));
  fmt::print("\n");
}

void report_times(const Engine& engine, const Inputs& inputs, const TrtexecFlags& flags) {
  BenchOptions schedule = flags.schedule;
  if (schedule.with_transfers) schedule.seconds /= 2;
  const Json report = Json::parse(bench(engine, inputs, schedule));
  const Json& whole = report[schedule.with_transfers ? "with_transfers" : "without_transfers"];
  const std::vector<double> compute = report["without_transfers"]["milliseconds"];
  const std::vector<double> latency = whole["milliseconds"];
  fmt::print("[I] === Performance summary ===\n[I] Throughput: {:g} qps\n", whole["runs_per_second"].get<double>());
  print_times("Latency", latency, flags.percentiles);
  print_times("GPU Compute Time", compute, flags.percentiles);

  if (flags.export_times.empty()) return;
  Json times = Json::array();
  for (std::size_t run = 0; run < std::min(compute.size(), latency.size()); ++run) {
    times.push_back({{"computeMs", compute[run]}, {"latencyMs", latency[run]}});
  }
  export_json(flags.export_times, times);
}

void report_outputs(const Engine& engine, const Inputs& inputs, const TrtexecFlags& flags) {
  const Outputs outputs = engine.create_context().infer(inputs);
  Json exported = Json::array();
  for (const TensorInfo& output : engine.outputs()) {
    const Array elements = elements_of(outputs.at(output.name));
    Json values = Json::array();
    if (flags.dump_output) fmt::print("[I] {}: ({})\n[I]", printable(output.name), format_shape(elements.dims()));
    for (std::int64_t position = 0; position < elements.size(); ++position) {
      const Scalar value = elements.get(position);
      const bool is_real = is_float(elements.dtype());
      values.push_back(is_real ? Json(value.real()) : Json(value.integer()));
      if (flags.dump_output) fmt::print(" {}", is_real ? fmt::format("{:g}", value.real()) : values.back().dump());
    }
    if (flags.dump_output) fmt::print("\n");
    exported.push_back({{"name", output.name}, {"dimensions", format_shape(elements.dims())}, {"values", values}});
  }
  export_json(flags.export_output, exported);
}

std::string layer_name(const Json& kernel) {
  std::string name = kernel["kind"];
  for (const Json& node : kernel["nodes"]) name += " " + node.get<std::string>();
  return name;
}

void report_profile(const Engine& engine, const TrtexecFlags& flags) {
  warn("the profile gives each kernel's time as the tuner measured it, and no time where nothing was tuned");
  const Json kernels = Json::parse(engine.describe())["kernels"];
  std::vector<std::vector<std::string>> table{{"[I]", "Avg.(ms)", "Layer"}};
  Json exported = Json::array({{{"count", 1}}});
  for (const Json& kernel : kernels) {
    const std::string name = layer_name(kernel);
    const Json& time = kernel["tuned_microseconds"];
    const Json milliseconds = time.is_null() ? time : Json(time.get<double>() / 1e3);
    exported.push_back({{"name", name}, {"timeMs", milliseconds}, {"averageMs", milliseconds}});
    table.push_back({"[I]", time.is_null() ? "-" : fmt::format("{:.4f}", milliseconds.get<double>()), name});
  }
  if (flags.dump_profile) print_table(table);
  export_json(flags.export_profile, exported);
}

void report_layers(const Engine& engine, const TrtexecFlags& flags) {
  const Json kernels = Json::parse(engine.describe())["kernels"];
  Json layers = Json::array();
  Json bindings = Json::array();
  for (const Json& kernel : kernels) {
    layers.push_back({{"Name", layer_name(kernel)}, {"LayerType", kernel["kind"]}, {"TacticName", kernel["tactic"]}});
    if (flags.dump_layers) fmt::print("[I] Layer: {}\n", printable(layer_name(kernel)));
  }
  for (const auto* side : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& tensor : *side) bindings.push_back(tensor.name);
  }
  export_json(flags.export_layers, {{"Layers", layers}, {"Bindings", bindings}});
}

void run_trtexec(const TrtexecFlags& flags) {
  check_output_paths(flags);
  const Engine engine = make_engine(flags);
  if (!flags.save_engine.empty()) engine.save(flags.save_engine);
  fmt::print("[I] Engine for {} in {}\n", to_string(engine.device()), to_string(engine.precision()));
  for (const auto* side : {&engine.inputs(), &engine.outputs()}) {
    for (const TensorInfo& tensor : *side) {
      fmt::print("[I] {} {}: {} {}\n", tensor.is_input ? "Input" : "Output", printable(tensor.name),
                 to_string(tensor.dtype), format_shape(tensor.shape));
    }
  }
  if (flags.dump_layers || !flags.export_layers.empty()) report_layers(engine, flags);
  if (!flags.skip_inference) {
    const Inputs inputs = gather_trtexec_inputs(engine, flags);
    report_times(engine, inputs, flags);
    if (flags.dump_output || !flags.export_output.empty()) report_outputs(engine, inputs, flags);
  }
  if (flags.dump_profile || !flags.export_profile.empty()) report_profile(engine, flags);
}

}  // namespace

void trtexec_command(const std::vector<std::string>& arguments) {
  if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
    return fmt::print("{}", kTrtexecHelp);
  }
  const TrtexecFlags flags = parse_trtexec_flags(arguments);
  // Scripts look for these lines.
  try {
    run_trtexec(flags);
  } catch (...) {
    fmt::print("&&&& FAILED tiercel trtexec\n");
    throw;
  }
  fmt::print("&&&& PASSED tiercel trtexec\n");
}

}  // namespace tiercel::cli
