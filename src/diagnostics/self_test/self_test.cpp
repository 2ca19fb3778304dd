// The self-test lists every tactic on offer for some small graphs. It tries one of each family in each precision, and
// then as many of the rest, which differ in their tile sizes, as its time allows.
#include <algorithm>
#include <cctype>
#include <chrono>
#include <set>
#include <thread>
#include <tuple>

#include "core/errors.h"
#include "cpu/helpers.h"
#include "diagnostics/self_test/examiner.h"
#include "engine/build/report.h"
#include "tiercel/diagnostics.h"

namespace tiercel {
namespace {

using detail::Examiner;
using detail::Json;
using detail::NamedTactic;
using detail::Trial;

/// A kind of kernel, its tactic's name without its sizes, and a precision.
using Family = std::tuple<std::string, std::string, Precision>;

Family family_of(const NamedTactic& tactic, Precision precision) {
  const std::string& name = tactic.name;
  std::size_t end = name.find(' ');
  while (end != std::string::npos &&
         std::isdigit(static_cast<unsigned char>(name[name[end + 1] == 'x' ? end + 2 : end + 1])) == 0)
    end = name.find(' ', end + 1);
  std::string family = name.substr(0, end);
  for (const char* way_of_loading : {" halo", " multicast"}) {
    if (end != std::string::npos && name.ends_with(way_of_loading)) family += way_of_loading;
  }
  return {tactic.kind, family, precision};
}

/// Trials that are still to do, and that between them should try each family and specimen that none has tried.
std::vector<Trial*> cover_families(std::vector<Trial>& trials) {
  std::set<Family> covered;
  std::set<const detail::Specimen*> specimens;
  const auto covers_more = [&](const Trial& trial) {
    const std::size_t before = covered.size();
    for (const NamedTactic& tactic : trial.tactics) covered.insert(family_of(tactic, trial.precision));
    return specimens.insert(trial.specimen).second || covered.size() > before;
  };
  for (const Trial& trial : trials) {
    if (trial.is_done) covers_more(trial);
  }
  std::vector<Trial*> chosen;
  for (Trial& trial : trials) {
    if (!trial.is_done && (covers_more(trial) || trial.tactics.empty())) chosen.push_back(&trial);
  }
  return chosen;
}

/// NVRTC takes most of the time, so each processor compiles a trial of its own.
void carry_out_all(Examiner& examiner, const std::vector<Trial*>& trials, const std::function<bool()>& has_time,
                   const std::function<void(std::size_t)>& progress) {
  std::atomic<std::size_t> started = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&](bool reports) {
    try {
      for (std::size_t i = started++; i < trials.size() && has_time(); i = started++) {
        if (reports) progress(i);
        examiner.carry_out(*trials[i]);
      }
    } catch (...) {
      started = trials.size();
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    constexpr int kMostThreads = 16;
    std::vector<std::jthread> threads;
    for (int i = 1; i < std::min(cpu::processor_count(), kMostThreads); ++i) threads.emplace_back(work, false);
    work(true);
  }
  if (failure) std::rethrow_exception(failure);
}

Json describe_families(const std::vector<Trial>& offered, const std::vector<Trial>& trials) {
  struct Names {
    std::set<std::string> offered, tried, failed;
  };
  std::map<Family, Names> families;
  for (std::size_t i = 0; i < trials.size(); ++i) {
    const Trial& trial = trials[i];
    for (const NamedTactic& tactic : offered[i].tactics) {
      // The plain tactic of two kernels is to run them one after the other.
      if (tactic.kind.find('+') == std::string::npos || trial.number > 0)
        families[family_of(tactic, trial.precision)].offered.insert(tactic.name);
    }
    if (!trial.is_done) continue;
    for (const NamedTactic& tactic : trial.tactics) {
      Names& names = families[family_of(tactic, trial.precision)];
      names.offered.insert(tactic.name);
      names.tried.insert(tactic.name);
      if (trial.problem) names.failed.insert(tactic.name);
    }
  }
  Json list = Json::array();
  for (const auto& [family, names] : families) {
    list.push_back({{"kind", std::get<0>(family)},
                    {"family", std::get<1>(family)},
                    {"precision", to_string(std::get<2>(family))},
                    {"offered", names.offered.size()},
                    {"tried", names.tried.size()},
                    {"failed", names.failed.size()}});
  }
  return list;
}

Json describe_failures(const std::vector<Trial>& trials) {
  Json list = Json::array();
  for (const Trial& trial : trials) {
    if (!trial.problem) continue;
    Json kernels = Json::array();
    for (const NamedTactic& tactic : trial.tactics) kernels.push_back({{"kind", tactic.kind}, {"tactic", tactic.name}});
    list.push_back({{"graph", trial.specimen->name},
                    {"precision", to_string(trial.precision)},
                    {"kernels", kernels},
                    {"problem", *trial.problem}});
  }
  return list;
}

std::string run_self_test(const SelfTestOptions& options) {
  if (!(options.seconds >= 0)) fail(ErrorCode::invalid_argument, "the self-test's seconds must be 0 or more");
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(); };
  const auto platform = detail::open_platform(find_device(options.device));
  std::vector precisions{Precision::fp32};  // The CPU computes in nothing else.
  if (platform->device().kind != DeviceKind::cpu)
    precisions = {Precision::fp16, Precision::fp32, Precision::tf32, Precision::bf16};

  const std::vector<detail::Specimen> specimens = detail::make_specimens();
  Examiner examiner(platform);
  std::vector<Trial> trials;
  for (const Precision precision : precisions) {
    for (const detail::Specimen& specimen : specimens)
      std::ranges::move(examiner.trials_for(specimen, precision), std::back_inserter(trials));
  }
  // The likeliest to be used come first.
  std::ranges::stable_partition(trials, &Trial::is_default);
  const std::vector<Trial> offered = trials;

  const auto carry_out = [&](const char* phase, const std::vector<Trial*>& chosen, bool is_timed) {
    carry_out_all(
        examiner, chosen, [&] { return !is_timed || elapsed() < options.seconds; },
        [&](std::size_t done) {
          if (options.progress) options.progress(phase, done, chosen.size());
        });
  };
  // A trial may take other tactics than it was chosen for, as where two kernels run as one.
  constexpr int kRounds = 3;
  for (int round = 0; round < kRounds; ++round) carry_out("testing each family", cover_families(trials), false);
  std::vector<Trial*> rest;
  for (Trial& trial : trials) {
    if (!trial.is_done) rest.push_back(&trial);
  }
  carry_out("testing more tactics", rest, true);

  const Json failures = describe_failures(trials);
  return detail::to_text({{"schema", detail::kReportSchema},
                          {"device", to_string(platform->device())},
                          {"passed", failures.empty()},
                          {"crashed", examiner.has_crashed()},
                          {"seconds", elapsed()},
                          {"trials", trials.size()},
                          {"trials_done", std::ranges::count_if(trials, &Trial::is_done)},
                          {"families", describe_families(offered, trials)},
                          {"failures", failures}});
}

}  // namespace

std::string self_test(const SelfTestOptions& options) {
  return detail::guarded([&] { return run_self_test(options); });
}

}  // namespace tiercel
