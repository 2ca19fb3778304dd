#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace tiercel::cli {

/// A run's time does not depend on how its image is normalised, but its answers do.
enum class ImageUse : std::uint8_t { timing, answers };

/// Where an ONNX model's input is given an image and no --preprocess, adds the one that the model's metadata
/// describes. With none there, `answers` fails and says what to pass. `inputs` are NAME=FILE flags.
EngineFlags with_image_inputs(EngineFlags flags, const std::vector<std::string>& inputs, ImageUse use);

}  // namespace tiercel::cli
