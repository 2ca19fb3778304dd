// A tactic that is fastest after itself may not be between its neighbours: it may leave them no room to start early,
// find its input out of the cache, or crowd out a parallel branch. So the near misses get a second chance in the whole
// graph, one change at a time and the weightiest first. Equal layers change together.
#include "cuda/tune/graph_tuner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <sstream>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/tune/graph_bench.h"
#include "cuda/tune/pause.h"

namespace tiercel::cuda {
namespace {

struct Change {
  std::vector<Decision*> equals;
  std::optional<int> rival;  ///< Without one, the pairs are parted if they are joined, and joined if not.

  [[nodiscard]] double weight() const { return equals[0]->microseconds * static_cast<double>(equals.size()); }
};

std::vector<Change> list_changes(std::span<Decision> decisions) {
  std::map<std::string, std::vector<Decision*>> classes;
  for (Decision& decision : decisions) {
    if (!decision.key.empty()) classes[decision.key].push_back(&decision);
  }
  std::vector<Change> changes;
  for (const auto& [key, equals] : classes) {
    const Decision& first = *equals[0];
    if (first.problem.next && first.chosen != 0 &&
        std::abs(gain_of_pair(decisions, first)) < kRivalsMargin * first.microseconds) {
      changes.push_back({equals});
    }
    for (const int rival : first.rivals) changes.push_back({equals, rival});
  }
  std::ranges::stable_sort(changes, std::greater{}, &Change::weight);
  return changes;
}

std::string outcome_of(std::span<const Decision> decisions) {
  std::string text;
  for (const Decision& decision : decisions) text += fmt::format("{} {} ", decision.chosen, decision.preference);
  return text;
}

void restore(std::span<Decision> decisions, const std::string& outcome) {
  std::istringstream numbers(outcome);
  numbers.imbue(std::locale::classic());
  for (Decision& decision : decisions) numbers >> decision.chosen >> decision.preference;
}

/// False where the change would make no difference to the plan.
bool apply(const Change& change, std::span<Decision> decisions) {
  const std::vector<Decision*> steps = select_decisions(decisions, false);
  const bool is_used = std::ranges::find_first_of(steps, change.equals) != steps.end();
  int most_preferred = 0;
  for (const Decision& decision : decisions) most_preferred = std::max(most_preferred, decision.preference);
  for (Decision* decision : change.equals) {
    if (change.rival) decision->chosen = *change.rival;
    if (!change.rival) decision->preference = is_used ? -1 : most_preferred + 1;
  }
  return is_used || !change.rival;
}

/// They take turns, since a GPU's clock drifts. One that is no faster passes about once in thirty times.
bool is_faster(GraphBench& bench, const GraphBench::Entrant& challenger, const GraphBench::Entrant& holder, int runs) {
  constexpr int kRounds = 8;
  int losses = 0;
  for (int round = 0; round < kRounds && losses <= 1; ++round) {
    const bool leads = round % 2 == 0;
    const double first = bench.time(leads ? challenger : holder, runs);
    const double second = bench.time(leads ? holder : challenger, runs);
    if (leads ? first >= second : second >= first) ++losses;
  }
  return losses <= 1;
}

void try_changes(GraphBench& bench, std::span<Decision> decisions, std::span<const Change> changes,
                 const plan::CompileOptions& options) {
  constexpr double kMicrosecondsARound = 700;
  constexpr std::chrono::seconds kLongest{3};
  std::unique_ptr<GraphBench::Entrant> holder = bench.enter(select_decisions(decisions, false));
  if (!holder) return;
  const double before = bench.time(*holder, 2);
  const int runs = std::clamp(static_cast<int>(kMicrosecondsARound / std::max(before, 1.0)), 1, 8);
  const auto deadline = std::chrono::steady_clock::now() + kLongest;
  std::size_t tried = 0;
  for (; tried < changes.size() && std::chrono::steady_clock::now() < deadline; ++tried) {
    if (options.progress) options.progress("timing the graph", tried, changes.size());
    const std::string held = outcome_of(decisions);
    std::unique_ptr<GraphBench::Entrant> challenger;
    if (apply(changes[tried], decisions)) challenger = bench.enter(select_decisions(decisions, false));
    if (!challenger || !is_faster(bench, *challenger, *holder, runs)) {
      restore(decisions, held);
      continue;
    }
    holder = std::move(challenger);
    Decision& changed = *changes[tried].equals[0];
    log_info(fmt::format("in the graph, {} {} is faster {}", changed.problem.kind(),
                         to_string(changed.problem.kernel.epilogue.space),
                         changed.preference < 0 ? "as two kernels" : "by " + changed.tactic().name));
  }
  if (options.progress) options.progress("timing the graph", changes.size(), changes.size());
  log_info(fmt::format("the graph took {:.1f} us, and {:.1f} us after trying {} of {} changes", before,
                       bench.time(*holder, 2), tried, changes.size()));
}

}  // namespace

void tune_graph(const plan::Schedule& schedule, std::span<Decision> decisions, const std::shared_ptr<Device>& device,
                Compiler& compiler, Loader& loader, const plan::CompileOptions& options) {
  constexpr std::size_t kFewestKernels = 4;
  const std::vector<Change> changes = list_changes(decisions);
  const bool is_static = std::ranges::all_of(schedule.buffers, &Expr::is_constant, &plan::KernelBuffer::elements);
  if (changes.empty() || schedule.kernels.size() < kFewestKernels || !is_static) return;
  const std::string untuned = outcome_of(decisions);
  std::string facts = untuned;
  for (const Decision& decision : decisions)
    facts += fmt::format("{} {}\n", decision.key, fmt::join(decision.buffers, " "));
  const DiskCache cache(options.cache_directory, "tactics");
  if (const std::optional<std::string> outcome = cache.find(digest(facts))) return restore(decisions, *outcome);

  for (const Decision& decision : decisions) {
    compiler.request(decision.candidates.tactics[decision.chosen]);
    for (const int rival : decision.rivals) compiler.request(decision.candidates.tactics[rival]);
  }
  compiler.request(Pause::source());
  compiler.finish();
  try {
    GraphBench bench(schedule, options.typical_sizes, device, compiler, loader);
    try_changes(bench, decisions, changes, options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    log_warning(fmt::format("each kernel is tuned, but not the whole graph: {}", error.what()));
    return restore(decisions, untuned);
  }
  cache.keep(digest(facts), outcome_of(decisions));
}

}  // namespace tiercel::cuda
