#include "cuda/tune/tuner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <sstream>

#include "core/fail.h"
#include "core/log.h"
#include "cuda/plan/archive.h"
#include "cuda/tune/earlier_tactics.h"
#include "cuda/tune/graph_tuner.h"
#include "cuda/tune/pause.h"
#include "cuda/tune/test_bench.h"

namespace tiercel::cuda {
namespace {

/// A library call cannot overlap its neighbours, and makes an engine slower to load and tied to one version.
constexpr double kLibraryHandicap = 1.05;
constexpr std::size_t kMostRivals = 3;
/// Weights beyond this do not stay in the L2 cache from one run to the next.
constexpr std::size_t kMostWarmBytes = std::size_t{20} << 20U;

/// Drops the tactics that `drop` names, but never the plain one.
void drop_tactics(Candidates& candidates, const std::function<bool(const Tactic&)>& drop) {
  const std::string untuned = candidates.tactics[candidates.untuned].name;
  std::vector<Tactic>& tactics = candidates.tactics;
  tactics.erase(std::remove_if(tactics.begin() + 1, tactics.end(), drop), tactics.end());
  const auto found = std::ranges::find(tactics, untuned, &Tactic::name);
  candidates.untuned = found != tactics.end() ? static_cast<int>(found - tactics.begin()) : 0;
}

bool is_skipped(const Tactic& tactic) {
  const char* setting = std::getenv("TIERCEL_SKIP_TACTICS");
  std::istringstream prefixes(setting != nullptr ? setting : "");
  for (std::string prefix; std::getline(prefixes, prefix, ',');) {
    if (!prefix.empty() && tactic.name.starts_with(prefix)) return true;
  }
  return false;
}

class Tuner {
 public:
  Tuner(const std::shared_ptr<Device>& device, Compiler& compiler, const plan::CompileOptions& options)
      : device_(device),
        compiler_(&compiler),
        options_(&options),
        loader_(device),
        cache_(options.cache_directory, "tactics") {}

  /// Leaves out the calls to libraries that are not installed.
  void drop_missing_libraries(Decision& decision) {
    drop_tactics(decision.candidates, [&](const Tactic& tactic) {
      const std::string library = tactic.name.substr(0, tactic.name.find(' '));
      if (!tactic.calls_library() || missing_.contains(library)) return tactic.calls_library();
      try {
        loader_.describe_libraries(std::array{&tactic});
        return false;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::unavailable) throw;
        log_warning(fmt::format("the tuner goes on without a library: {}", error.what()));
        missing_.insert(library);
        return true;
      }
    });
  }

  void tune(const plan::Schedule& schedule, std::span<Decision> decisions) {
    tune_each(decisions);
    tune_graph(schedule, decisions, device_, *compiler_, loader_, *options_);
  }

  /// Cuts a library's workspace to what it needs. A call that the library declines gives way to Tiercel's own kernel.
  void settle(Decision& decision) {
    if (!decision.tactic().calls_library()) return;
    const std::optional<LoadedTactic> loaded = load(decision.tactic());
    if (!loaded) {
      decision.chosen = decision.candidates.untuned;
      return;
    }
    const int workspace = std::get<LibraryCall>(decision.tactic().launches[0]).workspace;
    decision.tactic().slots[workspace].elements = static_cast<std::int64_t>(loaded->calls[0]->workspace_bytes());
  }

 private:
  void tune_each(std::span<Decision> decisions) {
    std::size_t weight_bytes = 0;
    for (const Decision& decision : decisions) {
      for (const Array& constant : decision.constants) weight_bytes += decision.problem.next ? 0 : constant.bytes();
    }
    const bool weights_are_cold = weight_bytes > kMostWarmBytes;

    // A kernel with one tactic needs its time only to be weighed against a pair.
    std::set<std::size_t> paired;
    for (const Decision& decision : decisions) {
      if (decision.problem.next) paired.insert({decision.kernel, decision.kernel + 1});
    }
    std::map<std::string, std::vector<Decision*>> open;
    for (Decision& decision : decisions) {
      if ((decision.candidates.tactics.size() == 1 && !paired.contains(decision.kernel)) || decision.microseconds > 0 ||
          decision.problem.typical(product(decision.problem.kernel.epilogue.space)) == 0) {
        continue;
      }
      decision.key = key_of(decision, weights_are_cold);
      if (!recall(decision)) open[decision.key].push_back(&decision);
    }
    if (!open.empty()) compile_and_measure(open, weights_are_cold);
  }

  /// Each problem is timed while the kernels of the later ones are compiled.
  void compile_and_measure(const std::map<std::string, std::vector<Decision*>>& open, bool weights_are_cold) {
    compiler_->request(Pause::source());
    std::vector<std::size_t> kernels_needed;
    for (const auto& [key, equals] : open) {
      for (const Tactic& tactic : equals[0]->candidates.tactics) compiler_->request(tactic);
      for (const Slot& slot : equals[0]->problem.slots) compiler_->request(TestBench::source_for(slot.dtype));
      kernels_needed.push_back(compiler_->queued());
    }
    // An integrated GPU shares its memory and its power with the cores, so their work would distort its times.
    if (device_->description().is_integrated) compiler_->finish();
    const std::size_t queued = compiler_->queued();
    WorkAhead compiling = compiler_->start();

    TestBench bench(device_, *compiler_, loader_, weights_are_cold);
    std::size_t done = 0;
    const auto report = [&](std::size_t /*compiled*/ = 0) {
      if (options_->progress) options_->progress("timing tactics", done, open.size());
    };
    for (const auto& [key, equals] : open) {
      report();
      compiling.wait_for(std::min(kernels_needed[done], queued), report);
      Decision& first = *equals[0];
      if (measure(bench, first))
        cache_.keep(key, fmt::format("{} {} {}", first.chosen, first.microseconds, fmt::join(first.rivals, " ")));
      for (Decision* decision : std::span(equals).subspan(1)) {
        decision->chosen = first.chosen;
        decision->microseconds = first.microseconds;
        decision->rivals = first.rivals;
      }
      ++done;
    }
    report();
  }

  std::optional<LoadedTactic> load(const Tactic& tactic) {
    return loader_.load(
        tactic, [&](const KernelLaunch& kernel) -> const std::string& { return compiler_->code(kernel.source); });
  }

  std::string key_of(const Decision& decision, bool weights_are_cold) {
    std::vector<std::byte> bytes;
    std::vector<const Tactic*> tactics;
    std::string kernels;
    for (const Tactic& tactic : decision.candidates.tactics) {
      append_bytes(bytes, *tactics.emplace_back(&tactic));
      for (const Launch& launch : tactic.launches) {
        if (const auto* kernel = std::get_if<KernelLaunch>(&launch)) kernels += compiler_->key_of(kernel->source);
      }
    }
    return digest(fmt::format("{} {} {} {} {} {}", digest(bytes), kernels, device_->description().identity(),
                              loader_.describe_libraries(tactics), to_string(to_shape(options_->typical_sizes)),
                              weights_are_cold));
  }

  bool recall(Decision& decision) const {
    std::istringstream entry(cache_.find(decision.key).value_or(""));
    entry.imbue(std::locale::classic());
    std::size_t chosen = 0;
    if (!(entry >> chosen >> decision.microseconds) || chosen >= decision.candidates.tactics.size()) return false;
    decision.chosen = static_cast<int>(chosen);
    for (int rival = 0; entry >> rival;) decision.rivals.push_back(rival);
    return true;
  }

  /// False where a failure that may pass, such as a lack of memory, kept a tactic out.
  bool measure(TestBench& bench, Decision& decision) {
    struct Timed {
      double score;
      double microseconds;
      int number;
      LoadedTactic loaded;
    };
    const plan::Kernel& kernel = decision.problem.kernel;
    std::string report = fmt::format("{} {}", decision.problem.kind(), to_string(kernel.epilogue.space));
    for (const plan::ScalarProgram& operand : kernel.operands) report += " " + to_string(operand.space);
    bench.set_problem(decision.problem, decision.constants);
    std::vector<Timed> timed;
    bool is_complete = true;
    for (int number = 0; number < std::ssize(decision.candidates.tactics); ++number) {
      const Tactic& tactic = decision.candidates.tactics[number];
      try {
        const std::optional<LoadedTactic> loaded = load(tactic);
        if (!loaded) continue;
        const double microseconds = bench.time(*loaded);
        timed.push_back(
            {microseconds * (tactic.calls_library() ? kLibraryHandicap : 1), microseconds, number, *loaded});
        report += fmt::format("\n  {:8.1f} us  {}", microseconds, tactic.name);
      } catch (const Error& error) {
        // A library may decline as late as the launch, and a small GPU may have no room for a cluster.
        const std::string message = fmt::format("the tactic '{}' failed on {}: {}", tactic.name,
                                                report.substr(0, report.find('\n')), error.what());
        if (number == 0 || !bench.is_sound()) fail(error.code(), "{}", message);
        const bool is_declined = error.code() == ErrorCode::unsupported;
        (is_declined ? log_info : log_warning)(message);
        is_complete = is_complete && is_declined;
      }
    }
    log_info(report);

    const LoadedTactic plain = timed[0].loaded;
    std::ranges::stable_sort(timed, {}, &Timed::score);
    const auto is_right = [&](const Timed& entry) {
      const Distance distance = entry.number == 0 ? Distance{} : bench.distance(entry.loaded, plain);
      if (distance.is_within(tolerance_for(decision.problem))) return true;
      log_warning(fmt::format(
          "the tactic '{}' is not used for {}: its result differs from the fallback kernel's by {:.2g}, "
          "and by {:.2g} in one element",
          entry.loaded.tactic->name, report.substr(0, report.find('\n')), distance.overall, distance.worst));
      return false;
    };
    const auto best = std::ranges::find_if(timed, is_right);
    decision.chosen = best->number;
    decision.microseconds = best->microseconds;
    for (const Timed& other : std::span(best + 1, timed.end())) {
      if (decision.rivals.size() == kMostRivals || other.score > best->score * (1 + kRivalsMargin)) break;
      const bool only_parts_pair = other.number == 0 && decision.problem.next;
      if (!only_parts_pair && !other.loaded.tactic->calls_library() && is_right(other))
        decision.rivals.push_back(other.number);
    }
    return is_complete;
  }

  std::shared_ptr<Device> device_;
  Compiler* compiler_;
  const plan::CompileOptions* options_;
  Loader loader_;
  DiskCache cache_;
  std::set<std::string> missing_;
};

}  // namespace

std::vector<Decision*> choose_tactics(const plan::Schedule& schedule, std::span<Decision> decisions,
                                      std::span<const Decision> general, const std::shared_ptr<Device>& device,
                                      Compiler& compiler, const plan::CompileOptions& options) {
  const bool follows = options.earlier_steps != nullptr;
  std::optional<Tuner> tuner;
  if (device) tuner.emplace(device, compiler, options);
  // Libraries would use the real GPU's instructions.
  const bool has_libraries = device && !device->description().is_rehearsal();
  for (Decision& decision : decisions) {
    drop_tactics(decision.candidates,
                 [&](const Tactic& x) { return is_skipped(x) || (!has_libraries && x.calls_library()); });
    for (Launch& launch : decision.candidates.tactics[0].launches) {
      auto* kernel = std::get_if<KernelLaunch>(&launch);
      if (kernel != nullptr && kernel->is_plugin()) compiler.adopt_plugin(*kernel);
    }
    if (tuner && !follows) tuner->drop_missing_libraries(decision);
    const int count = static_cast<int>(decision.candidates.tactics.size());
    decision.chosen = options.forced_tactic ? *options.forced_tactic % count : decision.candidates.untuned;
  }
  if (follows) follow_earlier_tactics(decisions, *options.earlier_steps);
  const bool is_forced = follows || options.forced_tactic;
  if (tuner && !is_forced) {
    inherit_static_choices(decisions, general);
    tuner->tune(schedule, decisions);
  }

  std::vector<Decision*> selected = select_decisions(decisions, is_forced);
  const auto compile_chosen = [&] {
    for (Decision* decision : selected) compiler.request(decision->tactic());
    compiler.finish();
  };
  compile_chosen();
  if (!tuner) return selected;
  for (Decision* decision : selected) tuner->settle(*decision);
  compile_chosen();
  return selected;
}

}  // namespace tiercel::cuda
