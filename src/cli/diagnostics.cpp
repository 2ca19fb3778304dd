#include "cli/diagnostics.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "cli/inputs/inputs.h"
#include "cli/open.h"
#include "cli/subject.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "tiercel/diagnostics.h"

namespace tiercel::cli {
namespace {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

/// "1x3x64x64 f32".
std::string brief_type(const Json& kernel) {
  const auto replaced = [](std::string result, std::string_view old, std::string_view with) {
    for (std::size_t at = result.find(old); at != std::string::npos; at = result.find(old))
      result.replace(at, old.size(), with);
    return result;
  };
  const std::string shape = kernel["shape"];
  return replaced(shape.substr(1, shape.size() - 2), ", ", "x") + " " + replaced(kernel["dtype"], "float", "f");
}

/// "conv1 +2".
std::string brief_nodes(const std::vector<std::string>& nodes) {
  if (nodes.empty()) return "-";
  return nodes.size() == 1 ? nodes[0] : fmt::format("{} +{}", nodes[0], nodes.size() - 1);
}

void print_profile(const Json& report) {
  const double sum = report["kernel_microseconds"];
  const Json& kernels = report["kernels"];
  std::vector<std::size_t> order(kernels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return kernels[i]["microseconds"].get<double>(); });
  // Only one of the two ceilings limits a kernel, and showing just that leaves room for the nodes.
  Table table{{"#", "us", "share", "of peak", "kernel", "shape", "nodes"}};
  for (const std::size_t number : order) {
    const Json& kernel = kernels[number];
    const double time = kernel["microseconds"];
    const double arithmetic = kernel["arithmetic_share"];
    const double bandwidth = kernel["bandwidth_share"];
    const int calls = kernel["calls"];
    table.push_back(
        {std::to_string(number), fmt::format("{:.1f}", time), percent(sum > 0 ? time / sum : 0),
         fmt::format("{:.0f}% {}", 100 * std::max(arithmetic, bandwidth), arithmetic > bandwidth ? "alu" : "mem"),
         fmt::format("{}{} {}", calls == 1 ? "" : fmt::format("{} x ", calls), kernel["kind"].get<std::string>(),
                     kernel["tactic"].get<std::string>()),
         brief_type(kernel), brief_nodes(kernel["nodes"])});
  }
  print_fitted_table(table);
  const Json& ceilings = report["ceilings"];
  const auto billions = [&](const char* key) { return ceilings[key].get<double>() / 1e9; };
  fmt::print("\nkernels one by one: {:.1f} us, a whole run: {:.1f} us\n", sum, report["microseconds"].get<double>());
  fmt::print("{} ceilings: {:.0f} GB/s, {:.0f} GFLOP/s in fp32", ceilings["source"].get<std::string>(),
             billions("bytes_per_second"), billions("fp32_per_second"));
  if (report["device"] != "cpu") {
    fmt::print(",\n{:.0f} in tf32, {:.0f} in 16 bits", billions("tf32_per_second"), billions("fp16_per_second"));
  }
  fmt::print("\n");
}

std::string error_of(const Json& entry) {
  if (entry.contains("reference_shape") && entry["shape"] != entry["reference_shape"]) {
    return fmt::format("shape {}, not {}", format_shape(entry["shape"]), format_shape(entry["reference_shape"]));
  }
  if (entry["elements"] == 0) return "-";
  if (entry["not_finite"] > 0) return fmt::format("{} not finite", entry["not_finite"].get<std::int64_t>());
  return fmt::format("{:.1e}", entry["error"].get<double>());
}

std::vector<std::string> cells_of(const std::string& label, const Json& entry) {
  const char* verdict = entry["near_ties"] ? "ties" : "ok";
  return {label, entry["agrees"] ? verdict : "DIFFERS", error_of(entry),
          fmt::format("{:.3g}", entry["largest_reference"].get<double>())};
}

std::vector<std::string> cells_of_output(const Json& output) {
  std::vector<std::string> row = cells_of(output["name"], output);
  const Json& element = output["worst_element_at"];
  const Json& channel = output["worst_channel_at"];
  row.push_back(element.is_null() ? "-"
                                  : fmt::format("{:.1e} at {}", output["worst_element"].get<double>(), element.dump()));
  row.push_back(channel.is_null() ? "-"
                                  : fmt::format("{:.1e} at {} of axis {}", output["worst_channel"].get<double>(),
                                                channel["index"].dump(), channel["axis"].dump()));
  return row;
}

bool any_output(const Json& report, const char* key) {
  const Json& outputs = report["outputs"];
  return std::any_of(outputs.begin(), outputs.end(), [&](const Json& output) { return output[key].get<bool>(); });
}

std::string cause_in(const Json& kernel, const Json& report) {
  constexpr double kLargestFloat16 = 65504;
  const double largest = kernel["largest_reference"];
  const std::int64_t not_finite = kernel["not_finite"];
  if (not_finite == 0) {
    const double worst = kernel["worst_element"];
    return fmt::format("its results are off by {}{}", error_of(kernel),
                       worst > 0 ? fmt::format(", and the worst by {:.1e}", worst) : "");
  }
  const std::string cause = fmt::format("{} of its results are infinite or NaN", not_finite);
  if (report["precision"] != "fp16" || largest <= kLargestFloat16) return cause;
  return fmt::format("{}; they reach {:.3g} in fp32, and float16 ends at 65504", cause, largest);
}

void print_verification(const Json& report) {
  Table kernels{{"#", "", "error", "largest", "kind", "type", "shape", "tactic", "nodes"}};
  for (const Json& kernel : report["kernels"]) {
    std::vector<std::string> row = cells_of(std::to_string(kernels.size() - 1), kernel);
    for (const char* key : {"kind", "dtype", "shape", "tactic"}) row.push_back(kernel[key]);
    row.push_back(list_nodes(kernel["nodes"]));
    kernels.push_back(std::move(row));
  }
  print_fitted_table(kernels);
  Table outputs{{"output", "", "error", "largest", "worst element", "worst channel"}};
  for (const Json& output : report["outputs"]) outputs.push_back(cells_of_output(output));
  fmt::print("\n");
  print_table(outputs);

  fmt::print("\nThe outputs {} the {}, at a tolerance of {}.\n", report["agrees"] ? "agree with" : "differ from",
             any_output(report, "is_expected") ? "expected ones" : "fp32 reference", report["tolerance"].get<double>());
  if (any_output(report, "near_ties")) fmt::print("Those marked 'ties' differ only where values nearly tie.\n");
  if (report["first_divergence"].is_null()) return;
  const std::size_t first = report["first_divergence"];
  const Json& kernel = report["kernels"][first];
  fmt::print("The first kernel to diverge is #{}, {}: {}.\nIts nodes: {}\n", first, kernel["kind"].get<std::string>(),
             cause_in(kernel, report), printable(list_nodes(kernel["nodes"], kernel["nodes"].size())));
}

}  // namespace

void profile_command(const EngineFlags& flags, const InputFlags& inputs, const DiagnosticFlags& diagnostic, bool json) {
  if (!diagnostic.trace.empty()) {
    refuse_to_overwrite(flags.file, diagnostic.trace);
    refuse_to_overwrite(inputs.archive, diagnostic.trace);
    for (const std::string& flag : inputs.files) refuse_to_overwrite(flag.substr(flag.find('=') + 1), diagnostic.trace);
    check_writable(diagnostic.trace);
  }
  const Subject subject = open_subject(flags, inputs, ImageUse::timing);
  const std::string report = profile(subject.engine, subject.inputs, {diagnostic.runs, diagnostic.trace});
  if (json) return fmt::print("{}\n", report);
  fmt::print("{}\n\n", subject.title(flags.file));
  print_profile(Json::parse(report));
}

void verify_command(const EngineFlags& flags, const InputFlags& inputs, const DiagnosticFlags& diagnostic, bool json) {
  const Subject subject = open_subject(flags, inputs, ImageUse::answers);
  VerifyOptions options{diagnostic.tolerance, show_progress};
  if (!diagnostic.expected.empty()) {
    if (subject.has_made_up_inputs) {
      throw UsageError("--expected needs every input that those outputs came from; give them with --input or --inputs");
    }
    options.expected = read_arrays(diagnostic.expected, subject.engine.outputs());
  }
  if (subject.has_made_up_inputs) warn("some inputs are made up; give real ones with --input or --inputs");
  const std::string text = [&] {
    const ProgressBar bar;
    return verify(subject.engine, subject.inputs, options);
  }();
  const Json report = Json::parse(text);
  if (json) {
    fmt::print("{}\n", text);
  } else {
    fmt::print("{}\n\n", subject.title(flags.file));
    print_verification(report);
  }
  if (report["agrees"]) return;
  std::fflush(stdout);
  const bool rounds = report["device"] != "cpu" && (report["precision"] == "fp16" || report["precision"] == "bf16");
  throw std::runtime_error(fmt::format("the outputs differ from the reference's{}",
                                       rounds ? "; build with --calibrate INPUTS.npz, or with --fp32-node NAME" : ""));
}

}  // namespace tiercel::cli
