#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "core/array.h"
#include "tiercel/engine.h"

namespace tiercel::cli {

/// One `--input NAME=FILE`.
struct InputFlag {
  const TensorInfo* input;
  std::string file;
  const Preprocess* preprocess;  ///< Null where the input has none.
};

/// A name may itself hold '=', so it is found among the engine's.
std::vector<InputFlag> parse_input_flags(const Engine& engine, const std::vector<std::string>& flags);

/// The arrays of an .npz file, by name. `tensors` give the types of those that NumPy saved as raw bytes.
Inputs read_arrays(const std::string& archive, const std::vector<TensorInfo>& tensors);

/// An image goes to an input that has preprocessing. An array is converted to its input's type: floats may be rounded
/// to other floats, and integers must keep their values.
Inputs read_inputs(const Engine& engine, const InputFlags& flags);

/// The profile's `opt`, or else the input's shape with 1 for each dynamic dimension.
Dims default_shape(const TensorInfo& input);
/// Whether `default_shape` has to guess.
bool is_open_ended(const TensorInfo& input);

/// A usual picture's or frame's shape, for an input that has preprocessing or a warp. Nothing for any other.
std::optional<Dims> usual_camera_shape(const Engine& engine, const TensorInfo& input);

/// Floats from [0, 1), the same at every call. Other types are zero, which is a valid index.
Tensor make_up_input(DType dtype, const Dims& shape);

/// The elements of a host tensor. ONNX's types below 16 bits appear as their bytes.
Array elements_of(const Tensor& tensor);

}  // namespace tiercel::cli
