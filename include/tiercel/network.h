#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tiercel/engine.h"
#include "tiercel/export.h"
#include "tiercel/span.h"
#include "tiercel/tensor.h"

namespace tiercel {

namespace detail {
struct NetworkAccess;
}  // namespace detail

/// An operator's attributes, by name. A bool is an integer, and a tensor lies on the host.
using Attribute =
    std::variant<std::int64_t, double, std::string, Dims, std::vector<double>, std::vector<std::string>, DType, Tensor>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// An ONNX model that can be added to before it is built. Its tensors go by their names.
class TIERCEL_API Network {
 public:
  /// An empty one.
  Network();
  /// Only a model that is given by its path can have external data.
  explicit Network(const std::filesystem::path& model);
  explicit Network(Span<const std::byte> model);
  Network(const Network& other);
  Network& operator=(const Network& other);
  ~Network();

  /// The version of ONNX's operators that `add` follows: the loaded model's, or else 23.
  [[nodiscard]] std::int64_t opset() const;
  /// The loaded model's `metadata_props`.
  [[nodiscard]] std::map<std::string, std::string> metadata() const;
  void set_metadata(const std::string& key, const std::string& value);
  [[nodiscard]] std::vector<std::string> inputs() const;
  [[nodiscard]] std::vector<std::string> outputs() const;
  [[nodiscard]] bool contains(std::string_view tensor) const;
  /// The type and shape of any tensor, worked out from the nodes that lead to it.
  [[nodiscard]] TensorInfo describe(std::string_view tensor) const;
  /// The same for the inputs and then the outputs. It finds whatever would keep the model from being imported.
  [[nodiscard]] std::vector<TensorInfo> describe() const;

  /// A dimension of -1 is dynamic. These give the name of the new tensor.
  std::string add_input(const std::string& name, DType dtype, const Dims& shape);
  /// Copies the values.
  std::string add_constant(const TensorView& values);
  /// An ONNX operator, such as "Conv" or "com.microsoft.Gelu". An empty name is an input left out.
  std::string add(std::string_view op, const std::vector<std::string>& inputs, const Attributes& attributes = {});
  /// The same for one with several outputs.
  std::vector<std::string> add(std::string_view op, const std::vector<std::string>& inputs,
                               const Attributes& attributes, int outputs);
  /// A registered plugin, by its id. With `aot` left out, a GPU takes the AOT form where there is one.
  std::vector<std::string> add_plugin(std::string_view id, const std::vector<std::string>& inputs,
                                      const Attributes& attributes = {}, std::optional<bool> aot = {});

  /// Makes a tensor the next output, under a new name if one is given.
  void mark_output(const std::string& tensor, const std::string& name = {});
  void unmark_output(std::string_view tensor);
  void rename(const std::string& tensor, const std::string& name);
  /// Declares an input with another shape, whatever the model says.
  void set_shape(const std::string& input, const Dims& shape);
  /// Gives an input or an output another type, with a Cast between it and the other nodes.
  void set_type(const std::string& tensor, DType dtype);
  /// Turns an initializer into an input of its type and shape.
  void make_input(const std::string& initializer);

  /// An ONNX file's bytes. External data stays where the loaded model has it.
  [[nodiscard]] std::vector<std::byte> serialize() const;

 private:
  friend struct detail::NetworkAccess;
  struct State;

  std::unique_ptr<State> state_;
};

TIERCEL_API Engine build(const Network& network, const BuildOptions& options = {});
TIERCEL_API Future<Engine> build_async(const Network& network, const BuildOptions& options = {});

}  // namespace tiercel
