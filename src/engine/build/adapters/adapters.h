#pragma once

#include <map>
#include <string>
#include <vector>

#include "tiercel/engine.h"

namespace tiercel::onnx {
struct ImportedModel;
}  // namespace tiercel::onnx

namespace tiercel::detail {

/// The build options that put something around a model. All are by the name of one of its inputs.
struct Adapters {
  std::map<std::string, std::string> state;
  std::map<std::string, Preprocess> preprocess;
  std::map<std::string, CameraWarp> warps;

  [[nodiscard]] bool empty() const { return state.empty() && preprocess.empty() && warps.empty(); }
  /// Whether the engine's input of this name differs from the model's.
  [[nodiscard]] bool replaces(const std::string& input) const {
    return preprocess.contains(input) || warps.contains(input);
  }
};

/// Puts the preprocessing and the warps in front of the graph. Inputs and outputs keep their positions, and new ones
/// follow them.
onnx::ImportedModel adapt(onnx::ImportedModel model, const Adapters& adapters);

/// An output that a later run takes as an input. The numbers are positions in the variant.
struct StateLink {
  std::size_t input;
  std::size_t output;
  /// With one slot, the next run takes it. With more, they are a ring, and each run takes the oldest.
  int slots = 1;
};

/// An engine's tensors as its user sees them.
struct Interface {
  Interface() = default;
  /// Takes all of a variant's tensors, and checks the state against them.
  Interface(const std::vector<TensorInfo>& all_inputs, const std::vector<TensorInfo>& all_outputs,
            const Adapters& adapters);

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> state;
  std::vector<StateLink> links;  ///< One for each of `state`.
};

}  // namespace tiercel::detail
