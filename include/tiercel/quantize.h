#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tiercel/network.h"

namespace tiercel {

/// Typical inputs. Each is read up to twice, on the calling thread, so they need not all fit in memory.
struct Samples {
  std::size_t count = 0;
  std::function<Inputs(std::size_t number)> read;
};

/// How the largest magnitude that a tensor's 8 bits can hold is chosen. Greater values saturate.
enum class RangeMethod : std::uint8_t {
  mse,         ///< The least squared error, of rounding and saturation together.
  minmax,      ///< The largest that the samples give.
  percentile,  ///< The magnitude that `percentile` percent of the non-zero values stay below.
  entropy,     ///< The least Kullback-Leibler divergence from the float values' histogram.
};

struct QuantizeOptions {
  Precision precision = Precision::int8;  ///< Or fp8, which is E4M3.
  std::optional<RangeMethod> ranges;      ///< The default is mse for int8, and minmax for fp8.
  std::optional<double> percentile;       ///< For that method. The default is 99.99.
  /// From 0 to 1: how much of an outlying channel's size moves into the weights of a MatMul or a Gemm.
  /// The default is 0.5 for int8, and 0 for fp8.
  std::optional<double> smoothing;
  /// The relative error allowed in the outputs, for which layers stay in floats. The default is 0.1.
  /// Infinity quantises every layer.
  std::optional<double> tolerance;
  /// Layers that stay in floats in any case. Each is a name, or a pattern with `*`.
  std::vector<std::string> fp32_nodes;
  /// As in BuildOptions, so that the samples can be pictures. The quantised model keeps the original's inputs.
  std::map<std::string, Profile> shapes;
  std::map<std::string, Preprocess> preprocess;
  std::filesystem::path output;  ///< Where this is set, the model is written there too.
  int threads = 0;
  ProgressCallback progress;
};

/// Gives an ONNX file's bytes, with QuantizeLinear and DequantizeLinear in front of each layer that has weights.
/// It runs on the CPU. The model's metadata has a report under "tiercel.quantize", as JSON.
TIERCEL_API std::vector<std::byte> quantize(const Network& model, const Samples& samples,
                                            const QuantizeOptions& options = {});

}  // namespace tiercel
