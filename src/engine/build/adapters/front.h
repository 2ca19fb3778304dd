#pragma once

#include <map>
#include <string>

#include "ir/builder.h"
#include "onnx/import.h"
#include "tiercel/input_formats.h"

namespace tiercel::detail {

/// The beginning of a graph, which a model's own nodes will follow.
class Front {
 public:
  /// Takes over the model's names, ports and sizes.
  explicit Front(onnx::ImportedModel& model) : model_(model) {}

  [[nodiscard]] ir::Builder& builder() { return builder_; }
  Expr add_size(std::int64_t lower, std::int64_t typical);
  /// Inputs are added in order. One beyond the model's own needs a name.
  ir::Value* add_input(const ir::Type& type, const std::string& name = {});
  void add_output(ir::Value* value, const std::string& name);

  /// Appends the model's nodes, on these values for its inputs, and makes the whole its graph.
  void finish(std::span<ir::Value* const> model_inputs);

 private:
  void check_is_free(const std::string& name) const;

  onnx::ImportedModel& model_;
  ir::Graph graph_;
  ir::Builder builder_{graph_};
  std::vector<ir::Value*> outputs_;
};

// Each adapter has two halves: the type that the engine takes in the place of the model's input, and the nodes between.

ir::Type picture_type(Front& front, const std::string& name, const ir::Type& wanted, const Preprocess& how);
ir::Value* preprocess(Front& front, ir::Value* picture, const ir::Type& wanted, const Preprocess& how);

struct WarpedInput {
  std::string name;
  ir::Type wanted;
  const CameraWarp* how;
  ir::Value** value;  ///< The frame, which is replaced by the result.
};
ir::Type frame_type(Front& front, const std::string& name, const ir::Type& wanted, const CameraWarp& how);
/// Cameras with equal settings share one node.
void warp_frames(Front& front, std::span<const WarpedInput> cameras);

inline std::string oldest_of(const std::string& camera) { return camera + ".oldest"; }
inline std::string newest_of(const std::string& camera) { return camera + ".newest"; }

}  // namespace tiercel::detail
