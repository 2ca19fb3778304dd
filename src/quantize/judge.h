#pragma once

#include <span>
#include <string>
#include <vector>

#include "quantize/exposed.h"

namespace tiercel::quantizer {

/// Measures edited models against the original.
class Judge {
 public:
  /// The arguments must outlive it.
  Judge(const Task& task, std::span<const std::string> tensors, std::span<const Inputs> samples);

  /// The worst tensor's error over all the samples: the norm of the difference over the original's norm.
  [[nodiscard]] double error_of(onnx::Draft model) const;

 private:
  const Task* task_;
  std::span<const std::string> tensors_;
  std::span<const Inputs> samples_;
  std::vector<std::vector<Array>> expected_;  ///< By sample.
};

}  // namespace tiercel::quantizer
