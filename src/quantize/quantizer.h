#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "onnx/import.h"
#include "tiercel/quantize.h"

/// From a float ONNX model to one with QuantizeLinear and DequantizeLinear. It knows no back end.
namespace tiercel::quantizer {

using Run = std::function<Outputs(const Inputs&)>;

struct Task {
  onnx::Source source;
  /// Its `fp32_nodes`, `shapes`, `preprocess`, `output` and `threads` are the caller's business.
  QuantizeOptions options;
  std::set<std::string> float_nodes;
  std::size_t sample_count = 0;
  /// On the host, in the inputs' types. One that was a stack gives several.
  std::function<std::vector<Inputs>(std::size_t number)> read;
  /// Takes an edited form of the model.
  std::function<Run(onnx::Bytes model)> compile;
};

/// Where the metadata has the report.
constexpr const char* kReportKey = "tiercel.quantize";

/// Refuses what is out of range or contradictory, and fills in the defaults.
QuantizeOptions completed(QuantizeOptions options);

/// The options must be completed. The result has no external data.
std::vector<std::byte> quantize_model(const Task& task);

}  // namespace tiercel::quantizer
