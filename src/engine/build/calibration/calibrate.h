#pragma once

#include <filesystem>
#include <optional>

#include "engine/build/model.h"

namespace tiercel::detail {

/// Checks the options that pin nodes to float32, and gives a copy that owns its calibration inputs.
BuildOptions own_calibration(BuildOptions options);

/// Adds the pins that the options name, and then those that calibration finds. `path` is the model's.
void choose_pins(Portable& portable, const std::optional<std::filesystem::path>& path, const Target& target,
                 const BuildOptions& options, const ProgressCallback& progress);

}  // namespace tiercel::detail
