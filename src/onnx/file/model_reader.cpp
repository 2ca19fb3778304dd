#include <algorithm>
#include <set>
#include <utility>

#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/wire.h"

namespace tiercel::onnx::proto {
namespace {

std::string_view read_domain(Reader& reader) {
  const std::string_view domain = read_text(reader);
  return domain == "ai.onnx" ? "" : domain;
}

void read_opset(Reader reader, Opsets& into) {
  std::string_view domain = kNoText;
  std::int64_t version = 0;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case delimited(1): domain = read_domain(reader); break;
      case varint(2): version = reader.get_int64(); break;
      default: reader.skip();
    }
  }
  into[domain] = std::max(into[domain], version);
}

Dimension read_dimension(Reader reader) {
  Dimension dimension{.name = kNoText};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1): dimension.value = reader.get_int64(); break;
      case delimited(2): dimension.name = read_text(reader); break;
      default: reader.skip();
    }
  }
  return dimension;
}

/// The next field of that number which holds a message.
bool next_message(Reader& reader, int field) { return reader.next(field, protozero::pbf_wire_type::length_delimited); }

void read_tensor_type(Reader reader, ValueInfo& info) {
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1): info.dtype = read_dtype(reader); break;
      case delimited(2): {
        std::vector<Dimension>& shape = info.shape.emplace();
        for (Reader dims = reader.get_message(); next_message(dims, 1);) {
          shape.push_back(read_dimension(dims.get_message()));
        }
        break;
      }
      default: reader.skip();
    }
  }
}

void read_type(Reader reader, ValueInfo& info) {
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case delimited(1): read_tensor_type(reader.get_message(), info); continue;
      case delimited(4): info.other_kind = "sequence"; break;
      case delimited(5): info.other_kind = "map"; break;
      case delimited(7): info.other_kind = "opaque value"; break;
      case delimited(8): info.other_kind = "sparse tensor"; break;
      case delimited(9): {
        Reader optional = reader.get_message();
        reader = next_message(optional, 1) ? optional.get_message() : Reader();
        continue;
      }
      default: break;
    }
    reader.skip();
  }
}

ValueInfo read_value_info(Reader reader) {
  ValueInfo info{.name = kNoText};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case delimited(1): info.name = read_text(reader); break;
      case delimited(2): read_type(reader.get_message(), info); break;
      default: reader.skip();
    }
  }
  return info;
}

class ModelReader {
 public:
  explicit ModelReader(const Source& source) : source_(source), stored_bytes_(source.model.data.size()) {
    if (!source.open_external) return;
    source_.open_external = [this, &source](const std::string& location) {
      Bytes file = source.open_external(location);
      if (locations_.insert(location).second) stored_bytes_ += file.data.size();
      return file;
    };
  }

  StoredModel model(Reader reader) {
    StoredModel result;
    bool has_graph = false;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case delimited(7):
          result.graph = graph(reader.get_message());
          has_graph = true;
          break;
        case delimited(8): read_opset(reader.get_message(), result.opsets); break;
        case delimited(25): result.functions.insert(function(reader.get_message())); break;
        default: reader.skip();
      }
    }
    if (!has_graph) fail(ErrorCode::invalid_model, "it is not an ONNX model: it holds no graph");
    if (result.opsets.empty()) fail(ErrorCode::invalid_model, "it names no opset, and may have been cut short");
    result.stored_bytes = stored_bytes_;
    return result;
  }

 private:
  StoredTensor counted(StoredTensor tensor) {
    unpacked_bytes_ += static_cast<double>(tensor.data.bytes());
    if (unpacked_bytes_ > kMostUnpackedBytes + (kMostExpansion * static_cast<double>(stored_bytes_))) {
      fail(ErrorCode::out_of_memory,
           "with tensor '{}', its {} bytes unpack to more than {:.1f} GB; store such tensors in full", tensor.name,
           stored_bytes_, unpacked_bytes_ / 1e9);
    }
    return tensor;
  }

  Graph graph(Reader reader) {
    if (++depth_ > kDeepestNesting) {
      fail(ErrorCode::invalid_model, "its subgraphs are nested more than {} deep", kDeepestNesting);
    }
    Graph result;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case delimited(1): result.nodes.push_back(node(reader.get_message())); break;
        case delimited(5): result.initializers.push_back(counted(read_tensor(reader.get_message(), source_))); break;
        case delimited(11): result.inputs.push_back(read_value_info(reader.get_message())); break;
        case delimited(12): result.outputs.push_back(read_value_info(reader.get_message())); break;
        case delimited(15):
          result.initializers.push_back(counted(read_sparse_tensor(reader.get_message(), source_)));
          break;
        default: reader.skip();
      }
    }
    --depth_;
    sort_nodes(result);
    return result;
  }

  Node node(Reader reader) {
    Node result{kNoText, kNoText, kNoText, kNoText};
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case delimited(1): result.inputs.push_back(read_text(reader)); break;
        case delimited(2): result.outputs.push_back(read_text(reader)); break;
        case delimited(3): result.name = read_text(reader); break;
        case delimited(4): result.op_type = read_text(reader); break;
        case delimited(5): result.attributes.push_back(attribute(reader.get_message())); break;
        case delimited(7): result.domain = read_domain(reader); break;
        case delimited(8): result.overload = read_text(reader); break;
        default: reader.skip();
      }
    }
    return result;
  }

  Attribute attribute(Reader reader) {
    constexpr std::int64_t kFloat = 1;
    constexpr std::int64_t kInt = 2;
    constexpr std::int64_t kString = 3;
    Attribute result{kNoText, kNoText};
    std::int64_t type = 0;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case delimited(1): result.name = read_text(reader); break;
        case fixed32(2):
        case fixed32(7):
        case delimited(7): read_floats(reader, result.reals); break;
        case varint(3):
        case varint(8):
        case delimited(8): read_integers(reader, result.integers); break;
        case delimited(4):
        case delimited(9): result.texts.push_back(read_text(reader)); break;
        case delimited(5): result.tensor = counted(read_tensor(reader.get_message(), source_)); break;
        case delimited(6): result.graph = std::make_shared<Graph>(graph(reader.get_message())); break;
        case varint(20): type = reader.get_int64(); break;
        case delimited(21): result.reference = read_text(reader); break;
        case delimited(22): result.tensor = counted(read_sparse_tensor(reader.get_message(), source_)); break;
        default: reader.skip();
      }
    }
    // Writers built on proto3 leave out a value that is zero or empty.
    if (type == kFloat) result.reals.resize(1);
    if (type == kInt) result.integers.resize(1);
    if (type == kString) result.texts.resize(1, kNoText);
    return result;
  }

  std::pair<std::string, Function> function(Reader reader) {
    Node signature{kNoText, kNoText, kNoText, kNoText};
    Function result;
    while (reader.next()) {
      switch (reader.tag_and_type()) {
        case delimited(1): signature.op_type = read_text(reader); break;
        case delimited(4): result.body.inputs.push_back({.name = read_text(reader)}); break;
        case delimited(5): result.body.outputs.push_back({.name = read_text(reader)}); break;
        case delimited(7): result.body.nodes.push_back(node(reader.get_message())); break;
        case delimited(9): read_opset(reader.get_message(), result.opsets); break;
        case delimited(10): signature.domain = read_domain(reader); break;
        case delimited(11): result.defaults.push_back(attribute(reader.get_message())); break;
        case delimited(13): signature.overload = read_text(reader); break;
        default: reader.skip();
      }
    }
    sort_nodes(result.body);
    return {function_key(signature), std::move(result)};
  }

  Source source_;
  std::set<std::string> locations_;
  std::size_t stored_bytes_;
  double unpacked_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace

std::string Node::qualified_type() const {
  return domain.empty() ? std::string(op_type) : fmt::format("{}.{}", domain, op_type);
}

std::string_view Node::label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }

std::string function_key(const Node& call) { return fmt::format("{}:{}", call.qualified_type(), call.overload); }

StoredModel read_model(const Source& source) {
  const std::string_view bytes(reinterpret_cast<const char*>(source.model.data.data()), source.model.data.size());
  try {
    return ModelReader(source).model(Reader(bytes.data(), bytes.size()));
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorCode::invalid_model, "it is truncated, or is not an ONNX model: a field runs past the end");
  } catch (const protozero::exception& error) {
    fail(ErrorCode::invalid_model, "it is corrupt, or is not an ONNX model ({})", error.what());
  }
}

}  // namespace tiercel::onnx::proto
