#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/file/model.h"
#include "onnx/lang/sequence.h"
#include "onnx/lang/traced.h"

namespace tiercel::onnx {

/// The tensor that the item is. Anything else is an error.
Traced as_tensor(const Item& item);

/// A graph attribute, ready to be imported in the scope of its node.
struct Subgraph {
  std::size_t output_count;
  std::function<Items(const Items& inputs)> run;
};

struct NamedAttribute {
  std::string_view name;
  const proto::Attribute* value;
};

/// One ONNX node as its importer sees it. It notes which inputs and attributes are asked for, so none can be ignored.
class Node {
 public:
  using RunGraph = std::function<Items(const proto::Graph&, const Items&)>;

  Node(ImportContext& context, const proto::Node& source, std::int64_t opset, Items inputs,
       std::vector<NamedAttribute> attributes, RunGraph run_graph);

  [[nodiscard]] ImportContext& context() const { return *context_; }
  [[nodiscard]] std::string_view op_type() const { return source_->op_type; }
  /// The version of the node's own domain.
  [[nodiscard]] std::int64_t opset() const { return opset_; }
  [[nodiscard]] int input_count() const { return static_cast<int>(inputs_.size()); }
  [[nodiscard]] int output_count() const { return static_cast<int>(source_->outputs.size()); }
  [[nodiscard]] bool wants_output(int position) const;

  /// An input that must be there, and one that may be left out.
  Traced operator[](int position);
  Traced optional(int position);
  Item item(int position);
  TracedList tensors_from(int first);
  Items items_from(int first);

  /// Without a default, the attribute must be there.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> otherwise = {});
  std::int64_t positive(std::string_view name, std::optional<std::int64_t> otherwise = {});
  double real(std::string_view name, std::optional<double> otherwise = {});
  bool flag(std::string_view name, bool otherwise = false);
  int axis(int rank, std::optional<std::int64_t> otherwise = {});
  DType dtype(std::string_view name, std::optional<DType> otherwise = {});
  std::string_view text(std::string_view name);
  /// One of `options`, the first of which is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  std::optional<Dims> integers(std::string_view name);
  /// `count` values, each `otherwise` where the attribute is absent.
  Dims integers(std::string_view name, int count, std::int64_t otherwise);
  /// Empty where it is absent.
  std::vector<double> reals(std::string_view name);
  /// A list that older opsets give as an attribute, and newer ones as an input. Absent in both, it is left out.
  Traced attribute_or_input(std::string_view name, int position);
  /// Null where it is absent.
  const proto::Attribute* attribute(std::string_view name);
  Subgraph subgraph(std::string_view name);

  [[nodiscard]] bool has(std::string_view name) const;
  /// Accepts an attribute that cannot change the result. The caller says why.
  void disregard(std::string_view name) { attribute(name); }
  /// Fails as `unsupported`, naming the inputs and attributes that the importer did not ask for.
  void refuse_unread() const;

 private:
  ImportContext* context_;
  const proto::Node* source_;
  std::int64_t opset_;
  Items inputs_;
  std::vector<NamedAttribute> attributes_;
  RunGraph run_graph_;
  std::vector<bool> inputs_read_;
  std::vector<bool> attributes_read_;
};

/// A node's outputs, in order. One that the node does not want may be left out.
struct Results {
  Results(const Traced& tensor) : items{tensor} {}
  Results(std::initializer_list<Traced> tensors) : items(tensors.begin(), tensors.end()) {}
  Results(const TracedList& tensors) : items(tensors.begin(), tensors.end()) {}
  Results(Items items) : items(std::move(items)) {}

  Items items;
};

struct Operator {
  std::string_view name;  ///< After its domain and a dot, where that is not the default one.
  Results (*import)(Node&);
};

/// A constant of the model, with its declared type.
Traced constant(ImportContext& context, const proto::StoredTensor& stored);

}  // namespace tiercel::onnx
