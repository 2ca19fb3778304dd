// Gives the quantiser its engines on the CPU.

#include "engine/build/calibration/quantize.h"

#include <array>
#include <limits>

#include "core/errors.h"
#include "core/log.h"
#include "core/system/model_file.h"
#include "engine/build/calibration/calibrate.h"
#include "engine/build/calibration/plain_backend.h"
#include "engine/build/calibration/twin.h"
#include "engine/build/network.h"
#include "quantize/quantizer.h"

namespace tiercel::detail {
namespace {

using ModelPath = std::optional<std::filesystem::path>;

/// The options are completed.
std::vector<std::byte> quantized_form(Portable floats, const ModelPath& path, const Samples& samples,
                                      const QuantizeOptions& options) {
  quantizer::Task task{.source = source_keeping_files(floats, path), .options = options, .sample_count = samples.count};
  for (const Pin& pin : std::exchange(floats.pins, {})) task.float_nodes.insert(pin.node);
  floats.precision = Precision::fp32;
  const std::vector<TensorInfo> inputs =
      Model(floats, path, {.platform = cpu_platform(), .make_backend = make_plain_backend}, nullptr).interface().inputs;
  task.read = [&](std::size_t number) {
    std::vector<Inputs> parts;
    add_samples(parts, copies_of(samples.read(number)), inputs);
    return parts;
  };
  task.compile = [&](Bytes edited) {
    Portable trial = floats;
    trial.model = blob_of(std::move(edited));
    const Engine engine = EngineAccess::engine(std::make_shared<Model>(
        std::move(trial), path, Target{.platform = cpu_platform(), .threads = options.threads}, nullptr));
    return [context = std::make_shared<Context>(engine.create_context())](const Inputs& given) {
      return context->infer(copies_of(given));
    };
  };
  return quantizer::quantize_model(task);
}

/// Of all models, only an earlier result of the quantiser may be replaced.
void check_quantized_output(const std::filesystem::path& output, const Portable& source) {
  refuse_to_replace_source(source, output);
  if (is_model_file(output) && metadata_of(read_file(output).data).contains(quantizer::kReportKey)) return;
  refuse_to_replace_model(output);
}

void write_quantized(const std::filesystem::path& output, std::span<const std::byte> model) {
  if (model.size() > std::size_t{std::numeric_limits<std::int32_t>::max()}) {
    log_warning(
        fmt::format("'{}' is over 2 GiB, so Tiercel reads it but protobuf's own readers do not", output.string()));
  }
  std::error_code reported_by_the_write;
  if (is_model_file(output)) std::filesystem::remove(output, reported_by_the_write);
  write_file_atomically(output, std::array{model});
}

}  // namespace

void quantize_for_build(Portable& portable, const ModelPath& path, const BuildOptions& options,
                        const ProgressCallback& progress) {
  if (has_quantized_nodes(portable.model().data)) {
    if (!options.calibration.empty()) {
      log_warning(fmt::format("'{}' is quantised already, so the inputs to calibrate on are not used", portable.name));
    }
    return;
  }
  if (options.calibration.empty()) {
    fail(
        ErrorCode::invalid_argument,
        "'{}' has no QuantizeLinear nodes, so {} needs typical inputs to find its ranges; pass them as `calibrate`, or "
        "with --calibrate FILE.npz",
        portable.name, to_string(options.precision));
  }
  const Samples samples{options.calibration.size(), [&](std::size_t number) { return options.calibration[number]; }};
  const QuantizeOptions chosen = quantizer::completed({.precision = options.precision,
                                                       .tolerance = options.tolerance,
                                                       .threads = options.threads,
                                                       .progress = progress});
  portable.model = blob_of(take_bytes(quantized_form(portable, path, samples, chosen)));
  portable.external_files.clear();
}

}  // namespace tiercel::detail

std::vector<std::byte> tiercel::quantize(const Network& model, const Samples& samples, const QuantizeOptions& options) {
  using namespace detail;
  return guarded([&] {
    const QuantizeOptions chosen = quantizer::completed(options);
    check_threads(options.threads);
    if (samples.count == 0 || !samples.read) fail(ErrorCode::invalid_argument, "there are no samples to quantise on");
    const auto [bytes, path] = NetworkAccess::file_of(model);
    const BuildOptions building{.precision = options.precision,
                                .shapes = options.shapes,
                                .preprocess = options.preprocess,
                                .fp32_nodes = options.fp32_nodes};
    Portable portable = portable_from(bytes, path ? path->string() : "<network>", building);
    portable.source = path.value_or("");
    if (!options.output.empty()) check_quantized_output(options.output, portable);
    if (has_quantized_nodes(bytes.data)) {
      fail(ErrorCode::invalid_argument, "'{}' is quantised already; give the float model", portable.name);
    }
    choose_pins(portable, path, {}, building, nullptr);
    std::vector<std::byte> quantized = quantized_form(std::move(portable), path, samples, chosen);
    if (!options.output.empty()) write_quantized(options.output, quantized);
    return quantized;
  });
}
