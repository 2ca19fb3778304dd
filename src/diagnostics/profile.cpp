#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <limits>

#include "core/errors.h"
#include "diagnostics/ceilings.h"
#include "engine/build/calibration/rig.h"
#include "engine/build/report.h"
#include "tiercel/diagnostics.h"

namespace tiercel::detail {
namespace {

constexpr int kWarmUpRuns = 3;

double median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// One kernel's part in a run. In a Loop it has many calls, and in a branch perhaps none.
struct Row {
  plan::StepInfo step;
  std::size_t segment = 0;
  std::vector<double> microseconds;  ///< By run.
  int calls = 0;
  double operations = 0;
  double bytes = 0;
};

struct Call {
  std::size_t row;
  double microseconds;
};

class Profiler {
 public:
  Profiler(const std::shared_ptr<Model>& model, const Inputs& inputs) : model_(*model), rig_(model, inputs) {
    for (std::size_t segment = 0; segment < rig_.executables().size(); ++segment) {
      first_rows_.push_back(rows_.size());
      for (plan::StepInfo& step : rig_.steps(segment)) rows_.push_back({std::move(step), segment});
    }
  }

  void measure(int runs) {
    const auto run_whole = [](std::size_t, plan::Instance& instance, const auto& arguments) {
      instance.run(arguments);
    };
    rig_.run(run_whole, kWarmUpRuns);
    const auto start = std::chrono::steady_clock::now();
    rig_.run(run_whole, runs);
    whole_ = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / runs;

    rig_.run([](std::size_t, plan::Instance& instance, const auto& arguments) { instance.time(arguments); },
             kWarmUpRuns);
    for (int run = 0; run < runs; ++run) time_kernels();
    if (model_.target().device().kind != DeviceKind::cpu) discount_launches();

    const std::unique_ptr<plan::Backend> backend = model_.target().backend();
    const std::optional<plan::Ceilings> rated = backend->ceilings();
    ceilings_are_rated_ = rated.has_value();
    ceilings_ = rated ? *rated : measure_ceilings(*backend);
  }

  [[nodiscard]] Json report() const {
    Json kernels = Json::array();
    double sum = 0;
    for (const Row& row : rows_) {
      kernels.push_back(describe(row));
      sum += median(row.microseconds);
    }
    Json report = report_on(model_);
    report["microseconds"] = whole_;
    report["kernel_microseconds"] = sum;
    report["launch_microseconds"] = launch_;
    report["ceilings"] = {{"source", ceilings_are_rated_ ? "rated" : "measured"},
                          {"bytes_per_second", ceilings_.bytes},
                          {"fp32_per_second", ceilings_.float32},
                          {"tf32_per_second", ceilings_.tf32},
                          {"fp16_per_second", ceilings_.half}};
    report["kernels"] = std::move(kernels);
    return report;
  }

  /// The last run's calls, end to end.
  [[nodiscard]] Json trace() const {
    const Json title = {{"name", fmt::format("{} on {}", model_.portable().name, to_string(model_.target().device()))}};
    Json events = Json::array({{{"name", "process_name"}, {"ph", "M"}, {"pid", 1}, {"tid", 1}, {"args", title}}});
    double now = 0;
    for (const auto& [number, microseconds] : calls_) {
      const Row& row = rows_[number];
      events.push_back({{"name", row.step.name()},
                        {"cat", row.step.kind},
                        {"ph", "X"},
                        {"pid", 1},
                        {"tid", 1},
                        {"ts", now},
                        {"dur", microseconds},
                        {"args", describe(row)}});
      // Perfetto rounds to nanoseconds, and takes an overlap for nesting.
      now += microseconds + 0.002;
    }
    return {{"traceEvents", events}, {"displayTimeUnit", "ns"}};
  }

 private:
  void time_kernels() {
    calls_.clear();
    for (Row& row : rows_) {
      row.microseconds.push_back(0);
      row.operations = row.bytes = row.calls = 0;
    }
    rig_.run([&](std::size_t segment, plan::Instance& instance, const plan::RunArguments& arguments) {
      std::size_t number = first_rows_[segment];
      for (const double microseconds : instance.time(arguments)) {
        calls_.push_back({number, microseconds});
        Row& row = rows_[number++];
        row.microseconds.back() += microseconds;
        ++row.calls;
        row.operations += static_cast<double>(row.step.operations.evaluate(arguments.sizes));
        row.bytes += static_cast<double>(row.step.bytes.evaluate(arguments.sizes));
      }
    });
  }

  /// Timing a GPU's kernel alone adds a few microseconds that a whole run hides, about the same for each.
  void discount_launches() {
    constexpr double kMostOfTheShortest = 0.75;
    double sum = 0;
    double shortest = std::numeric_limits<double>::infinity();
    for (const Row& row : rows_) {
      sum += median(row.microseconds);
      if (row.bytes > 0) shortest = std::min(shortest, median(row.microseconds) / row.calls);
    }
    if (std::isinf(shortest)) return;
    // Parallel branches shorten a whole run too, and that is no cost of launching.
    launch_ = std::clamp((sum - whole_) / static_cast<double>(calls_.size()), 0.0, kMostOfTheShortest * shortest);
    for (Row& row : rows_) {
      for (double& microseconds : row.microseconds) microseconds = std::max(microseconds - (launch_ * row.calls), 0.0);
    }
    for (Call& call : calls_) call.microseconds = std::max(call.microseconds - launch_, 0.0);
  }

  [[nodiscard]] double arithmetic_ceiling(const plan::StepInfo& step) const {
    if (!step.multiplies) return ceilings_.float32;
    if (is_16_bit_float(*step.multiplies)) return ceilings_.half;
    // A lane holds four codes where the CPU's has one float, and a tensor core's two halves.
    if (item_size(*step.multiplies) == 1) return (ceilings_are_rated_ ? 2 : 4) * ceilings_.half;
    return model_.portable().precision == Precision::tf32 ? ceilings_.tf32 : ceilings_.float32;
  }

  [[nodiscard]] Json describe(const Row& row) const {
    const double microseconds = median(row.microseconds);
    const auto share = [&](double amount, double ceiling) {
      return microseconds > 0 && ceiling > 0 ? 1e6 * amount / microseconds / ceiling : 0;
    };
    Json kernel = report_on(row.step, row.segment);
    kernel["calls"] = row.calls;
    kernel["microseconds"] = microseconds;
    kernel["operations"] = row.operations;
    kernel["bytes"] = row.bytes;
    kernel["arithmetic_share"] = share(row.operations, arithmetic_ceiling(row.step));
    kernel["bandwidth_share"] = share(row.bytes, ceilings_.bytes);
    return kernel;
  }

  const Model& model_;
  Rig rig_;
  std::vector<Row> rows_;
  std::vector<std::size_t> first_rows_;  ///< By segment.
  std::vector<Call> calls_;
  double whole_ = 0;
  double launch_ = 0;
  plan::Ceilings ceilings_;
  bool ceilings_are_rated_ = false;
};

}  // namespace
}  // namespace tiercel::detail

std::string tiercel::profile(const Engine& engine, const Inputs& inputs, const ProfileOptions& options) {
  if (options.runs < 1) fail(ErrorCode::invalid_argument, "runs must be at least 1, not {}", options.runs);
  detail::refuse_to_replace_source(detail::EngineAccess::model(engine)->portable(), options.trace);
  engine.create_context().infer(inputs);
  return detail::guarded([&] {
    detail::Profiler profiler(detail::EngineAccess::model(engine), inputs);
    profiler.measure(options.runs);
    if (!options.trace.empty()) {
      const std::string trace = detail::to_text(profiler.trace());
      write_file_atomically(options.trace, std::array{std::as_bytes(std::span(trace))});
    }
    return detail::to_text(profiler.report());
  });
}
