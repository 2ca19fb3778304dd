#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/diagnostics.h"
#include "cli/open.h"
#include "cli/terminal.h"

namespace tiercel::cli {
namespace {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

void add_tensors(Table& table, const std::vector<TensorInfo>& tensors) {
  for (const TensorInfo& tensor : tensors) {
    table.push_back({tensor.is_input ? "input" : "output", tensor.name, std::string(to_string(tensor.dtype)),
                     tensor.has_rank ? format_shape(tensor.shape) : "any rank"});
    if (const auto& range = tensor.profile; range && range->min != range->max) {
      table.back().push_back(fmt::format("from {} to {}, tuned for {}", format_shape(range->min),
                                         format_shape(range->max), format_shape(range->opt)));
    }
  }
}

void print_kernels(const Json& kernels) {
  Table table{{"#", "kind", "type", "tactic", "shape", "tuned", "nodes"}};
  for (const Json& kernel : kernels) {
    const Json& time = kernel["tuned_microseconds"];
    table.push_back({std::to_string(table.size() - 1), kernel["kind"], kernel["dtype"], kernel["tactic"],
                     kernel["shape"], time.is_null() ? "-" : fmt::format("{:.1f} us", time.get<double>()),
                     list_nodes(kernel["nodes"])});
  }
  print_table(table);
}

void print_plugins(const Json& plugins) {
  if (plugins.empty()) return;
  Table table{{"plugin", "form", "types", "layouts", "tactic", "out of", "tuned"}};
  for (const Json& plugin : plugins) {
    const Json& time = plugin["tuned_microseconds"];
    table.push_back({plugin["id"], plugin["aot"] ? "AOT" : "JIT", plugin["types"], plugin["layouts"],
                     plugin["tactic"].dump(), plugin["combinations"].dump(),
                     time.is_null() ? "-" : fmt::format("{:.1f} us", time.get<double>())});
  }
  fmt::print("\n");
  print_table(table);
}

}  // namespace

bool print_pins(const Engine& engine) {
  const Json report = Json::parse(engine.describe());
  if (report["kept_in_fp32"].empty()) return false;
  Table table{{"kept in fp32", "of node", "because"}};
  for (const Json& pin : report["kept_in_fp32"]) {
    const char* part = pin["operands"] ? "operands" : "results";
    table.push_back({pin["operands"] == pin["results"] ? "all" : part, pin["node"], pin["reason"]});
  }
  fmt::print("\n");
  print_table(table);
  if (report["device"] == "cpu") return true;
  const Json& kernels = report["kernels"];
  const auto is_wide = [](const Json& kernel) { return kernel["dtype"] == "float32"; };
  fmt::print("{} of {} kernels pass on tensors in fp32\n", std::count_if(kernels.begin(), kernels.end(), is_wide),
             kernels.size());
  return true;
}

void inspect_command(const EngineFlags& flags, bool json) {
  const Engine engine = open_engine(flags);
  if (json) return fmt::print("{}\n", engine.describe());

  const Json report = Json::parse(engine.describe());
  fmt::print("{} on {} in {}\n\n", printable(report["model"].get<std::string>()), report["device"].get<std::string>(),
             to_string(engine.precision()));
  Table tensors;
  add_tensors(tensors, engine.inputs());
  add_tensors(tensors, engine.outputs());
  for (const TensorInfo& state : engine.state()) {
    add_tensors(tensors, {state});
    tensors.back().front() = "state";
  }
  print_table(tensors);
  print_pins(engine);
  print_plugins(report["plugins"]);
  if (report["compiled_at_first_use"]) {
    return fmt::print("\nIts structure depends on its inputs, so it is compiled at first use.\n");
  }
  fmt::print("\nkernels: {}, segments: {}, weights: {}, memory for each context: {}\n\n", report["kernels"].size(),
             report["segments"].get<int>(), format_bytes(report["weight_bytes"]),
             format_bytes(report["context_bytes"]));
  print_kernels(report["kernels"]);
}

}  // namespace tiercel::cli
