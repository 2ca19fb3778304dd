#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace tiercel::onnx {

/// Read-only bytes, with whatever keeps them alive.
struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
};

struct Source {
  std::string name;  ///< For messages.
  Bytes model;
  /// Gives the whole file at a `location` that the model names. Empty where the model has no folder.
  std::function<Bytes(const std::string& location)> open_external;
};

struct ShapeRange {
  Dims min, opt, max;
  Dims multiple_of;  ///< By axis, or empty. It divides the three others.
};

struct ImportOptions {
  /// By input name. A dimension whose min and max agree becomes static.
  std::map<std::string, ShapeRange> shapes;
  /// By input name, values to take as constants; they fix the shape too. The graph keeps such an input, unused.
  std::map<std::string, Array> fixed_values;
  /// What the graphs of earlier imports that `ask` gave, in order. The other options must be as they were then.
  std::vector<Array> answers;
  /// Takes dimensions with one name, and dynamic dimensions that are broadcast together, to be equal. They nearly
  /// always are, and the kernels are far simpler. Where a run's shapes disagree or fail a requirement, import again
  /// without.
  bool assume_equal_sizes = true;
  /// As in `plan::Backend`. A larger recurrent layer becomes a loop.
  std::int64_t most_recurrent_weights = Expr::kUnbounded;
  /// From an engine file. They give the outputs of AOT plugins that are not registered.
  std::vector<std::shared_ptr<const plugin::Call>> stored_calls;
};

/// An input or output as the user sees it.
struct Port {
  /// The graph holds ONNX's 8-, 6-, 4- and 2-bit types as uint8, one element's bits in each byte. This is the real
  /// type.
  DType dtype;
  /// -1 where dynamic. Absent where not even the rank is known, which happens only in a model that has `needs`.
  std::optional<Dims> dims;
};

/// A fact about an input that decides the graph's structure: axes, a rank, or which branch of an If can exist.
struct Need {
  int input;    ///< Its position.
  bool values;  ///< False where its shape is enough.
  bool operator==(const Need&) const = default;
};

struct ImportedModel {
  /// Every dimension of an input is a constant, or an `Expr::size` times its `multiple_of`. Inputs that share a size
  /// must agree on it.
  ir::Graph graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// One entry for each run-time size: the value to tune for.
  std::vector<std::int64_t> typical_sizes;
  /// For each size that depends on data: the names of the node that gives it, and of that node's outputs.
  std::map<int, std::vector<std::string>> counted_sizes;
  /// Where this is not empty, `graph` has its inputs and nothing else, and `outputs` are as the file declares them.
  /// Import again with these facts added to the options: a shape as min = opt = max, values in `fixed_values`.
  /// That import may name further needs. It never names one that is met already.
  std::vector<Need> needs;
  /// Whether `needs` matter only through one small tensor, which `graph` then computes as its only output.
  /// Run it, and import again with the result added to `answers`.
  bool asks = false;
};

/// A model with unsupported nodes is refused with all of them listed.
ImportedModel import_model(const Source& source, const ImportOptions& options = {});

}  // namespace tiercel::onnx
