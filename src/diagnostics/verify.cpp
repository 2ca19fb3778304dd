#include <algorithm>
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
  entry["agrees"] = distance.agrees(tolerance);
  entry["error"] = distance.relative;
  entry["worst_element"] = distance.worst_element;
  entry["elements"] = distance.elements;
  entry["not_finite"] = distance.not_finite;
  entry["largest_difference"] = distance.largest_difference;
  entry["largest_reference"] = distance.largest_reference;
}

std::vector<std::int64_t> coordinates_of(std::int64_t position, Dims shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t extent = std::max<std::int64_t>(shape[axis], 1);
    shape[axis] = position % extent;
    position /= extent;
  }
  return shape;
}

Inputs checked_expectations(const Engine& engine, const Inputs& expected) {
  for (const auto& [name, tensor] : expected) {
    if (std::ranges::count(engine.outputs(), name, &TensorInfo::name) > 0) continue;
    std::string names;
    for (const TensorInfo& output : engine.outputs())
      names += fmt::format("{}'{}'", names.empty() ? "" : ", ", output.name);
    fail(ErrorCode::invalid_argument, "'{}' is expected, but is not an output; the outputs are {}", name, names);
  }
  return copies_of(expected);
}

class Verifier {
 public:
  Verifier(const Engine& engine, const Inputs& inputs, const VerifyOptions& options)
      : model_(EngineAccess::model(engine)),
        options_(options),
        is_on_cpu_(engine.device().kind == DeviceKind::cpu),
        tolerance_(choose_tolerance(options.tolerance, is_on_cpu_ ? Precision::fp32 : engine.precision())),
        given_(checked_expectations(engine, options.expected)),
        outputs_(engine.create_context().infer(copies_of(inputs))),
        own_backend_(model_->target().backend()),
        // The CPU's kernels are no judge of themselves.
        reference_(is_on_cpu_ ? make_plain_backend() : cpu::make_backend()),
        twin_(
            model_->portable(), *own_backend_,
            [this](const ir::Graph& source, const ir::Graph&, const auto& settings) {
              return reference_->compile(source, settings);
            },
            model_->target().device().kind) {
    inputs_ = copies_of(inputs);
  }

  Json report() {
    Json report = report_on(*model_);
    report["reference"] = is_on_cpu_ ? "plain" : "cpu";
    report["tolerance"] = tolerance_;
    report["outlier_tolerance"] = outlier_tolerance(tolerance_);
    if (options_.progress) options_.progress("reference", 0, 1);
    try {
      check_kernels(model_, report);
    } catch (const SegmentChecker::OtherPlan&) {
      log_warning(
          "the engine was planned by another release, so its outputs are compared as they are, and its kernels "
          "after compiling it again");
      check_kernels(compiled_again(), report);
    }
    check_outputs(report);
    return report;
  }

 private:
  void check_outputs(Json& report) const {
    const Outputs computed = twin_.infer(inputs_);
    bool agrees = true;
    Json outputs = Json::array();
    for (const TensorInfo& info : model_->interface().outputs) {
      const Json& entry = outputs.emplace_back(check_output(info.name, computed.at(info.name)));
      agrees &= entry["agrees"].get<bool>();
    }
    report["agrees"] = agrees;
    report["outputs"] = std::move(outputs);
  }

  [[nodiscard]] Json check_output(const std::string& name, const Tensor& computed) const {
    const Tensor& found = outputs_.at(name);
    const bool is_given = given_.contains(name);
    const Tensor expected = is_given ? Tensor(given_.at(name)) : computed;
    Distance distance = distance_between(found, expected);

    // The caller's reference cannot be made to follow the engine, but Tiercel's can stand in for one that it matches.
    bool has_near_ties = false;
    if (!distance.agrees(tolerance_) && !tied_kernels_.empty() && !first_divergence_ &&
        distance_between(computed, expected).agrees(tolerance_)) {
      const Array& followed = on_same_choices_.at(name);
      // A padded list begins with the real one.
      const Distance rest = distance_between(found, Tensor(TensorView(followed.data(), found.dtype(), found.shape())));
      has_near_ties = rest.agrees(tolerance_);
      if (has_near_ties) distance = rest;
    }
    Json entry{{"name", name},
               {"shape", found.shape()},
               {"reference_shape", has_near_ties ? found.shape() : expected.shape()},
               {"is_expected", is_given}};
    add_distance(entry, distance, tolerance_);
    entry["worst_element_at"] =
        distance.worst_element > 0 ? Json(coordinates_of(distance.worst_position, found.shape())) : Json();
    entry["worst_channel"] = distance.worst_channel;
    entry["worst_channel_at"] =
        distance.worst_channel > 0 ? Json{{"axis", distance.channel_axis}, {"index", distance.channel}} : Json();
    entry["near_ties"] = has_near_ties;
    return entry;
  }

  [[nodiscard]] std::shared_ptr<Model> compiled_again() const {
    EngineFile file = model_->to_file();
    file.plan.blobs.clear();
    return std::make_shared<Model>(std::move(file), model_->portable().name, model_->target(), options_.progress);
  }

  void check_kernels(const std::shared_ptr<Model>& model, Json& report) {
    first_divergence_.reset();
    tied_kernels_.clear();
    Rig rig(model, inputs_);
    const Choice twin_choice = choose_variant(*twin_.model(), inputs_);
    const std::vector<const RunSegment*> twin_segments = segments_of(twin_choice.variant->program);
    expect(twin_segments.size() == rig.executables().size(), "a reference with the engine's segments");

    Json kernels = Json::array();
    std::deque<SegmentChecker> checkers;
    for (std::size_t segment = 0; segment < twin_segments.size(); ++segment) {
      const std::vector<plan::StepInfo> steps = rig.steps(segment);
      checkers.emplace_back(
          rig, steps, twin_.segment(*twin_segments[segment]->executable), *reference_, tolerance_,
          [this, first = kernels.size()](std::size_t step, const Distance& distance, bool had_near_ties) {
            note(first + step, distance, had_near_ties);
          });
      for (const plan::StepInfo& step : steps) kernels.push_back(report_on(step, segment));
    }
    distances_.assign(kernels.size(), {});
    rig.run([&](std::size_t segment, plan::Instance& instance, const plan::RunArguments& arguments) {
      checkers[segment].run(instance, arguments, [&](const Array& found) { return counterpart(checkers, found); });
    });
    const std::vector<TensorInfo>& outputs = twin_choice.variant->outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      on_same_choices_[outputs[i].name] = checkers.back().outputs().at(i).expected;

    for (std::size_t i = 0; i < distances_.size(); ++i) {
      add_distance(kernels[i], distances_[i], tolerance_);
      kernels[i]["near_ties"] = tied_kernels_.contains(i);
    }
    report["first_divergence"] = first_divergence_ ? Json(*first_divergence_) : Json();
    report["kernels"] = std::move(kernels);
  }

  /// Lets the reference's rounding carry on from segment to segment, as the engine's does. Loops and branches copy
  /// tensors on the way, so one is known again by its contents. Integers set sizes, and must stay the engine's.
  static Array counterpart(const std::deque<SegmentChecker>& checkers, const Array& found) {
    if (!is_float(found.dtype())) return found;
    for (const SegmentChecker& checker : checkers) {
      for (const auto& [given, expected] : checker.outputs()) {
        if (given.dtype() == found.dtype() && given.dims() == found.dims() &&
            std::equal(given.data(), given.data() + given.bytes(), found.data())) {
          return expected;
        }
      }
    }
    return found;
  }

  void note(std::size_t kernel, const Distance& distance, bool had_near_ties) {
    if (had_near_ties) tied_kernels_.insert(kernel);
    distances_[kernel].merge(distance);
    if (!first_divergence_ && !distance.agrees(tolerance_)) first_divergence_ = kernel;
    if (options_.progress) options_.progress("comparing", kernel + 1, distances_.size());
  }

  std::shared_ptr<Model> model_;
  const VerifyOptions& options_;
  bool is_on_cpu_;
  double tolerance_;
  Inputs given_;     ///< What the caller expects.
  Outputs outputs_;  ///< From an ordinary run.
  std::unique_ptr<plan::Backend> own_backend_;
  std::unique_ptr<plan::Backend> reference_;
  Twin twin_;
  Inputs inputs_;                    ///< On the host.
  std::vector<Distance> distances_;  ///< By kernel.
  std::optional<std::size_t> first_divergence_;
  std::set<std::size_t> tied_kernels_;
  std::map<std::string, Array>
      on_same_choices_;  ///< The reference's outputs, where it follows the engine at near ties.
};

}  // namespace
}  // namespace tiercel::detail

std::string tiercel::verify(const Engine& engine, const Inputs& inputs, const VerifyOptions& options) {
  return detail::guarded([&] { return detail::to_text(detail::Verifier(engine, inputs, options).report()); });
}
