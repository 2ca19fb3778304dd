#include "quantize/judge.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tiercel::quantizer {
namespace {

constexpr double kUnlike = std::numeric_limits<double>::infinity();

struct SquareSums {
  double difference = 0;
  double reference = 0;

  void add(const Array& found, const Array& expected) {
    if (found.dims() != expected.dims()) {
      difference = kUnlike;
      return;
    }
    const Array mine = found.converted(DType::float32);
    const Array theirs = expected.converted(DType::float32);
    for (std::int64_t i = 0; i < mine.size(); ++i) {
      const double value = mine.data<float>()[i];
      const double wanted = theirs.data<float>()[i];
      if (std::isfinite(value) && std::isfinite(wanted)) {
        difference += (value - wanted) * (value - wanted);
        reference += wanted * wanted;
      } else if (value != wanted && !(std::isnan(value) && std::isnan(wanted))) {
        difference = kUnlike;
      }
    }
  }

  /// Against a reference of zeros the error is an absolute one.
  [[nodiscard]] double error() const { return std::sqrt(reference > 0 ? difference / reference : difference); }
};

}  // namespace

Judge::Judge(const Task& task, std::span<const std::string> tensors, std::span<const Inputs> samples)
    : task_(&task), tensors_(tensors), samples_(samples) {
  const Exposed original(task, onnx::Draft(task.source.model), tensors);
  for (const Inputs& sample : samples) expected_.push_back(original(sample));
}

double Judge::error_of(onnx::Draft model) const {
  const Exposed edited(*task_, std::move(model), tensors_);
  std::vector<SquareSums> sums(tensors_.size());
  for (std::size_t sample = 0; sample < samples_.size(); ++sample) {
    const std::vector<Array> found = edited(samples_[sample]);
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i].add(found[i], expected_[sample][i]);
  }
  double worst = 0;
  for (const SquareSums& each : sums) worst = std::max(worst, each.error());
  return worst;
}

}  // namespace tiercel::quantizer
