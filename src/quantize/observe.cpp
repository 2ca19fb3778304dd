#include "quantize/observe.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/fail.h"
#include "quantize/exposed.h"
#include "quantize/ranges.h"

namespace tiercel::quantizer {
namespace {

constexpr std::size_t kMostKeptSamples = 16;

/// What the first pass learns of a tensor.
struct Extremes {
  /// The bits of the largest magnitude: for each channel of the last axis, or for the whole. As integers they are in
  /// the floats' order, with infinity and NaN on top.
  std::vector<std::int32_t> largest;
  bool is_signed = false;

  void add(std::span<const float> values) {
    constexpr std::int32_t kMagnitude = 0x7FFFFFFF;
    std::size_t channel = 0;
    bool has_negative = false;
    for (const float value : values) {
      largest[channel] = std::max(largest[channel], std::bit_cast<std::int32_t>(value) & kMagnitude);
      if (++channel == largest.size()) channel = 0;
      has_negative |= value < 0;
    }
    is_signed |= has_negative;
  }

  [[nodiscard]] std::vector<float> magnitudes() const {
    std::vector<float> floats(largest.size());
    std::ranges::transform(largest, floats.begin(), [](std::int32_t bits) { return std::bit_cast<float>(bits); });
    return floats;
  }
};

/// Of those that are not zero.
float median_of(std::vector<float> values) {
  std::erase(values, 0.0F);
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// SmoothQuant's factors. One scale serves a whole tensor, so a channel far above the others takes their precision.
std::vector<float> smoothing_for(const std::vector<float>& channels, std::span<const Layer* const> readers,
                                 double strength) {
  constexpr float kOutlying = 4;
  const float typical = median_of(channels);
  if (std::ranges::max(channels) <= kOutlying * typical) return {};
  std::vector<float> weights(channels.size());
  for (const Layer* layer : readers) {
    const Array matrix = layer->weights.converted(DType::float32);
    const std::int64_t columns = matrix.dims()[1];
    for (std::int64_t i = 0; i < matrix.size(); ++i) {
      float& largest = weights[layer->axis == 0 ? i % columns : i / columns];
      largest = std::max(largest, std::abs(matrix.data<float>()[i]));
    }
  }
  const float typical_weight = median_of(weights);
  if (typical_weight == 0) return {};
  // A channel that was quiet on the samples may not stay so, and must not be raised without bound.
  constexpr float kQuietest = 1.0F / 8;
  constexpr float kLightest = 1.0F / 256;
  std::vector<float> factors(channels.size());
  for (std::size_t i = 0; i < factors.size(); ++i) {
    factors[i] = static_cast<float>(std::pow(std::max(weights[i] / typical_weight, kLightest), 1 - strength) /
                                    std::pow(std::max(channels[i] / typical, kQuietest), strength));
  }
  return factors;
}

class Observer {
 public:
  Observer(const Task& task, std::span<const Layer> layers) : task_(&task) {
    for (const Layer& layer : layers) {
      std::vector<const Layer*>& readers = readers_[layer.input];
      if (readers.empty()) tensors_.push_back(layer.input);
      readers.push_back(&layer);
    }
  }

  Observations run() {
    const Exposed model(*task_, onnx::Draft(task_->source.model), tensors_);
    const std::vector<Extremes> extremes = find_extremes(model);
    for (std::size_t i = 0; i < tensors_.size(); ++i) found_.encodings[tensors_[i]] = widest(tensors_[i], extremes[i]);
    if (task_->options.ranges != RangeMethod::minmax) narrow_ranges(model);
    return std::move(found_);
  }

 private:
  void for_each_sample(const char* phase, const std::function<void(const Inputs&, std::size_t number)>& visit) const {
    for (std::size_t number = 0; number <= task_->sample_count; ++number) {
      if (task_->options.progress) task_->options.progress(phase, number, task_->sample_count);
      if (number == task_->sample_count) break;
      for (const Inputs& sample : task_->read(number)) visit(sample, number);
    }
  }

  void for_each_tensor(const Exposed& model, const Inputs& sample,
                       const std::function<void(std::size_t, std::span<const float>)>& visit) const {
    const std::vector<Array> arrays = model(sample);
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const Array values = arrays[i].converted(DType::float32);
      visit(i, {values.data<float>(), static_cast<std::size_t>(values.size())});
    }
  }

  std::vector<Extremes> find_extremes(const Exposed& model) {
    std::vector<Extremes> extremes(tensors_.size());
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const std::vector<const Layer*>& readers = readers_.at(tensors_[i]);
      const bool may_smooth = task_->options.smoothing > 0 && std::ranges::all_of(readers, &Layer::contracts_last_axis);
      extremes[i].largest.resize(may_smooth ? readers[0]->weights.dims()[1 - readers[0]->axis] : 1);
    }
    for_each_sample("finding extremes", [&](const Inputs& sample, std::size_t number) {
      for_each_tensor(model, sample, [&](std::size_t i, std::span<const float> values) {
        extremes[i].add(values);
        if (std::isfinite(std::bit_cast<float>(std::ranges::max(extremes[i].largest)))) return;
        fail(ErrorCode::invalid_argument,
             "cannot quantise '{}': on sample {}, the tensor '{}' holds an infinity or NaN", task_->source.name, number,
             tensors_[i]);
      });
      keep_some(sample);
    });
    return extremes;
  }

  void keep_some(const Inputs& sample) {
    if (found_.samples++ % stride_ != 0) return;
    std::vector<Inputs>& kept = found_.kept;
    if (kept.size() == kMostKeptSamples) {
      for (std::size_t i = 1; i < kMostKeptSamples / 2; ++i) kept[i] = std::move(kept[2 * i]);
      kept.resize(kMostKeptSamples / 2);
      stride_ *= 2;
    }
    for (auto& [name, tensor] : kept.emplace_back(sample)) tensor = Tensor(tensor).to({});
  }

  [[nodiscard]] Encoding widest(const std::string& tensor, const Extremes& extremes) const {
    Encoding encoding{.code = extremes.is_signed ? DType::int8 : DType::uint8};
    if (task_->options.precision == Precision::fp8) encoding.code = DType::float8_e4m3fn;
    std::vector<float> channels = extremes.magnitudes();
    encoding.smoothing = smoothing_for(channels, readers_.at(tensor), task_->options.smoothing.value_or(0));
    for (std::size_t i = 0; i < encoding.smoothing.size(); ++i) channels[i] *= encoding.smoothing[i];
    encoding.limit = std::ranges::max(channels);
    return encoding;
  }

  void narrow_ranges(const Exposed& model) {
    std::vector<Histogram> histograms;
    histograms.reserve(tensors_.size());
    for (const std::string& tensor : tensors_) histograms.emplace_back(found_.encodings.at(tensor).limit);
    for_each_sample("choosing ranges", [&](const Inputs& sample, std::size_t) {
      for_each_tensor(model, sample, [&](std::size_t i, std::span<const float> values) {
        histograms[i].add(values, found_.encodings.at(tensors_[i]).smoothing);
      });
    });
    const QuantizeOptions& options = task_->options;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      Encoding& encoding = found_.encodings.at(tensors_[i]);
      encoding.limit = histograms[i].limit(options.ranges.value_or(RangeMethod::mse), greatest_of(encoding.code),
                                           options.percentile.value_or(0));
    }
  }

  const Task* task_;
  std::vector<std::string> tensors_;
  std::map<std::string, std::vector<const Layer*>> readers_;
  Observations found_;
  std::size_t stride_ = 1;  ///< From one kept sample to the next.
};

}  // namespace

int greatest_of(DType code) {
  if (code == DType::float8_e4m3fn) return 448;
  return code == DType::uint8 ? 255 : 127;
}

Observations observe(const Task& task, std::span<const Layer> layers) { return Observer(task, layers).run(); }

}  // namespace tiercel::quantizer
