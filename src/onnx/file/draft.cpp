#include "onnx/file/draft.h"

#include <algorithm>
#include <functional>
#include <protozero/pbf_writer.hpp>

#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/file/fields.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/wire.h"

namespace tiercel::onnx {
namespace {

using Writer = protozero::pbf_writer;
using Names = std::set<std::string, std::less<>>;

/// The tensors that one field of a graph gives a value or a type to.
std::vector<std::string_view> names_of(int field, std::string_view message) {
  if (field == kNode) return fields_of(message, kNodeOutput);
  if (field == kInitializer) return fields_of(message, kTensorName);
  if (field == kInput || field == kOutput || field == kValueInfo) return fields_of(message, 1);
  const std::vector<std::string_view> values = field == kSparseInitializer ? fields_of(message, 1) : decltype(values)();
  return values.empty() ? values : fields_of(values[0], kTensorName);
}

bool is_definition(int field) { return field != kOutput && field != kValueInfo; }

/// Calls `visit` with each field of each graph inside a node.
void for_each_nested(std::string_view node, const std::function<void(int, std::string_view)>& visit, int depth = 0) {
  if (depth > kDeepestNesting) {
    fail(ErrorCode::invalid_model, "its subgraphs are nested more than {} deep", kDeepestNesting);
  }
  for (const std::string_view attribute : fields_of(node, kNodeAttribute)) {
    for (const std::string_view graph : fields_of(attribute, kSubgraph)) {
      for_each_field(graph, [&](int field, std::string_view contents, std::string_view) {
        visit(field, contents);
        if (field == kNode) for_each_nested(contents, visit, depth + 1);
      });
    }
  }
}

bool may_be_plugin(std::string_view node) {
  return std::ranges::any_of(fields_of(node, kDomain), [](std::string_view domain) { return !domain.empty(); }) ||
         std::ranges::any_of(fields_of(node, kNodeAttribute), [](std::string_view attribute) {
           return std::ranges::count(fields_of(attribute, 1), "plugin_namespace") > 0;
         });
}

struct Renamer {
  std::string_view from;
  std::string_view to;

  [[nodiscard]] std::optional<std::string> text(bool is_name, std::string_view contents) const {
    return is_name && contents == from ? std::optional(std::string(to)) : std::nullopt;
  }

  [[nodiscard]] std::optional<std::string> entry(int kind, std::string_view message) const {
    if (kind != kNode && names_of(kind, message).empty()) return std::nullopt;
    return changed(message, [&](int field, std::string_view contents) -> std::optional<std::string> {
      if (kind == kSparseInitializer) return field == 1 ? entry(kInitializer, contents) : std::nullopt;
      if (kind != kNode) return text(field == (kind == kInitializer ? kTensorName : 1), contents);
      if (field != kNodeAttribute) return text(field == kNodeInput || field == kNodeOutput, contents);
      return changed(contents, [&](int part, std::string_view inner) {
        return part == kSubgraph ? subgraph(inner) : std::nullopt;
      });
    });
  }

  [[nodiscard]] std::optional<std::string> subgraph(std::string_view graph) const {
    bool has_its_own = false;
    for_each_field(graph, [&](int field, std::string_view contents, std::string_view) {
      has_its_own |= is_definition(field) && std::ranges::count(names_of(field, contents), from) > 0;
    });
    if (has_its_own) return std::nullopt;
    return changed(graph, [&](int field, std::string_view contents) { return entry(field, contents); });
  }
};

/// With `keep_outside`, the values go there.
std::string encode_tensor(const std::string& name, const TensorView& values,
                          const Draft::KeepOutside& keep_outside = nullptr) {
  if (values.device.kind != DeviceKind::cpu) {
    fail(ErrorCode::invalid_argument, "the values of '{}' are on a GPU; copy them to the host", name);
  }
  const auto* data = static_cast<const char*>(values.data);
  const auto count = static_cast<std::size_t>(element_count(values.shape));
  if (data == nullptr && count > 0) fail(ErrorCode::invalid_argument, "the address of '{}' is null", name);
  std::string message;
  Writer writer(message);
  for (const std::int64_t dim : values.shape) writer.add_int64(1, dim);
  writer.add_int32(2, static_cast<int>(values.dtype));
  writer.add_string(kTensorName, name);
  const unsigned bits = bit_width(supported(values.dtype));
  std::string packed(bits < 8 ? ((count * bits) + 7) / 8 : 0, '\0');
  for (std::size_t bit = 0; bits < 8 && bit < count * bits; ++bit) {
    const unsigned value = (static_cast<unsigned char>(data[bit / bits]) >> (bit % bits)) & 1U;
    packed[bit / 8] = static_cast<char>(static_cast<unsigned char>(packed[bit / 8]) | (value << (bit % 8)));
  }
  const std::string_view raw = bits < 8 ? std::string_view(packed) : std::string_view(data, count * bits / 8);
  if (!keep_outside) {
    message.append(field_header(9, raw.size())).append(raw);
    return message;
  }
  std::string location;
  Writer(location).add_string(1, "location");
  Writer(location).add_string(2, keep_outside(name, std::as_bytes(std::span(raw))));
  writer.add_message(kExternalData, location);
  writer.add_int32(kDataLocation, 1);
  return message;
}

bool is_initializer(int field) { return field == kInitializer || field == kSparseInitializer; }

std::string encode_attribute(const std::string& name, const Attribute& value) {
  enum Type : std::uint8_t { real = 1, integer, text, tensor, reals = 6, integers, texts };
  std::string message;
  Writer writer(message);
  writer.add_string(1, name);
  const auto write =
      ir::Overloaded{[&](double x) { return writer.add_float(2, static_cast<float>(x)), real; },
                     [&](std::int64_t x) { return writer.add_int64(3, x), integer; },
                     [&](DType x) { return writer.add_int64(3, static_cast<std::int64_t>(x)), integer; },
                     [&](const std::string& x) { return writer.add_string(4, x), text; },
                     [&](const tiercel::Tensor& x) { return writer.add_message(5, encode_tensor(name, x)), tensor; },
                     [&](const std::vector<double>& list) {
                       for (const double x : list) writer.add_float(7, static_cast<float>(x));
                       return reals;
                     },
                     [&](const Dims& list) {
                       for (const std::int64_t x : list) writer.add_int64(8, x);
                       return integers;
                     },
                     [&](const std::vector<std::string>& list) {
                       for (const std::string& x : list) writer.add_string(9, x);
                       return texts;
                     }};
  writer.add_int32(20, std::visit(write, value));
  return message;
}

std::string encode_value_info(const std::string& name, const std::optional<Port>& type) {
  std::string message;
  Writer(message).add_string(1, name);
  if (!type) return message;
  std::string tensor;
  Writer(tensor).add_int32(1, static_cast<int>(type->dtype));
  if (type->dims) {
    std::string shape;
    for (const std::int64_t size : *type->dims) {
      std::string dim;
      if (size >= 0) Writer(dim).add_int64(1, size);
      Writer(shape).add_message(1, dim);
    }
    Writer(tensor).add_message(2, shape);
  }
  Writer(message).add_message(2, field_header(1, tensor.size()) + tensor);
  return message;
}

void append_opset(std::string& model, std::string_view domain, std::int64_t version) {
  std::string opset;
  Writer(opset).add_string(1, std::string(domain));
  Writer(opset).add_int64(2, version);
  Writer(model).add_message(kOpset, opset);
}

}  // namespace

Draft::Draft(std::int64_t opset) : opset_(opset), domains_{""} {
  constexpr std::int64_t kVersionOfTheFormat = 11;
  Writer(header_).add_int64(kIrVersion, kVersionOfTheFormat);
  append_opset(header_, "", opset);
  append(own(kGraphName, "network"));
}

Draft::Draft(const Bytes& model) {
  bool has_graph = false;
  const auto read = [&](int field, std::string_view contents, std::string_view whole) {
    if (field == kGraph) {
      has_graph = true;
      for_each_field(contents, [&](int part, std::string_view message, std::string_view) {
        if (part != 0) append({part, message, model.owner});
      });
      return;
    }
    header_ += whole;
    if (field != kOpset) return;
    const std::vector<std::string_view> named = fields_of(contents, 1);
    const std::string_view domain = named.empty() || named[0] == "ai.onnx" ? "" : named[0];
    domains_.emplace(domain);
    proto::Reader reader(contents.data(), contents.size());
    if (domain.empty() && reader.next(2, protozero::pbf_wire_type::varint)) opset_ = reader.get_int64();
  };
  try {
    for_each_field({reinterpret_cast<const char*>(model.data.data()), model.data.size()}, read);
  } catch (const protozero::exception& error) {
    fail(ErrorCode::invalid_model, "it is truncated or corrupt, or is not an ONNX model ({})", error.what());
  }
  if (!has_graph) fail(ErrorCode::invalid_model, "it is not an ONNX model: it holds no graph");
}

Draft::Entry Draft::own(int field, std::string message) {
  const auto kept = std::make_shared<const std::string>(std::move(message));
  return {field, *kept, kept};
}

void Draft::append(Entry entry) {
  for (const std::string_view name : names_of(entry.field, entry.message)) {
    if (is_definition(entry.field) && !name.empty()) defined_.emplace(name);
  }
  if (entry.field == kNode) {
    for_each_nested(entry.message, [&](int field, std::string_view message) {
      for (const std::string_view name : names_of(field, message)) {
        if (is_definition(field)) nested_.emplace(name);
      }
    });
  }
  graph_.push_back(std::move(entry));
}

std::vector<std::string> Draft::names_in(int field) const {
  std::vector<std::string> names;
  for (const Entry& entry : graph_) {
    if (entry.field != field) continue;
    for (const std::string_view name : names_of(field, entry.message)) names.emplace_back(name);
  }
  return names;
}

std::vector<std::string> Draft::inputs() const {
  Names constants;
  for (const int field : {kInitializer, kSparseInitializer}) {
    for (std::string& name : names_in(field)) constants.insert(std::move(name));
  }
  std::vector<std::string> names = names_in(kInput);
  std::erase_if(names, [&](const std::string& name) { return constants.contains(name); });
  return names;
}

std::vector<std::string> Draft::outputs() const { return names_in(kOutput); }

std::map<std::string, std::string> Draft::metadata() const {
  std::map<std::string, std::string> entries;
  for (const std::string_view entry : fields_of(header_, kMetadata)) {
    const auto text = [&](int field) {
      const std::vector<std::string_view> found = fields_of(entry, field);
      return found.empty() ? std::string() : std::string(found.back());
    };
    entries[text(1)] = text(2);
  }
  return entries;
}

void Draft::set_metadata(const std::string& key, const std::string& value) {
  std::string header;
  for_each_field(header_, [&](int field, std::string_view contents, std::string_view whole) {
    if (field != kMetadata || std::ranges::count(fields_of(contents, 1), key) == 0) header += whole;
  });
  std::string entry;
  Writer(entry).add_string(1, key);
  Writer(entry).add_string(2, value);
  header_ = header + field_header(kMetadata, entry.size()) + entry;
}

std::string Draft::new_name(std::string_view stem) {
  while (true) {
    std::string name = fmt::format("{}_{}", stem, names_made_++);
    if (!is_taken(name)) return name;
  }
}

std::vector<TensorInfo> Draft::initializers() const {
  std::vector<TensorInfo> infos;
  for (const Entry& entry : graph_) {
    const auto names =
        is_initializer(entry.field) ? names_of(entry.field, entry.message) : std::vector<std::string_view>();
    if (names.empty()) continue;
    const bool is_sparse = entry.field == kSparseInitializer;
    const Dims type = integers_of(is_sparse ? fields_of(entry.message, 1)[0] : entry.message, 2);
    if (type.empty() || !is_supported(to_dtype(type.back()))) continue;
    infos.push_back({std::string(names.back()), to_dtype(type.back()), integers_of(entry.message, is_sparse ? 3 : 1)});
  }
  return infos;
}

std::vector<Draft::Entry>::iterator Draft::find(int field, std::string_view name) {
  return std::ranges::find_if(graph_, [&](const Entry& entry) {
    return entry.field == field && std::ranges::count(names_of(field, entry.message), name) > 0;
  });
}

void Draft::set_input(const std::string& name, const Port& type) {
  const auto known = find(kInput, name);
  (known != graph_.end() ? *known : graph_.emplace_back()) = own(kInput, encode_value_info(name, type));
  defined_.insert(name);
}

void Draft::set_output(const std::string& name, const std::optional<Port>& type) {
  const auto known = find(kOutput, name);
  (known != graph_.end() ? *known : graph_.emplace_back()) = own(kOutput, encode_value_info(name, type));
}

void Draft::cast_port(const std::string& name, bool is_input, DType outer, DType inner) {
  const int field = is_input ? kInput : kOutput;
  const auto port = find(field, name);
  // Of two values for one field the later holds, so all else in the declaration can stay.
  const Change retype = [&](int part, std::string_view contents) -> std::optional<std::string> {
    if (part != 1) return std::nullopt;
    std::string tensor(contents);
    Writer(tensor).add_int32(1, static_cast<int>(outer));
    return tensor;
  };
  const auto declaration = changed(
      port->message, [&](int part, std::string_view type) { return part == 2 ? changed(type, retype) : std::nullopt; });
  const Entry retyped = declaration ? own(field, *declaration) : *port;
  const std::string hidden = new_name(name);
  rename(name, hidden);
  *port = retyped;
  defined_.insert(name);
  add_node("", "Cast", {is_input ? name : hidden}, {is_input ? hidden : name}, {{"to", is_input ? inner : outer}});
  if (is_input) std::ranges::rotate(graph_, graph_.end() - 1);
}

void Draft::remove_initializer(std::string_view name) {
  std::erase_if(graph_, [&](const Entry& entry) {
    return is_initializer(entry.field) && std::ranges::count(names_of(entry.field, entry.message), name) > 0;
  });
}

void Draft::replace_initializers(const Inputs& values, const KeepOutside& keep_outside) {
  for (Entry& entry : graph_) {
    const auto names =
        is_initializer(entry.field) ? names_of(entry.field, entry.message) : std::vector<std::string_view>();
    const auto given = names.empty() ? values.end() : values.find(std::string(names.back()));
    if (given == values.end()) continue;
    const bool is_external = entry.field == kInitializer && integers_of(entry.message, kDataLocation) == Dims{1};
    entry = own(kInitializer, encode_tensor(given->first, given->second, is_external ? keep_outside : nullptr));
  }
}

void Draft::remove_output(std::string_view name) {
  std::erase_if(graph_, [&](const Entry& entry) {
    return entry.field == kOutput && std::ranges::count(names_of(kOutput, entry.message), name) > 0;
  });
}

void Draft::add_initializer(const std::string& name, const TensorView& values) {
  append(own(kInitializer, encode_tensor(name, values)));
}

void Draft::add_node(std::string_view domain, std::string_view op_type, const std::vector<std::string>& inputs,
                     const std::vector<std::string>& outputs, const Attributes& attributes) {
  std::string node;
  Writer writer(node);
  for (const std::string& name : inputs) writer.add_string(kNodeInput, name);
  for (const std::string& name : outputs) writer.add_string(kNodeOutput, name);
  writer.add_string(kOpType, std::string(op_type));
  for (const auto& [name, value] : attributes) writer.add_message(kNodeAttribute, encode_attribute(name, value));
  if (!domain.empty()) writer.add_string(kDomain, std::string(domain));
  if (!domain.empty() && domains_.emplace(domain).second) append_opset(header_, domain, 1);
  append(own(kNode, std::move(node)));
}

void Draft::move_last_node_before(std::string_view output) {
  std::ranges::rotate(find(kNode, output), graph_.end() - 1, graph_.end());
}

void Draft::set_node_input(std::string_view output, int position, const std::string& input) {
  Entry& node = *find(kNode, output);
  int seen = 0;
  const auto message = changed(node.message, [&](int field, std::string_view) {
    return field == kNodeInput && seen++ == position ? std::optional(input) : std::nullopt;
  });
  if (message) node = own(kNode, *message);
}

void Draft::drop_unused_initializers() {
  std::set<std::string_view> used;
  std::set<std::string_view> computed;
  const auto note_uses = [&](int field, std::string_view message) {
    if (field == kNode) std::ranges::copy(fields_of(message, kNodeInput), std::inserter(used, used.end()));
    if (field == kOutput) std::ranges::copy(names_of(field, message), std::inserter(used, used.end()));
  };
  for (const Entry& entry : graph_) {
    note_uses(entry.field, entry.message);
    if (entry.field != kNode) continue;
    for_each_nested(entry.message, note_uses);
    std::ranges::copy(names_of(kNode, entry.message), std::inserter(computed, computed.end()));
  }
  const std::vector<std::string> true_inputs = inputs();
  std::vector<Entry> kept;
  std::ranges::copy_if(graph_, std::back_inserter(kept), [&](const Entry& entry) {
    if (entry.field != kInput && entry.field != kValueInfo && !is_initializer(entry.field)) return true;
    return std::ranges::any_of(names_of(entry.field, entry.message), [&](std::string_view name) {
      if (entry.field == kInput) return std::ranges::count(true_inputs, name) > 0;
      return used.contains(name) || computed.contains(name);
    });
  });
  graph_ = std::move(kept);
}

void Draft::rename(const std::string& from, const std::string& to) {
  for (Entry& entry : graph_) {
    if (auto message = Renamer{from, to}.entry(entry.field, entry.message))
      entry = own(entry.field, std::move(*message));
  }
  defined_.erase(from);
  defined_.insert(to);
}

void Draft::prune(bool keeps_other_domains) {
  std::map<std::string_view, const Entry*> producers;
  std::vector<std::string_view> wanted;
  for (const Entry& entry : graph_) {
    const bool is_kept = keeps_other_domains && entry.field == kNode && may_be_plugin(entry.message);
    for (const std::string_view name : names_of(entry.field, entry.message)) {
      if (entry.field == kNode && !name.empty()) producers[name] = &entry;
      if (entry.field == kOutput || is_kept) wanted.push_back(name);
    }
  }
  const auto want_inputs = [&](int field, std::string_view message) {
    if (field == kNode) std::ranges::copy(fields_of(message, kNodeInput), std::back_inserter(wanted));
    if (field == kOutput) std::ranges::copy(names_of(field, message), std::back_inserter(wanted));
  };
  std::set<const char*> needed;
  while (!wanted.empty()) {
    const auto producer = producers.find(wanted.back());
    wanted.pop_back();
    if (producer == producers.end() || !needed.insert(producer->second->message.data()).second) continue;
    want_inputs(kNode, producer->second->message);
    for_each_nested(producer->second->message, want_inputs);
  }
  std::erase_if(graph_, [&](const Entry& x) { return x.field == kNode && !needed.contains(x.message.data()); });
}

std::vector<std::byte> Draft::encode() const {
  std::size_t size = 0;
  for (const Entry& entry : graph_)
    size += field_header(entry.field, entry.message.size()).size() + entry.message.size();
  const std::string front = header_ + field_header(kGraph, size);
  std::vector<std::byte> bytes;
  bytes.reserve(front.size() + size);
  const auto write = [&](std::string_view text) {
    const auto span = std::as_bytes(std::span(text));
    bytes.insert(bytes.end(), span.begin(), span.end());
  };
  write(front);
  for (const Entry& entry : graph_) {
    write(field_header(entry.field, entry.message.size()));
    write(entry.message);
  }
  return bytes;
}

}  // namespace tiercel::onnx
