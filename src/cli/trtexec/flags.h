#pragma once

#include <map>
#include <string>
#include <vector>

#include "tiercel/diagnostics.h"

namespace tiercel::cli {

/// What a trtexec command line asks for. An empty path was not given.
struct TrtexecFlags {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  std::string device = "auto";
  Precision precision = Precision::tf32;
  std::optional<Precision> quantized;  ///< int8 or fp8.
  bool has_calibration_table = false;
  std::map<std::string, Profile> profiles;
  /// In the tensors' order. One stands for all of them.
  std::vector<DType> input_types;
  std::vector<DType> output_types;
  std::vector<std::string> fp32_layers;

  bool skip_inference = false;
  std::map<std::string, Dims> run_shapes;
  std::map<std::string, std::string> input_files;
  BenchOptions schedule{.seconds = 3, .lists_runs = true};
  std::vector<double> percentiles{90, 95, 99};

  bool dump_output = false;
  bool dump_profile = false;
  bool dump_layers = false;
  std::string export_layers;
  std::string export_times;
  std::string export_output;
  std::string export_profile;
};

/// Starts the log, and warns of each flag that has no effect.
TrtexecFlags parse_trtexec_flags(const std::vector<std::string>& arguments);

extern const char* const kTrtexecHelp;

}  // namespace tiercel::cli
