#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/inputs/image_inputs.h"
#include "tiercel/engine.h"

namespace tiercel::cli {

/// An engine, and the inputs to measure it on.
struct Subject {
  Engine engine;
  Inputs inputs;
  bool has_made_up_inputs = false;

  /// "model.onnx on cpu in fp32, x 1x3x224x224".
  [[nodiscard]] std::string title(const std::string& file) const;
};

/// The inputs that the flags leave out are made up.
Subject open_subject(const EngineFlags& flags, const InputFlags& inputs, ImageUse use);

}  // namespace tiercel::cli
