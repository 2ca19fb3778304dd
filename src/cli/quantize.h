#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace tiercel::cli {

struct QuantizeFlags {
  std::vector<std::string> samples;  ///< .npz files, images, and folders of those.
  std::string ranges;
  std::optional<double> percentile;
  std::optional<double> smoothing;
};

void quantize_command(const EngineFlags& model, const QuantizeFlags& flags, const std::string& output);

/// Prints the report that the quantiser left in a model's metadata, if there is one.
void print_quantization(const std::map<std::string, std::string>& metadata);

}  // namespace tiercel::cli
