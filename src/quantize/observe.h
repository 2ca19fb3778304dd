#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "quantize/layers.h"
#include "quantize/quantizer.h"

namespace tiercel::quantizer {

/// How a layer's input is quantised. Its zero point is always 0, so padding needs no care and a product no correction.
struct Encoding {
  DType code = DType::int8;  ///< uint8 for a tensor that is never negative, or float8_e4m3fn.
  float limit = 0;           ///< The magnitude of the greatest code.
  /// By channel, what the tensor is multiplied by first, and the weights are divided by. Empty where it is not
  /// smoothed.
  std::vector<float> smoothing;
};

/// The number that the greatest code of the type stands for.
int greatest_of(DType code);

struct Observations {
  std::map<std::string, Encoding> encodings;  ///< By tensor.
  std::size_t samples = 0;
  /// A few of the samples, spread evenly over them all.
  std::vector<Inputs> kept;
};

/// Runs the float model on every sample: once for the extremes, and once more for histograms.
Observations observe(const Task& task, std::span<const Layer> layers);

}  // namespace tiercel::quantizer
