#include "quantize/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/log.h"
#include "core/precision.h"
#include "onnx/file/element_type.h"
#include "quantize/judge.h"
#include "quantize/raise_opset.h"
#include "quantize/rewrite.h"
#include "quantize/search.h"

namespace tiercel::quantizer {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kMethodNames{"mse", "minmax", "percentile", "entropy"};

class Quantizer {
 public:
  explicit Quantizer(const Task& task)
      : task_(&task), stored_(onnx::proto::read_model(task.source)), structure_(find_structure(stored_.graph)) {}

  std::vector<std::byte> run() {
    std::vector<Layer>& layers = structure_.layers;
    const double tolerance = task_->options.tolerance.value_or(0);
    read_weights();
    const std::size_t total = layers.size();
    std::erase_if(layers, [&](const Layer& layer) {
      const char* reason = reason_to_keep(layer, tolerance);
      if (reason != nullptr) keep(layer, reason);
      return reason != nullptr;
    });
    if (layers.empty()) refuse_for_want_of_layers();

    const onnx::Draft base = in_needed_opset();
    const Observations seen = observe(*task_, layers);
    const Rewriter rewriter(base, layers, seen.encodings);
    const Selection selection = search(rewriter, Judge(*task_, structure_.judged, seen.kept), tolerance);
    std::set<std::string> smoothed;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (!selection.chosen[i]) keep(layers[i], "the tolerance needs it");
      if (selection.chosen[i] && !seen.encodings.at(layers[i].input).smoothing.empty())
        smoothed.insert(layers[i].input);
    }
    if (kept_.size() == total) {
      fail(ErrorCode::invalid_argument,
           "cannot quantise '{}': no layer can take {} with the outputs within {}; raise the tolerance",
           task_->source.name, to_string(task_->options.precision), tolerance);
    }

    const Json report{{"precision", to_string(task_->options.precision)},
                      {"ranges", kMethodNames.at(static_cast<int>(task_->options.ranges.value_or(RangeMethod::mse)))},
                      {"samples", seen.samples},
                      {"layers", total},
                      {"quantized", total - kept_.size()},
                      {"smoothed", smoothed},
                      {"kept_in_floats", kept_},
                      {"error", selection.error}};
    onnx::Draft result = rewriter.with(selection.chosen, WeightForm::codes);
    result.set_metadata(kReportKey, report.dump(-1, ' ', false, Json::error_handler_t::replace));
    return self_contained(std::move(result));
  }

 private:
  /// Those that nodes compute, as by a Transpose of an initializer, take a run.
  void read_weights() {
    std::map<std::string_view, Array> known;
    for (const onnx::proto::StoredTensor& initializer : stored_.graph.initializers)
      known[initializer.name] = initializer.data;
    std::vector<std::string> computed;
    for (const Layer& layer : structure_.layers) {
      if (known.try_emplace(layer.weight).second) computed.push_back(layer.weight);
    }
    if (!computed.empty()) {
      const std::vector<Array> values =
          Exposed(*task_, onnx::Draft(task_->source.model), computed)(task_->read(0).at(0));
      for (std::size_t i = 0; i < computed.size(); ++i) known.at(computed[i]) = values[i];
    }
    for (Layer& layer : structure_.layers) layer.weights = known.at(layer.weight);
  }

  [[nodiscard]] const char* reason_to_keep(const Layer& layer, double tolerance) const {
    if (task_->float_nodes.contains(layer.node)) return "it was asked for";
    const Array& weights = layer.weights;
    if (!is_float(weights.dtype()) || weights.dtype() == DType::float64) return "ONNX cannot quantise its type";
    if (weights.size() == 0) return "it has no weights";
    if (layer.is_matrix_product && weights.dims().size() != 2) return "its weights are not one matrix";
    const Array floats = weights.converted(DType::float32);
    if (!std::all_of(floats.data<float>(), floats.data<float>() + floats.size(),
                     [](float x) { return std::isfinite(x); }))
      return "its weights hold an infinity or NaN";
    if (layer.follows_selection && std::isfinite(tolerance))
      return "it follows a selection, so its error has no measure";
    return nullptr;
  }

  void keep(const Layer& layer, const char* reason) {
    log_info(fmt::format("'{}' stays in floats: {}", layer.node, reason));
    kept_.push_back({{"node", layer.node}, {"reason", reason}});
  }

  [[noreturn]] void refuse_for_want_of_layers() const {
    if (kept_.empty()) {
      fail(ErrorCode::invalid_argument,
           "cannot quantise '{}': its main graph has no Conv, ConvTranspose, MatMul or Gemm with constant weights",
           task_->source.name);
    }
    fail(ErrorCode::invalid_argument, "cannot quantise '{}': every layer stays in floats, such as '{}', because {}",
         task_->source.name, kept_[0]["node"].get<std::string>(), kept_[0]["reason"].get<std::string>());
  }

  [[nodiscard]] onnx::Draft in_needed_opset() const {
    const bool is_plain =
        task_->options.precision == Precision::int8 && std::ranges::all_of(structure_.layers, [](const Layer& layer) {
          return layer.weights.dtype() == DType::float32;
        });
    return onnx::Draft(with_opset(task_->source, is_plain ? kOpsetForChannels : kOpsetForFp8));
  }

  [[nodiscard]] Selection search(const Rewriter& rewriter, const Judge& judge, double tolerance) const {
    const auto report_progress = [&](std::size_t done) {
      if (task_->options.progress) task_->options.progress("measuring errors", done, kMostTrials);
    };
    std::size_t trials = 0;
    Selection selection =
        most_within(tolerance, std::vector(structure_.layers.size(), true), [&](const std::vector<bool>& chosen) {
          report_progress(std::min(trials++, kMostTrials - 1));
          return judge.error_of(rewriter.with(chosen, WeightForm::rounded));
        });
    report_progress(kMostTrials);
    if (selection.error > tolerance) {
      fail(ErrorCode::invalid_argument,
           "cannot quantise '{}': its outputs change by {:.2g} even with no layer quantised, as random operators make "
           "them; raise the tolerance",
           task_->source.name, selection.error);
    }
    return selection;
  }

  [[nodiscard]] std::vector<std::byte> self_contained(onnx::Draft draft) const {
    if (stored_.stored_bytes <= task_->source.model.data.size()) return draft.encode();
    Inputs values;
    for (const auto& [name, dtype, data] : stored_.graph.initializers) {
      if (onnx::is_supported(dtype)) values[std::string(name)] = {data.data<const void>(), dtype, data.dims()};
    }
    draft.replace_initializers(values, nullptr);
    std::vector<std::byte> bytes = draft.encode();
    const auto refuse = [&](const std::string& location) -> onnx::Bytes {
      fail(ErrorCode::unsupported,
           "cannot quantise '{}': '{}' holds a tensor of a subgraph or an attribute; save those inside the model",
           task_->source.name, location);
    };
    onnx::proto::read_model({task_->source.name, {bytes, nullptr}, refuse});
    return bytes;
  }

  const Task* task_;
  onnx::proto::StoredModel stored_;
  Structure structure_;
  Json kept_ = Json::array();
};

}  // namespace

QuantizeOptions completed(QuantizeOptions options) {
  constexpr ErrorCode kWrong = ErrorCode::invalid_argument;
  if (!is_8_bit(options.precision))
    fail(kWrong, "a model is quantised to int8 or fp8, not {}", to_string(options.precision));
  const bool is_fp8 = options.precision == Precision::fp8;
  const RangeMethod method = options.ranges.value_or(is_fp8 ? RangeMethod::minmax : RangeMethod::mse);
  if (method > RangeMethod::entropy) fail(kWrong, "{} is not the number of a range method", static_cast<int>(method));
  if (is_fp8 && (method == RangeMethod::mse || method == RangeMethod::entropy)) {
    fail(kWrong, "the ranges 'mse' and 'entropy' are for int8's even steps; with fp8 use 'minmax' or 'percentile'");
  }
  if (options.percentile && method != RangeMethod::percentile)
    fail(kWrong, "a percentile goes with the ranges 'percentile'");
  const double percentile = options.percentile.value_or(99.99);
  const double smoothing = options.smoothing.value_or(is_fp8 ? 0 : 0.5);
  const double tolerance = options.tolerance.value_or(0.1);
  if (std::isnan(percentile) || percentile < 50 || percentile > 100) {
    fail(kWrong, "the percentile is from 50 to 100, such as 99.99, not {}", percentile);
  }
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1)
    fail(kWrong, "the smoothing is from 0 to 1, not {}", smoothing);
  if (std::isnan(tolerance) || tolerance < 0)
    fail(kWrong, "the tolerance is a relative error such as 0.05, not {}", tolerance);
  options.ranges = method;
  options.percentile = percentile;
  options.smoothing = smoothing;
  options.tolerance = tolerance;
  return options;
}

std::vector<std::byte> quantize_model(const Task& task) { return Quantizer(task).run(); }

}  // namespace tiercel::quantizer
