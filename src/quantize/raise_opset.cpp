#include "quantize/raise_opset.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>

#include "core/fail.h"
#include "onnx/file/fields.h"
#include "onnx/file/model.h"
#include "quantize/exposed.h"

namespace tiercel::quantizer {
namespace {

using onnx::fields_of;
using onnx::for_each_field;
using Writer = protozero::pbf_writer;
using Ranks = std::map<std::string, std::int64_t>;

constexpr int kFunction = 25;                                                 // ModelProto
constexpr int kFunctionNode = 7, kFunctionOpset = 9;                          // FunctionProto
constexpr int kName = 1, kInteger = 3, kText = 4, kIntegers = 8, kType = 20;  // AttributeProto
constexpr int kIntegerType = 2, kTextType = 3, kIntegersType = 7;

std::string as_field(int field, std::string_view contents) {
  return onnx::field_header(field, contents.size()).append(contents);
}

std::string text_in(std::string_view message, int field) {
  const std::vector<std::string_view> found = fields_of(message, field);
  return found.empty() ? std::string() : std::string(found.back());
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }
bool coerces_to_matrix(std::string_view type) { return type == "Softmax" || type == "LogSoftmax" || type == "Hardmax"; }

/// A node, taken apart as far as a change of opset needs.
struct OpenNode {
  std::string type;
  std::vector<std::string> inputs, outputs;
  std::map<std::string, std::string> attributes;  ///< Encoded, by name.
  std::string other_fields;

  static OpenNode decode(std::string_view message) {
    OpenNode node;
    for_each_field(message, [&](int field, std::string_view contents, std::string_view whole) {
      switch (field) {
        case onnx::kOpType: node.type = contents; break;
        case onnx::kNodeInput: node.inputs.emplace_back(contents); break;
        case onnx::kNodeOutput: node.outputs.emplace_back(contents); break;
        case onnx::kNodeAttribute: node.attributes[text_in(contents, kName)] = contents; break;
        default: node.other_fields += whole;
      }
    });
    return node;
  }

  [[nodiscard]] std::string encode() const {
    std::string message;
    for (const std::string& input : inputs) message += as_field(onnx::kNodeInput, input);
    for (const std::string& output : outputs) message += as_field(onnx::kNodeOutput, output);
    message += as_field(onnx::kOpType, type);
    for (const auto& [name, attribute] : attributes) message += as_field(onnx::kNodeAttribute, attribute);
    return message + other_fields;
  }

  [[nodiscard]] std::int64_t integer(const std::string& name, std::int64_t otherwise) const {
    if (!attributes.contains(name)) return otherwise;
    const Dims values = onnx::integers_of(attributes.at(name), kInteger);
    if (values.empty()) refuse("takes '" + name + "' from its function's caller");
    return values.back();
  }

  [[nodiscard]] std::string text(const std::string& name) const {
    return attributes.contains(name) ? text_in(attributes.at(name), kText) : "";
  }

  void set(const std::string& name, std::int64_t value, bool as_list = false) {
    Writer writer(attributes[name] = as_field(kName, name));
    writer.add_int64(as_list ? kIntegers : kInteger, value);
    writer.add_int32(kType, as_list ? kIntegersType : kIntegerType);
  }

  void set(const std::string& name, std::string_view value) {
    Writer(attributes[name] = as_field(kName, name) + as_field(kText, value)).add_int32(kType, kTextType);
  }

  /// For a tensor that only this node's replacement sees.
  [[nodiscard]] std::string inner(std::string_view role) const { return fmt::format("{}:{}", outputs.at(0), role); }

  [[noreturn]] void refuse(const std::string& cause) const {
    fail(ErrorCode::unsupported,
         "quantising needs a newer opset, which cannot express a {} that {}; export the model with opset {} or later",
         type, cause, kOpsetForFp8);
  }
};

class OpsetRaiser {
 public:
  OpsetRaiser(std::int64_t from, std::int64_t to, Ranks ranks) : from_(from), to_(to), ranks_(std::move(ranks)) {}

  [[nodiscard]] std::string model(std::string_view message) const {
    const Dims stated = onnx::integers_of(message, onnx::kIrVersion);
    const std::int64_t needed = to_ < kOpsetForFp8 ? 7 : 9;
    std::string result;
    Writer(result).add_int64(onnx::kIrVersion, stated.empty() ? needed : std::max(stated.back(), needed));
    const char version_tag = result[0];
    for_each_field(message, [&](int field, std::string_view contents, std::string_view whole) {
      if (field == onnx::kGraph) {
        result += as_field(field, body(contents, onnx::kNode));
      } else if (field == kFunction) {
        // A function's names are its own.
        result += as_field(field, OpsetRaiser(from_, to_, {}).function(contents));
      } else if (field == onnx::kOpset) {
        result += as_field(field, opset(contents));
      } else if (whole[0] != version_tag) {
        result += whole;
      }
    });
    return result;
  }

 private:
  [[nodiscard]] bool crosses(std::int64_t version) const { return from_ < version && version <= to_; }

  [[nodiscard]] std::string opset(std::string_view entry) const {
    if (!is_default_domain(text_in(entry, 1))) return std::string(entry);
    std::string raised = as_field(1, "");
    Writer(raised).add_int64(2, to_);
    return raised;
  }

  [[nodiscard]] std::string function(std::string_view message) const {
    const std::string raised = body(message, kFunctionNode);
    const onnx::Change change = [&](int field, std::string_view entry) {
      return field == kFunctionOpset ? std::optional(opset(entry)) : std::nullopt;
    };
    return onnx::changed(raised, change).value_or(raised);
  }

  [[nodiscard]] std::string body(std::string_view message, int node_field) const {
    std::string result;
    for_each_field(message, [&](int field, std::string_view contents, std::string_view whole) {
      if (field != node_field || !is_default_domain(text_in(contents, onnx::kDomain))) {
        result += whole;
        return;
      }
      for (const OpenNode& node : raised(OpenNode::decode(contents))) result += as_field(field, node.encode());
    });
    return result;
  }

  [[nodiscard]] std::vector<OpenNode> raised(OpenNode node) const {
    const onnx::Change in_subgraph = [&](int field, std::string_view graph) {
      return field == onnx::kSubgraph ? std::optional(body(graph, onnx::kNode)) : std::nullopt;
    };
    for (auto& [name, attribute] : node.attributes) {
      if (auto other = onnx::changed(attribute, in_subgraph)) attribute = std::move(*other);
    }
    if (crosses(13) && coerces_to_matrix(node.type)) return along_one_axis(std::move(node));
    std::vector<OpenNode> nodes;
    move_attributes(node, nodes);
    keep_meaning(node);
    nodes.push_back(std::move(node));
    return nodes;
  }

  /// Those that became inputs.
  void move_attributes(OpenNode& node, std::vector<OpenNode>& before) const {
    const auto move = [&](bool applies, const std::string& name, std::size_t position, const std::string& kind) {
      const auto attribute = applies ? node.attributes.extract(name) : decltype(node.attributes)::node_type();
      if (!attribute) return;
      const auto renamed = onnx::changed(attribute.mapped(), [&](int field, std::string_view) {
        return field == kName ? std::optional(kind) : std::nullopt;
      });
      before.push_back({"Constant", {}, {node.inner(name)}, {{kind, renamed.value_or("")}}});
      if (kind == "value_float" && to_ >= kOpsetForFp8) {
        before.push_back({"CastLike", {node.inner(name), node.inputs.at(0)}, {node.inner(name + "_typed")}});
      }
      node.inputs.resize(std::max(node.inputs.size(), position + 1));
      node.inputs[position] = before.back().outputs[0];
    };
    const auto is = [&](const char* type, std::int64_t version) { return node.type == type && crosses(version); };
    if (is("TopK", 10)) node.set("k", node.integer("k", 0), true);
    move(is("Upsample", 9), "scales", 1, "value_floats");
    move(is("TopK", 10), "k", 1, "value_ints");
    move(is("Slice", 10), "starts", 1, "value_ints");
    move(is("Slice", 10), "ends", 2, "value_ints");
    move(is("Slice", 10), "axes", 3, "value_ints");
    move(is("Clip", 11), "min", 1, "value_float");
    move(is("Clip", 11), "max", 2, "value_float");
    move(is("Pad", 11), "pads", 1, "value_ints");
    move(is("Pad", 11), "value", 2, "value_float");
    move(is("Split", 13), "split", 1, "value_ints");
    move(is("Squeeze", 13) || is("Unsqueeze", 13) || is("ReduceSum", 13), "axes", 1, "value_ints");
    move(node.type.starts_with("Reduce") && crosses(18), "axes", 1, "value_ints");
  }

  /// Where a name or a default changed.
  void keep_meaning(OpenNode& node) const {
    const std::string transformation = "coordinate_transformation_mode";
    if (node.type == "Scan" && crosses(9)) node.refuse("has a batch axis");
    if (node.type == "BatchNormalization" && crosses(9)) {
      if (node.integer("spatial", 1) == 0) node.refuse("is not spatial");
      node.attributes.erase("spatial");
    }
    if (node.type == "Scatter") node.type = "ScatterElements";
    if (node.type == "Dropout") node.attributes.erase("ratio");
    if (node.type == "Upsample" || (node.type == "Resize" && crosses(11))) {
      node.type = "Resize";
      node.inputs = {node.inputs.at(0), "", node.inputs.at(1)};
      if (node.text("mode") == "bilinear") node.set("mode", "linear");
      node.set(transformation, "asymmetric");
      node.set("nearest_mode", "floor");
    }
    if (node.type == "Resize" && crosses(13)) {
      if (node.text(transformation) == "tf_half_pixel_for_nn") node.refuse("uses tf_half_pixel_for_nn");
      if (node.inputs.size() == 4 && !node.inputs[3].empty()) node.inputs[2].clear();
    }
    if (node.type == "RoiAlign" && crosses(16)) node.set(transformation, "output_half_pixel");
    if (node.type == "Split" && crosses(18) && (node.inputs.size() < 2 || node.inputs[1].empty())) {
      node.set("num_outputs", std::ssize(node.outputs));
    }
  }

  /// Before opset 13, Softmax and its kin took all the axes from `axis` on.
  [[nodiscard]] std::vector<OpenNode> along_one_axis(OpenNode node) const {
    const std::int64_t axis = node.integer("axis", 1);
    const std::string input = node.inputs.at(0);
    node.set("axis", -1);
    if (axis == -1 || (ranks_.contains(input) && ranks_.at(input) == axis + 1)) return {node};
    const OpenNode shape{"Shape", {input}, {node.inner("shape")}};
    OpenNode flatten{"Flatten", {input}, {node.inner("matrix")}};
    flatten.set("axis", axis);
    const OpenNode reshape{"Reshape", {node.inner("rows"), node.inner("shape")}, node.outputs};
    node.inputs = flatten.outputs;
    node.outputs = {reshape.inputs[0]};
    return {shape, flatten, node, reshape};
  }

  std::int64_t from_;
  std::int64_t to_;
  Ranks ranks_;
};

Ranks ranks_before_softmax(const onnx::Source& source) {
  std::vector<std::string> tensors;
  const onnx::proto::StoredModel model = onnx::proto::read_model(source);
  for (const onnx::proto::Node& node : model.graph.nodes) {
    if (coerces_to_matrix(node.op_type) && !node.inputs.empty()) tensors.emplace_back(node.inputs[0]);
  }
  if (tensors.empty()) return {};
  onnx::Draft draft(source.model);
  expose(draft, tensors);
  const std::vector<onnx::Port> ports =
      onnx::import_model({source.name, bytes_of(draft), source.open_external}).outputs;
  Ranks ranks;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (const auto& dims = ports[ports.size() - tensors.size() + i].dims) ranks[tensors[i]] = std::ssize(*dims);
  }
  return ranks;
}

}  // namespace

onnx::Bytes with_opset(const onnx::Source& source, std::int64_t opset) {
  constexpr std::int64_t kOldest = 7;
  const std::int64_t own = onnx::Draft(source.model).opset();
  if (own >= opset) return source.model;
  if (own < kOldest) {
    fail(ErrorCode::unsupported, "cannot quantise '{}': its opset is {}; export it with opset {} or later", source.name,
         own, opset);
  }
  const OpsetRaiser raiser(own, opset, own < kOpsetForChannels ? ranks_before_softmax(source) : Ranks());
  const auto raised = std::make_shared<const std::string>(
      raiser.model({reinterpret_cast<const char*>(source.model.data.data()), source.model.data.size()}));
  return {std::as_bytes(std::span(*raised)), raised};
}

}  // namespace tiercel::quantizer
