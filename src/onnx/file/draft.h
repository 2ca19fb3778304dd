#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/import.h"
#include "tiercel/network.h"

namespace tiercel::onnx {

/// An ONNX model that is being edited. What it does not touch stays encoded, and is shared with its copies.
class Draft {
 public:
  explicit Draft(std::int64_t opset);
  explicit Draft(const Bytes& model);

  [[nodiscard]] std::int64_t opset() const { return opset_; }
  [[nodiscard]] std::map<std::string, std::string> metadata() const;
  void set_metadata(const std::string& key, const std::string& value);
  /// Without the initializers that exporters list as inputs.
  [[nodiscard]] std::vector<std::string> inputs() const;
  [[nodiscard]] std::vector<std::string> outputs() const;
  /// Those of the main graph. Their values are not read.
  [[nodiscard]] std::vector<TensorInfo> initializers() const;
  /// Whether the main graph has the tensor, and whether any graph does.
  [[nodiscard]] bool defines(std::string_view name) const { return defined_.contains(name); }
  [[nodiscard]] bool is_taken(std::string_view name) const { return defines(name) || nested_.contains(name); }
  [[nodiscard]] std::string new_name(std::string_view stem);

  /// An input or an output that is there already keeps its place.
  void set_input(const std::string& name, const Port& type);
  void set_output(const std::string& name, const std::optional<Port>& type);
  void remove_output(std::string_view name);
  void add_initializer(const std::string& name, const TensorView& values);
  void remove_initializer(std::string_view name);
  /// Gives the location of a new file that holds these bytes, for an initializer that had external data.
  using KeepOutside = std::function<std::string(const std::string& name, std::span<const std::byte> data)>;
  void replace_initializers(const Inputs& values, const KeepOutside& keep_outside);
  /// Gives an input or an output the type `outer`, while the nodes go on with `inner`.
  void cast_port(const std::string& name, bool is_input, DType outer, DType inner);
  void add_node(std::string_view domain, std::string_view op_type, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs, const Attributes& attributes);
  /// These find a node by one of its outputs.
  void move_last_node_before(std::string_view output);
  void set_node_input(std::string_view output, int position, const std::string& input);
  /// The others are no longer listed as inputs.
  void drop_unused_initializers();
  void rename(const std::string& from, const std::string& to);
  /// Drops the nodes that no output needs. Those of other domains may be plugins that change an input, and can stay.
  void prune(bool keeps_other_domains);

  [[nodiscard]] std::vector<std::byte> encode() const;

 private:
  /// One field of the graph.
  struct Entry {
    int field;
    std::string_view message;
    std::shared_ptr<const void> owner;
  };

  static Entry own(int field, std::string message);
  void append(Entry entry);
  /// The end, where there is none.
  std::vector<Entry>::iterator find(int field, std::string_view name);
  [[nodiscard]] std::vector<std::string> names_in(int field) const;

  std::string header_;  ///< The model's other fields.
  std::vector<Entry> graph_;
  std::int64_t opset_ = 0;
  std::set<std::string, std::less<>> domains_;
  std::set<std::string, std::less<>> defined_;
  std::set<std::string, std::less<>> nested_;
  int names_made_ = 0;
};

}  // namespace tiercel::onnx
