#include <deque>

#include "core/errors.h"
#include "core/log.h"
#include "cpu/backend.h"
#include "diagnostics/segment_checker.h"
#include "engine/build/calibration/plain_backend.h"
#include "engine/build/report.h"
#include "tiercel/diagnostics.h"

namespace tiercel::detail {
namespace {

void add_distance(Json& entry, const Distance& distance, double tolerance) {
  entry["agrees"] = distance.is_within(tolerance);
  entry["error"] = distance.relative;
  entry["elements"] = distance.elements;
  entry["not_finite"] = distance.not_finite;
  entry["largest_difference"] = distance.largest_difference;
  entry["largest_reference"] = distance.largest_reference;
}

class Verifier {
 public:
  Verifier(const Engine& engine, const Inputs& inputs, const VerifyOptions& options)
      : model_(EngineAccess::model(engine)),
        options_(options),
        is_on_cpu_(engine.device().kind == DeviceKind::cpu),
        tolerance_(choose_tolerance(options.tolerance, is_on_cpu_ ? Precision::fp32 : engine.precision())),
        outputs_(engine.create_context().infer(copies_of(inputs))),
        own_backend_(model_->target().backend()),
        // The CPU's kernels are no judge of themselves.
        reference_(is_on_cpu_ ? make_plain_backend() : cpu::make_backend()),
        twin_(model_->portable(), *own_backend_,
              [this](const ir::Graph& source, const ir::Graph&, const auto& settings) {
                return reference_->compile(source, settings);
              }) {
    inputs_ = copies_of(inputs);
  }

  Json report() {
    Json report = report_on(*model_);
    report["reference"] = is_on_cpu_ ? "plain" : "cpu";
    report["tolerance"] = tolerance_;
    if (options_.progress) options_.progress("reference", 0, 1);
    check_outputs(report);
    try {
      check_kernels(model_, report);
    } catch (const SegmentChecker::OtherPlan&) {
      log_warning(
          "the engine was planned by another release, so its outputs are compared as they are, and its kernels "
          "after compiling it again");
      check_kernels(compiled_again(), report);
    }
    return report;
  }

 private:
  void check_outputs(Json& report) const {
    const Outputs expected = twin_.infer(inputs_);
    bool agrees = true;
    Json outputs = Json::array();
    for (const TensorInfo& info : model_->interface().outputs) {
      const Tensor& found = outputs_.at(info.name);
      const Distance distance = distance_between(found, expected.at(info.name));
      agrees &= distance.is_within(tolerance_);
      Json& entry = outputs.emplace_back();
      entry["name"] = info.name;
      entry["shape"] = found.shape();
      entry["reference_shape"] = expected.at(info.name).shape();
      add_distance(entry, distance, tolerance_);
    }
    report["agrees"] = agrees;
    report["outputs"] = std::move(outputs);
  }

  [[nodiscard]] std::shared_ptr<Model> compiled_again() const {
    EngineFile file = model_->to_file();
    file.plan.blobs.clear();
    return std::make_shared<Model>(std::move(file), model_->portable().name, model_->target(), options_.progress);
  }

  void check_kernels(const std::shared_ptr<Model>& model, Json& report) {
    first_divergence_.reset();
    Rig rig(model, inputs_);
    const Choice twin_choice = choose_variant(*twin_.model(), inputs_);
    const std::vector<const RunSegment*> twin_segments = segments_of(twin_choice.variant->program);
    expect(twin_segments.size() == rig.executables().size(), "a reference with the engine's segments");

    Json kernels = Json::array();
    std::deque<SegmentChecker> checkers;
    for (std::size_t segment = 0; segment < twin_segments.size(); ++segment) {
      const std::vector<plan::StepInfo> steps = rig.executables()[segment]->steps();
      checkers.emplace_back(
          rig, steps, twin_.segment(*twin_segments[segment]->executable), *reference_,
          [this, first = kernels.size()](std::size_t step, const Distance& distance) { note(first + step, distance); });
      for (const plan::StepInfo& step : steps) kernels.push_back(report_on(step, segment));
    }
    distances_.assign(kernels.size(), {});
    rig.run([&](std::size_t segment, plan::Instance& instance, const plan::RunArguments& arguments) {
      checkers[segment].run(instance, arguments);
    });

    for (std::size_t i = 0; i < distances_.size(); ++i) add_distance(kernels[i], distances_[i], tolerance_);
    report["first_divergence"] = first_divergence_ ? Json(*first_divergence_) : Json();
    report["kernels"] = std::move(kernels);
  }

  void note(std::size_t kernel, const Distance& distance) {
    distances_[kernel].merge(distance);
    if (!first_divergence_ && !distance.is_within(tolerance_)) first_divergence_ = kernel;
    if (options_.progress) options_.progress("comparing", kernel + 1, distances_.size());
  }

  std::shared_ptr<Model> model_;
  const VerifyOptions& options_;
  bool is_on_cpu_;
  double tolerance_;
  Outputs outputs_;  ///< From an ordinary run.
  std::unique_ptr<plan::Backend> own_backend_;
  std::unique_ptr<plan::Backend> reference_;
  Twin twin_;
  Inputs inputs_;                    ///< On the host.
  std::vector<Distance> distances_;  ///< By kernel.
  std::optional<std::size_t> first_divergence_;
};

}  // namespace
}  // namespace tiercel::detail

std::string tiercel::verify(const Engine& engine, const Inputs& inputs, const VerifyOptions& options) {
  return detail::guarded([&] { return detail::to_text(detail::Verifier(engine, inputs, options).report()); });
}
