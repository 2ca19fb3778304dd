#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/subject.h"
#include "cli/terminal.h"
#include "core/fail.h"

namespace tiercel::cli {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> to_row(const char* title, const Json& times) {
  const auto time = [&](const char* key) { return fmt::format("{:.3f} ms", times[key].get<double>()); };
  return {title,
          time("median_ms"),
          time("p99_ms"),
          time("max_ms"),
          fmt::format("{:.1f}/s", times["runs_per_second"].get<double>()),
          times["runs"].dump()};
}

}  // namespace

void bench_command(const EngineFlags& flags, const InputFlags& inputs, BenchOptions options, bool json) {
  const Subject subject = open_subject(flags, inputs, ImageUse::timing);
  options.progress = show_progress;
  const std::string text = bench(subject.engine, subject.inputs, options);
  clear_progress();
  if (json) return fmt::print("{}\n", text);
  const Json report = Json::parse(text);
  fmt::print("{}\n", subject.title(flags.file));
  print_table({{"", "median", "p99", "max", "throughput", "runs"},
               to_row("without transfers", report["without_transfers"]),
               to_row("with transfers", report["with_transfers"])});
}

}  // namespace tiercel::cli
