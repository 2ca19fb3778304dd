#pragma once

#include <filesystem>
#include <optional>

#include "engine/build/model.h"

namespace tiercel::detail {

/// Checks the options that pin nodes to float32, and gives a copy that owns its calibration inputs.
BuildOptions own_calibration(BuildOptions options);

/// Refuses a count that no CPU engine can take.
void check_threads(int threads);

/// Gives the arrays the model's types, and takes apart those that all have one axis too many.
void add_samples(std::vector<Inputs>& samples, Inputs given, const std::vector<TensorInfo>& infos);

/// The external files that it opens stay in `portable`. Both arguments must outlive it.
onnx::Source source_keeping_files(Portable& portable, const std::optional<std::filesystem::path>& path);

/// Adds the pins that the options name, and then those that calibration for 16 bits finds. `path` is the model's.
void choose_pins(Portable& portable, const std::optional<std::filesystem::path>& path, const Target& target,
                 const BuildOptions& options, const ProgressCallback& progress);

}  // namespace tiercel::detail
