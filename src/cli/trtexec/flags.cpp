#include "cli/trtexec/flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "cli/commands.h"
#include "cli/open.h"
#include "cli/plugins.h"
#include "cli/terminal.h"

namespace tiercel::cli {

const char* const kTrtexecHelp = R"(Usage: tiercel trtexec (--onnx=FILE | --loadEngine=FILE) [FLAGS]

Building:
  --saveEngine=FILE  --skipInference (--buildOnly)  --device=N  --verbose
  --staticPlugins=FILE,... (--plugins, --dynamicPlugins)   libraries or Python files of Tiercel plugins
  --fp16  --bf16  --int8  --fp8  --best  --noTF32  --stronglyTyped
  --minShapes=SPEC  --optShapes=SPEC  --maxShapes=SPEC  --shapes=SPEC
      SPEC is name:1x3x256x256,'other:0':scalar. With none, each dynamic dimension is 1.
  --inputIOFormats=fp16:chw,...  --outputIOFormats=fp16:chw,...   one for all, or one for each
  --layerPrecisions=name:fp32,...   with 16 or 8 bits; a name may hold *
  --dumpLayerInfo  --exportLayerInfo=FILE

Timing:
  --loadInputs=name:FILE,...   raw bytes; other inputs are made up
  --warmUp=MS (200)  --duration=SECONDS (3)  --iterations=N (10)  --infStreams=N (1)
  --percentile=P,... (90,95,99)  --noDataTransfers
  --dumpOutput  --dumpProfile  --exportTimes=FILE  --exportOutput=FILE  --exportProfile=FILE

Always so: --explicitBatch  --useCudaGraph  --useSpinWait  --refit  --versionCompatible  --separateProfileRun
Flags that cannot change the answer, such as --memPoolSize= and --tacticSources=, are ignored with a warning.
)";

namespace {

/// The flags that have not been taken yet.
class Arguments {
 public:
  explicit Arguments(const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) {
      if (!argument.starts_with("--"))
        throw UsageError(fmt::format("'{}' is not a flag; write --flag=value", argument));
      const std::size_t equals = argument.find('=');
      const bool has_value = equals != std::string::npos;
      flags_.emplace(argument.substr(0, equals), has_value ? std::optional(argument.substr(equals + 1)) : std::nullopt);
    }
  }

  bool take_switch(const char* name) {
    const auto flag = flags_.extract(name);
    if (flag && flag.mapped()) throw UsageError(fmt::format("{} takes no value", name));
    flags_.erase(name);
    return !flag.empty();
  }

  /// Empty where it was not given. The values of a repeated flag are joined as one list.
  std::string take_list(const char* name) {
    std::string list;
    while (const auto flag = flags_.extract(name)) {
      const std::string value = flag.mapped().value_or("");
      if (value.empty()) throw UsageError(fmt::format("{0} needs a value, as in {0}=VALUE", name));
      list += (list.empty() ? "" : ",") + value;
    }
    return list;
  }

  std::string take_value(const char* name) {
    if (flags_.count(name) > 1) throw UsageError(fmt::format("{} is given twice", name));
    return take_list(name);
  }

  /// With a value or without.
  bool take_any(const char* name) { return flags_.erase(name) > 0; }

  template <typename Number>
  std::optional<Number> take_number(const char* name, Number least, Number most) {
    const std::string text = take_value(name);
    return text.empty() ? std::nullopt : std::optional(to_number(text, name, least, most));
  }

  template <typename Number>
  static Number to_number(std::string_view text, const char* name, Number least, Number most) {
    Number number{};
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (problem == std::errc() && end == text.data() + text.size() && number >= least && number <= most) return number;
    throw UsageError(fmt::format("{} takes a number from {} to {}, not '{}'", name, least, most, text));
  }

  void refuse_the_rest() const {
    if (flags_.empty()) return;
    throw UsageError(fmt::format("{} is not supported; see tiercel trtexec --help", flags_.begin()->first));
  }

 private:
  std::multimap<std::string, std::optional<std::string>> flags_;
};

/// Splits "name:value,'other:0':value".
std::map<std::string, std::string> split_pairs(std::string_view list, const char* flag) {
  constexpr std::size_t kNone = std::string_view::npos;
  std::map<std::string, std::string> pairs;
  while (!list.empty()) {
    const bool is_quoted = list.front() == '\'' || list.front() == '"';
    const std::size_t closing = is_quoted ? list.find(list.front(), 1) : 0;
    const std::string_view item = list.substr(0, list.find(',', closing));
    const std::size_t colon = is_quoted ? item.find(':', closing) : item.rfind(':');
    if (colon == kNone || (is_quoted && colon != closing + 1)) {
      throw UsageError(fmt::format("{} takes name:value, not '{}'", flag, item));
    }
    const std::string_view name = is_quoted ? item.substr(1, closing - 1) : item.substr(0, colon);
    if (!pairs.emplace(name, item.substr(colon + 1)).second) {
      throw UsageError(fmt::format("{} names '{}' twice", flag, name));
    }
    list.remove_prefix(std::min(item.size() + 1, list.size()));
  }
  return pairs;
}

std::map<std::string, Dims> take_shapes(Arguments& arguments, const char* flag) {
  std::map<std::string, Dims> shapes;
  for (const auto& [name, text] : split_pairs(arguments.take_list(flag), flag)) shapes[name] = parse_shape(text, flag);
  return shapes;
}

void take_profiles(Arguments& arguments, TrtexecFlags& flags) {
  auto least = take_shapes(arguments, "--minShapes");
  auto most = take_shapes(arguments, "--maxShapes");
  auto typical = take_shapes(arguments, "--optShapes");
  flags.run_shapes = take_shapes(arguments, "--shapes");
  if (flags.onnx.empty()) {
    if (least.size() + most.size() > 0) warn("--minShapes and --maxShapes have no effect on an engine that is built");
    flags.run_shapes.merge(typical);
    return;
  }
  typical.insert(flags.run_shapes.begin(), flags.run_shapes.end());
  for (const auto& [name, shape] : typical) {
    const auto min = least.extract(name);
    const auto max = most.extract(name);
    flags.profiles[name] = {min ? min.mapped() : shape, shape, max ? max.mapped() : shape};
  }
  least.merge(most);
  if (!least.empty())
    throw UsageError(fmt::format("input '{}' has a range, and needs --optShapes too", least.begin()->first));
}

void take_precision(Arguments& arguments, TrtexecFlags& flags) {
  const bool best = arguments.take_switch("--best");
  const bool fp16 = arguments.take_switch("--fp16") || best;
  const bool bf16 = arguments.take_switch("--bf16");
  const bool no_tf32 = arguments.take_switch("--noTF32");
  if (arguments.take_switch("--stronglyTyped") && (fp16 || bf16)) {
    throw UsageError("--stronglyTyped keeps the model's own types, so it excludes --fp16, --bf16 and --best");
  }
  if (best) note("--best means fp16, and 8 bits where the model is quantised; --int8 or --fp8 quantises it");
  if (arguments.take_switch("--int8")) flags.quantized = Precision::int8;
  if (arguments.take_switch("--fp8")) {
    if (flags.quantized) throw UsageError("a model is quantised to one type, so --int8 excludes --fp8");
    flags.quantized = Precision::fp8;
  }
  flags.has_calibration_table = arguments.take_any("--calib");
  if (flags.has_calibration_table) warn("--calib has no effect: Tiercel does not read calibration tables");
  if (fp16 && bf16) warn("an engine has one 16-bit type; fp16 is used");
  if (flags.onnx.empty() && (fp16 || bf16 || no_tf32 || flags.quantized))
    warn("a precision has no effect on an engine that is built");
  if (no_tf32) flags.precision = Precision::fp32;
  if (bf16) flags.precision = Precision::bf16;
  if (fp16) flags.precision = Precision::fp16;
}

std::vector<DType> take_formats(Arguments& arguments, const char* flag) {
  const std::map<std::string_view, DType> types{
      {"fp32", DType::float32}, {"fp16", DType::float16}, {"bf16", DType::bfloat16}, {"int32", DType::int32},
      {"int64", DType::int64},  {"uint8", DType::uint8},  {"bool", DType::boolean},  {"int8", DType::int8}};
  std::vector<DType> chosen;
  const std::string list = arguments.take_list(flag);
  if (list.empty()) return chosen;
  for (const std::string_view item : split(list, ',')) {
    const std::size_t colon = item.find(':');
    const auto type = types.find(item.substr(0, colon));
    if (colon == std::string_view::npos || type == types.end()) {
      throw UsageError(fmt::format("{} takes a type and a format, such as fp16:chw, not '{}'", flag, item));
    }
    const auto formats = split(item.substr(colon + 1), '+');
    if (std::ranges::count(formats, "chw") == 0) {
      throw UsageError(fmt::format("{}: inputs and outputs are row-major, so write chw in place of '{}'", flag,
                                   item.substr(colon + 1)));
    }
    chosen.push_back(type->second);
  }
  return chosen;
}

void take_types(Arguments& arguments, TrtexecFlags& flags) {
  flags.input_types = take_formats(arguments, "--inputIOFormats");
  flags.output_types = take_formats(arguments, "--outputIOFormats");
  const bool is_16_bit = flags.precision == Precision::fp16 || flags.precision == Precision::bf16;
  for (const char* flag : {"--layerPrecisions", "--layerOutputTypes"}) {
    const auto layers = split_pairs(arguments.take_list(flag), flag);
    for (const auto& [name, type] : layers) {
      if (type != "fp32" && type != to_string(flags.precision)) {
        warn(fmt::format("{}: '{}' can be kept in fp32, but not be given {}", flag, name, type));
      }
      if (type == "fp32" && (is_16_bit || flags.quantized)) flags.fp32_layers.push_back(name);
    }
  }
}

void take_idle_flags(Arguments& arguments) {
  for (const char* always_so : {"--explicitBatch", "--useCudaGraph", "--useSpinWait", "--refit", "--versionCompatible",
                                "--vc", "--separateProfileRun", "--directIO"}) {
    arguments.take_switch(always_so);
  }
  const auto ignore = [&](std::initializer_list<const char*> names, const char* reason) {
    for (const char* name : names) {
      if (arguments.take_any(name)) warn(fmt::format("{} has no effect: {}", name, reason));
    }
  };
  ignore({"--timingCacheFile", "--noBuilderCache", "--noCompilationCache", "--errorOnTimingCacheMiss"},
         "tuning results are cached in a folder, which TIERCEL_CACHE_DIR can move or turn off");
  ignore({"--builderOptimizationLevel"}, "Tiercel has one level");
  ignore({"--memPoolSize", "--workspace", "--allocationStrategy", "--useManagedMemory", "--persistentCacheRatio"},
         "Tiercel plans its own memory");
  ignore({"--tacticSources", "--sparsity", "--maxAuxStreams", "--minTiming", "--avgTiming", "--heuristic", "--preview",
          "--maxTactics", "--tilingOptimizationLevel"},
         "Tiercel chooses its own kernels");
  ignore({"--precisionConstraints"}, "the layers that --layerPrecisions keeps in fp32 always stay so");
  ignore({"--profilingVerbosity", "--nvtxMode"}, "an engine always names its kernels");
  ignore({"--hardwareCompatibilityLevel", "--excludeLeanRuntime", "--runtimePlatform", "--pluginInstanceNorm", "--pi"},
         "an engine is compiled again where its plan does not fit");
  ignore({"--allowGPUFallback", "--useDLACore"}, "Tiercel does not use a DLA");
  ignore({"--maxBatch"}, "the batch is a dimension");
  ignore({"--avgRuns", "--threads", "--exposeDMA", "--sleepTime", "--idleTime"},
         "each stream has a thread, its runs follow at once, and the summary covers them all");
}

void take_timing(Arguments& arguments, TrtexecFlags& flags) {
  BenchOptions& schedule = flags.schedule;
  schedule.warmup_seconds = arguments.take_number("--warmUp", 0.0, 1e9).value_or(1e3 * schedule.warmup_seconds) / 1e3;
  schedule.seconds = arguments.take_number("--duration", 0.0, 1e6).value_or(schedule.seconds);
  schedule.runs = arguments.take_number("--iterations", 1, 100'000'000).value_or(schedule.runs);
  schedule.contexts = arguments.take_number("--infStreams", 1, 1024).value_or(schedule.contexts);
  schedule.contexts = arguments.take_number("--streams", 1, 1024).value_or(schedule.contexts);
  if (const std::string list = arguments.take_list("--percentile"); !list.empty()) {
    flags.percentiles.clear();
    for (const std::string_view text : split(list, ',')) {
      flags.percentiles.push_back(Arguments::to_number(text, "--percentile", 0.0, 100.0));
    }
  }
  flags.input_files = split_pairs(arguments.take_list("--loadInputs"), "--loadInputs");
  flags.schedule.with_transfers = !arguments.take_switch("--noDataTransfers");
  flags.dump_output = arguments.take_switch("--dumpOutput");
  flags.dump_profile = arguments.take_switch("--dumpProfile");
  flags.dump_layers = arguments.take_switch("--dumpLayerInfo");
  flags.export_layers = arguments.take_value("--exportLayerInfo");
  flags.export_times = arguments.take_value("--exportTimes");
  flags.export_output = arguments.take_value("--exportOutput");
  flags.export_profile = arguments.take_value("--exportProfile");

  flags.skip_inference = arguments.take_switch("--skipInference");
  flags.skip_inference |= arguments.take_switch("--buildOnly");
  const bool needs_a_run = flags.dump_output || !flags.export_times.empty() || !flags.export_output.empty();
  if (flags.skip_inference && needs_a_run) warn("with --skipInference there are no times or outputs to give");
}

}  // namespace

TrtexecFlags parse_trtexec_flags(const std::vector<std::string>& arguments) {
  Arguments given(arguments);
  start_logging(given.take_switch("--verbose") ? Verbosity::verbose : Verbosity::normal);
  TrtexecFlags flags;
  flags.onnx = given.take_value("--onnx");
  flags.load_engine = given.take_value("--loadEngine");
  flags.save_engine = given.take_value("--saveEngine");
  if (flags.onnx.empty() == flags.load_engine.empty()) {
    throw UsageError("give one of --onnx=FILE and --loadEngine=FILE; see tiercel trtexec --help");
  }
  // Device 0 is trtexec's default, and so still means the CPU where there is no GPU.
  if (const int index = given.take_number("--device", 0, 1024).value_or(0); index > 0) {
    flags.device = fmt::format("cuda:{}", index);
  }
  std::vector<std::string> plugins;
  for (const char* name : {"--staticPlugins", "--plugins", "--dynamicPlugins"}) {
    const std::string list = given.take_list(name);
    if (list.empty()) continue;
    for (const std::string_view file : split(list, ',')) plugins.emplace_back(file);
  }
  load_plugins(plugins);
  take_profiles(given, flags);
  take_precision(given, flags);
  take_types(given, flags);
  take_idle_flags(given);
  take_timing(given, flags);
  given.refuse_the_rest();
  return flags;
}

}  // namespace tiercel::cli
