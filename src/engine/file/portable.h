#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "engine/build/adapters/adapters.h"
#include "engine/file/blob.h"
#include "tiercel/engine.h"

namespace tiercel::detail {

/// A node that keeps float32 when the others go to 16 bits.
struct Pin {
  std::string node;
  bool operands = false;  ///< It reads and multiplies float32.
  bool results = false;   ///< It stores float32.
  std::string reason;
};

/// By input name.
using InputShapes = std::map<std::string, Dims>;

/// All that an engine can be built from again, on any device and by any later release.
struct Portable {
  std::string name;  ///< The model's file, for messages.
  Blob model;
  std::map<std::string, Blob> external_files;  ///< By the location that the model gives.
  Precision precision = Precision::fp32;
  std::map<std::string, Profile> shapes;
  Adapters adapters;
  std::vector<Pin> pins;
  /// How each plugin was tuned, with the kernels of the AOT ones.
  std::vector<std::shared_ptr<const plugin::Call>> plugins;
  /// The ONNX file, where this process built from one. It is not saved.
  std::filesystem::path source;
  std::map<std::string, Dims> multiple_of;
  /// Those that the user named, and then those that runs have brought.
  std::vector<InputShapes> tuned_shapes;
  std::map<std::string, std::int64_t> caps;
};

void check_caps(const std::map<std::string, std::int64_t>& caps);

/// Fails unless the input has a profile, and `steps` divide its shapes.
void check_multiples(const std::string& input, const Dims& steps, const std::map<std::string, Profile>& shapes);

/// Refuses what is plainly not ONNX.
Portable portable_from(Bytes model, std::string name, const BuildOptions& options);

/// Fails where `path` is one of the files that the model was read from.
void refuse_to_replace_source(const Portable& portable, const std::filesystem::path& path);

/// Whether an external file's location, by its text, lies in the model's folder or below it.
bool stays_in_folder(const std::string& location);

/// The external file at `location`, which must lie in the folder of `model`.
Bytes read_external_file(const std::filesystem::path& model, const std::string& location);

}  // namespace tiercel::detail
