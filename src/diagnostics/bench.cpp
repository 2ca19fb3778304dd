#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <future>
#include <utility>

#include "core/errors.h"
#include "engine/build/report.h"
#include "tiercel/diagnostics.h"

namespace tiercel::detail {
namespace {

using Clock = std::chrono::steady_clock;
/// Does one run, and gives its time in milliseconds.
using TimedRun = std::function<double()>;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

struct Measurement {
  std::vector<double> milliseconds;  ///< Of each run, a context's after another's.
  double runs_per_second = 0;
};

struct BoundContext {
  BoundContext(const Engine& engine, const Inputs& inputs) : context(engine.create_context()), stream(engine.device()) {
    for (const auto& [name, input] : inputs) context.bind(name, Tensor(input).to(engine.device()));
  }

  double time_one_run() {
    const Event start = stream.record();
    context.enqueue(stream);
    return stream.record().milliseconds_since(start);
  }

  /// Keeps one run queued behind the one that is running.
  double keep_busy() {
    std::exchange(previous, context.enqueue(stream)).wait();
    return 0;
  }

  Context context;
  Stream stream;
  Completion previous;
};

class Bench {
 public:
  Bench(const Engine& engine, const Inputs& inputs, const BenchOptions& options)
      : engine_(engine), inputs_(inputs), options_(options) {}

  Json report() {
    Json report = report_on(*EngineAccess::model(engine_));
    report["contexts"] = options_.contexts;
    report["shapes"] = Json::object();
    for (const TensorInfo& input : engine_.inputs()) report["shapes"][input.name] = inputs_.at(input.name).shape;
    report["without_transfers"] = summarise(on_device());
    ++phase_;
    report["with_transfers"] = options_.with_transfers ? summarise(from_host()) : Json();
    return report;
  }

 private:
  /// The time between two events around each run. Throughput is measured apart, with the runs queued back to back.
  [[nodiscard]] Measurement on_device() const {
    std::vector<std::shared_ptr<BoundContext>> contexts;
    std::vector<TimedRun> single;
    std::vector<TimedRun> queued;
    for (int made = 0; made < options_.contexts; ++made) {
      const auto bound = contexts.emplace_back(std::make_shared<BoundContext>(engine_, inputs_));
      single.emplace_back([bound] { return bound->time_one_run(); });
      queued.emplace_back([bound] { return bound->keep_busy(); });
    }
    Measurement result = warm_and_repeat(single);

    const auto start = Clock::now();
    const std::size_t runs = repeat(queued, options_.seconds / 2, options_.runs).milliseconds.size();
    for (const auto& bound : contexts) bound->previous.wait();
    result.runs_per_second = static_cast<double>(runs) / seconds_since(start);
    return result;
  }

  /// The wall time of `infer`.
  [[nodiscard]] Measurement from_host() const {
    Inputs on_host;
    for (const auto& [name, input] : inputs_) on_host[name] = Tensor(input).to({});
    std::vector<TimedRun> runs;
    runs.reserve(static_cast<std::size_t>(options_.contexts));
    for (int made = 0; made < options_.contexts; ++made) {
      runs.emplace_back([&on_host, context = std::make_shared<Context>(engine_.create_context())] {
        const auto start = Clock::now();
        context->infer(on_host);
        return 1e3 * seconds_since(start);
      });
    }
    return warm_and_repeat(runs);
  }

  [[nodiscard]] Measurement warm_and_repeat(const std::vector<TimedRun>& runs) const {
    static_cast<void>(repeat(runs, options_.warmup_seconds, 1));
    return repeat(runs, options_.seconds, options_.runs);
  }

  /// Repeats each of `runs` on a thread of its own. This one reports progress, which is how a caller stops it.
  [[nodiscard]] Measurement repeat(const std::vector<TimedRun>& runs, double seconds, int least_runs) const {
    constexpr std::chrono::milliseconds kBetweenReports(200);
    const auto start = Clock::now();
    std::atomic<bool> is_stopped = false;
    std::vector<std::future<std::vector<double>>> threads;
    threads.reserve(runs.size());
    Measurement result;
    try {
      for (const TimedRun& run : runs) {
        threads.push_back(std::async(std::launch::async, [&] {
          std::vector<double> times;
          while (!is_stopped && (std::cmp_less(times.size(), least_runs) || seconds_since(start) < seconds)) {
            times.push_back(run());
          }
          return times;
        }));
      }
      for (auto& thread : threads) {
        while (options_.progress && thread.wait_for(kBetweenReports) != std::future_status::ready) {
          options_.progress("timing", phase_, options_.with_transfers ? 2 : 1);
        }
        std::ranges::copy(thread.get(), std::back_inserter(result.milliseconds));
      }
    } catch (...) {
      is_stopped = true;
      throw;
    }
    result.runs_per_second = static_cast<double>(result.milliseconds.size()) / seconds_since(start);
    return result;
  }

  [[nodiscard]] Json summarise(const Measurement& measured) const {
    std::vector<double> sorted = measured.milliseconds;
    std::ranges::sort(sorted);
    const auto percentile = [&](std::size_t percent) { return sorted[((percent * sorted.size()) - 1) / 100]; };
    Json summary{{"median_ms", percentile(50)},
                 {"p99_ms", percentile(99)},
                 {"max_ms", sorted.back()},
                 {"runs_per_second", measured.runs_per_second},
                 {"runs", sorted.size()}};
    if (options_.lists_runs) summary["milliseconds"] = measured.milliseconds;
    return summary;
  }

  const Engine& engine_;
  const Inputs& inputs_;
  const BenchOptions& options_;
  std::size_t phase_ = 0;
};

}  // namespace
}  // namespace tiercel::detail

std::string tiercel::bench(const Engine& engine, const Inputs& inputs, const BenchOptions& options) {
  constexpr int kMostContexts = 1024;
  if (options.runs < 1) fail(ErrorCode::invalid_argument, "runs must be at least 1, not {}", options.runs);
  if (options.contexts < 1 || options.contexts > kMostContexts) {
    fail(ErrorCode::invalid_argument, "contexts must be from 1 to {}, not {}", kMostContexts, options.contexts);
  }
  for (const double seconds : {options.seconds, options.warmup_seconds}) {
    if (seconds < 0 || !std::isfinite(seconds)) {
      fail(ErrorCode::invalid_argument, "a duration is a number of seconds from zero up, not {}", seconds);
    }
  }
  engine.create_context().infer(inputs);
  return detail::guarded([&] { return detail::to_text(detail::Bench(engine, inputs, options).report()); });
}
