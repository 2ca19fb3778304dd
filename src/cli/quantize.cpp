#include "cli/quantize.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/inputs/image_inputs.h"
#include "cli/inputs/inputs.h"
#include "cli/open.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "core/system/model_file.h"
#include "tiercel/quantize.h"
#include "tiercel/vision.h"

namespace tiercel::cli {
namespace {

std::vector<std::string> sample_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (!std::filesystem::is_directory(path)) {
      files.push_back(path);
      continue;
    }
    std::vector<std::string> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file() && (entry.path().extension() == ".npz" || vision::is_picture_file(entry.path()))) {
        found.push_back(entry.path());
      }
    }
    if (found.empty()) fail(ErrorCode::invalid_argument, "the folder '{}' holds no image and no .npz file", path);
    std::ranges::sort(found);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

std::optional<RangeMethod> parse_ranges(const std::string& name) {
  const std::map<std::string, RangeMethod> methods{{"mse", RangeMethod::mse},
                                                   {"minmax", RangeMethod::minmax},
                                                   {"percentile", RangeMethod::percentile},
                                                   {"entropy", RangeMethod::entropy}};
  if (name.empty()) return std::nullopt;
  if (methods.contains(name)) return methods.at(name);
  throw UsageError(fmt::format("--ranges takes mse, minmax, percentile or entropy, not '{}'", name));
}

}  // namespace

void quantize_command(const EngineFlags& model, const QuantizeFlags& flags, const std::string& output) {
  EngineFlags chosen = model;
  chosen.precision = model.precision.value_or("int8");
  const std::optional<RangeMethod> ranges = parse_ranges(flags.ranges);
  const std::vector<std::string> files = sample_files(flags.samples);
  for (const std::string& file : files) refuse_to_overwrite(file, output);
  const Network network{std::filesystem::path(model.file)};
  const std::vector<std::string> inputs = network.inputs();
  const auto picture =
      std::ranges::find_if(files, [](const std::string& file) { return vision::is_picture_file(file); });
  if (picture != files.end()) {
    if (inputs.size() != 1) {
      fail(ErrorCode::invalid_argument, "'{}' has {} inputs, so an image is no whole sample; give .npz files",
           model.file, inputs.size());
    }
    chosen = with_image_inputs(chosen, {inputs[0] + "=" + *picture}, ImageUse::answers);
  }
  const BuildOptions given = build_options(chosen);
  // It says what form the samples must be read into.
  const Engine floats = build(network, {.device = "cpu", .shapes = given.shapes, .preprocess = given.preprocess});
  const auto read = [&](std::size_t number) {
    const std::string& file = files[number];
    return vision::is_picture_file(file) ? read_inputs(floats, {.files = {inputs[0] + "=" + file}})
                                         : read_inputs(floats, {.archive = file});
  };
  const std::vector<std::byte> quantized = [&] {
    const ProgressBar bar;
    return quantize(network, {files.size(), read},
                    {.precision = given.precision,
                     .ranges = ranges,
                     .percentile = flags.percentile,
                     .smoothing = flags.smoothing,
                     .tolerance = given.tolerance,
                     .fp32_nodes = given.fp32_nodes,
                     .shapes = given.shapes,
                     .preprocess = given.preprocess,
                     .output = output,
                     .threads = given.threads,
                     .progress = show_progress});
  }();
  fmt::print("{}: {}\n", output, format_bytes(quantized.size()));
  print_quantization(metadata_of(quantized));
}

void print_quantization(const std::map<std::string, std::string>& metadata) {
  const auto entry = metadata.find("tiercel.quantize");
  if (entry == metadata.end()) return;
  const auto report = nlohmann::json::parse(entry->second);
  const nlohmann::json& error = report.at("error");
  fmt::print("{} of {} layers are in {}, from {} sample{}. The outputs' relative error is {}.\n",
             report.at("quantized").get<int>(), report.at("layers").get<int>(),
             printable(report.at("precision").get<std::string>()), report.at("samples").get<int>(),
             report.at("samples") == 1 ? "" : "s",
             error.is_null() ? "infinite" : fmt::format("{:.2g}", error.get<double>()));
  std::vector<std::vector<std::string>> rows{{"Kept in floats", "Because"}};
  for (const auto& kept : report.at("kept_in_floats")) rows.push_back({kept.at("node"), kept.at("reason")});
  if (rows.size() > 1) print_table(rows);
}

}  // namespace tiercel::cli
