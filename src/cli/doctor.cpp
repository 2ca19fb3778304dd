#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/fail.h"
#include "tiercel/diagnostics.h"
#include "tiercel/log.h"

namespace tiercel::cli {
namespace {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

/// Each trial is a build of its own, and would warn of a missing library again.
void log_warnings_once(bool is_verbose) {
  set_log_handler([is_verbose](LogLevel level, std::string_view message) {
    static std::mutex mutex;
    static std::set<std::string> told;
    const std::lock_guard lock(mutex);
    if (level == LogLevel::warning && told.emplace(message).second) warn(message);
    if (level == LogLevel::info && is_verbose) report("note", message);
  });
}

void print_system(const Json& report) {
  Table table{{"tiercel", "ok", report["version"]}};
  for (const Json& component : report["components"]) {
    table.push_back({component["name"], component["found"] ? "ok" : "missing", component["detail"]});
  }
  print_table(table);
}

/// A row for each family, and a column for each precision.
void print_families(const Json& families) {
  Table table{{"kernel", "tactics"}};
  for (const Json& family : families) {
    if (std::ranges::count(table[0], family["precision"].get<std::string>()) == 0)
      table[0].push_back(family["precision"]);
  }
  for (const Json& family : families) {
    const std::string kind = family["kind"];
    const std::string name = family["family"];
    if (table.back()[0] != kind || table.back()[1] != name) {
      table.push_back({kind, name});
      table.back().resize(table[0].size(), "-");
    }
    const int tried = family["tried"];
    const char* verdict = family["failed"] > 0 ? "FAILED" : (tried > 0 ? "ok" : "not run");
    const auto column = std::ranges::find(table[0], family["precision"].get<std::string>()) - table[0].begin();
    table.back()[column] = fmt::format("{} {}/{}", verdict, tried, family["offered"].get<int>());
  }
  print_table(table);
}

void print_self_test(const Json& report) {
  fmt::print("\nSelf-test on {}: the tactics tried, out of those on offer\n\n", report["device"].get<std::string>());
  print_families(report["families"]);
  for (const Json& failure : report["failures"]) {
    fmt::print("\nFAILED: {} in {}: {}\n", failure["graph"].get<std::string>(), failure["precision"].get<std::string>(),
               failure["problem"].get<std::string>());
    for (const Json& kernel : failure["kernels"])
      fmt::print("  {}: {}\n", kernel["kind"].get<std::string>(), kernel["tactic"].get<std::string>());
  }
  fmt::print("\n{} of {} trials ran in {:.0f} s, and {} failed.{}\n", report["trials_done"].get<int>(),
             report["trials"].get<int>(), report["seconds"].get<double>(), report["failures"].size(),
             report["crashed"] ? " A kernel crashed, after which the GPU could run nothing more." : "");
}

}  // namespace

void doctor_command(const DoctorFlags& flags, const std::string& device, bool json) {
  Json report = Json::parse(describe_system());
  if (!json) print_system(report);
  if (flags.tests_itself) {
    std::fflush(stdout);
    log_warnings_once(flags.is_verbose);
    const ProgressBar bar;
    report["self_test"] = Json::parse(self_test({device, flags.seconds, show_progress}));
  }
  if (json) fmt::print("{}\n", report.dump(2));
  if (!flags.tests_itself) return;
  if (!json) print_self_test(report["self_test"]);
  if (report["self_test"]["passed"]) return;
  std::fflush(stdout);
  throw std::runtime_error("the self-test failed; please report it with the output above");
}

}  // namespace tiercel::cli
