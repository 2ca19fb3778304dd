#include "core/system/model_file.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <set>
#include <string_view>

#include "core/fail.h"
#include "core/system/files.h"

namespace tiercel {
namespace {

namespace fs = std::filesystem;
using protozero::pbf_wire_type;

/// What a field holds: one of onnx.proto's messages that can lead to a note or a tensor, or something else.
enum class Content : std::uint8_t {
  other,
  note,
  model,
  metadata,
  training,
  function,
  graph,
  node,
  attribute,
  value,
  sparse_tensor,
  tensor,
  external_entry
};

struct Member {
  Content parent;
  std::uint32_t number;
  Content content;
};

constexpr std::uint32_t kGraphField = 7;
using enum Content;
constexpr auto kMembers = std::to_array<Member>({
    {model, 6, note},
    {model, kGraphField, graph},
    {model, 14, metadata},
    {model, 20, training},
    {model, 25, function},
    {training, 1, graph},
    {training, 2, graph},
    {function, 7, node},
    {function, 8, note},
    {function, 11, attribute},
    {function, 12, value},
    {function, 14, note},
    {graph, 1, node},
    {graph, 5, tensor},
    {graph, 10, note},
    {graph, 11, value},
    {graph, 12, value},
    {graph, 13, value},
    {graph, 16, note},
    {graph, 15, sparse_tensor},
    {node, 5, attribute},
    {node, 6, note},
    {node, 9, note},
    {attribute, 5, tensor},
    {attribute, 6, graph},
    {attribute, 10, tensor},
    {attribute, 11, graph},
    {attribute, 13, note},
    {attribute, 22, sparse_tensor},
    {attribute, 23, sparse_tensor},
    {value, 3, note},
    {value, 4, note},
    {sparse_tensor, 1, tensor},
    {tensor, 12, note},
    {sparse_tensor, 2, tensor},
    {tensor, 13, external_entry},
    {tensor, 16, note},
});

struct Field {
  std::uint32_t number = 0;
  Content content = other;
  std::string_view whole;  ///< With its tag.
  std::string_view body;   ///< Of a string or a message.

  [[nodiscard]] bool has_members() const { return std::ranges::count(kMembers, content, &Member::parent) > 0; }
};

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename Visit>
void for_each_field(Content parent, std::string_view message, int depth, const Visit& visit) {
  // The importer allows 64 graphs within one another, and each takes three levels.
  constexpr int kDeepest = 256;
  if (depth > kDeepest) fail(ErrorCode::invalid_model, "the model's graphs are nested too deeply");
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
      Field field{.number = reader.tag()};
      if (reader.wire_type() == pbf_wire_type::length_delimited) {
        const protozero::data_view body = reader.get_view();
        field.body = {body.data(), body.size()};
        for (const Member& member : kMembers) {
          if (member.parent == parent && member.number == field.number) field.content = member.content;
        }
      } else {
        reader.skip();
      }
      field.whole = {start, reader.data().data()};
      visit(field);
    }
  } catch (const protozero::exception&) {
    fail(ErrorCode::invalid_model, "the model is damaged: it is not valid protobuf; export it again");
  }
}

std::pair<std::string, std::string> key_and_value(std::string_view entry) {
  std::pair<std::string, std::string> pair;
  for_each_field(other, entry, 0, [&](const Field& field) {
    if (field.number == 1) pair.first = field.body;
    if (field.number == 2) pair.second = field.body;
  });
  return pair;
}

void find_locations(Content parent, std::string_view message, int depth, std::set<std::string>& locations) {
  for_each_field(parent, message, depth, [&](const Field& field) {
    if (field.has_members()) find_locations(field.content, field.body, depth + 1, locations);
    if (field.content != external_entry) return;
    if (const auto [key, location] = key_and_value(field.body); key == "location") locations.insert(location);
  });
}

std::optional<RawTensor> read_raw_tensor(std::string_view message, const char* file_start) {
  constexpr std::uint32_t kDims = 1, kDataType = 2, kFloatData = 4, kRawData = 9;
  RawTensor raw;
  std::optional<std::size_t> own_offset;
  for_each_field(tensor, message, 0, [&](const Field& field) {
    protozero::pbf_reader reader(field.whole.data(), field.whole.size());
    reader.next();
    const bool is_number = reader.wire_type() == pbf_wire_type::varint;
    if (field.number == kDataType && is_number) raw.element_type = reader.get_int32();
    if (field.number == kDims && is_number) raw.dims.push_back(reader.get_uint64());
    if (field.body.empty()) return;
    if (field.number == kDims) {
      for (const std::uint64_t dim : reader.get_packed_uint64()) raw.dims.push_back(dim);
    }
    if (field.number == kFloatData || field.number == kRawData) own_offset = field.body.data() - file_start;
    if (field.content != external_entry) return;
    const auto [key, text] = key_and_value(field.body);
    if (key == "location") raw.location = text;
    if (key == "offset") std::from_chars(text.data(), text.data() + text.size(), raw.offset);
  });
  if (own_offset) return RawTensor{raw.element_type, std::move(raw.dims), "", *own_offset};
  return raw.location.empty() ? std::nullopt : std::optional(std::move(raw));
}

void find_raw_tensors(Content parent, std::string_view message, int depth, const char* file_start,
                      std::vector<RawTensor>& found) {
  for_each_field(parent, message, depth, [&](const Field& field) {
    if (field.content == tensor) {
      if (std::optional<RawTensor> raw = read_raw_tensor(field.body, file_start)) found.push_back(std::move(*raw));
    } else if (field.has_members()) {
      find_raw_tensors(field.content, field.body, depth + 1, file_start, found);
    }
  });
}

bool is_quantized_operator(std::string_view type) {
  const auto holds = [&](std::string_view part) { return type.find(part) != std::string_view::npos; };
  return std::ranges::any_of(std::array{"uantize", "QLinear", "QGemm", "QAttention", "MatMulInteger", "ConvInteger",
                                        "MatMulNBits", "MatMulBnb4"},
                             holds);
}

bool finds_quantized_node(Content parent, std::string_view message, int depth) {
  constexpr std::uint32_t kOpTypeField = 4;
  bool found = false;
  for_each_field(parent, message, depth, [&](const Field& field) {
    found = found || (parent == node && field.number == kOpTypeField && is_quantized_operator(field.body)) ||
            (field.has_members() && finds_quantized_node(field.content, field.body, depth + 1));
  });
  return found;
}

/// A new tag and length, or a part of the old file. The weights are copied only once, when the pieces are joined.
struct Piece {
  std::string header;
  std::string_view kept;
};

/// Gives the size of what it adds.
std::size_t strip(Content parent, std::string_view message, int depth, std::vector<Piece>& pieces) {
  std::size_t size = 0;
  for_each_field(parent, message, depth, [&](const Field& field) {
    // onnx.load records the model's folder under this key.
    if (field.content == note || (field.content == external_entry && key_and_value(field.body).first == "basepath")) {
      return;
    }
    const std::size_t first = pieces.size();
    pieces.emplace_back();
    const std::size_t left =
        field.has_members() ? strip(field.content, field.body, depth + 1, pieces) : field.body.size();
    if (left == field.body.size()) {
      pieces.resize(first + 1);
      pieces[first].kept = field.whole;
      size += field.whole.size();
      return;
    }
    std::string& header = pieces[first].header;
    protozero::add_varint_to_buffer(&header, protozero::tag_and_type(field.number, pbf_wire_type::length_delimited));
    protozero::add_varint_to_buffer(&header, left);
    size += header.size() + left;
  });
  return size;
}

/// Each of a ModelProto's fields is a number or has a length, and the last ends with the file.
bool has_model_fields(const InputFile& file) {
  constexpr std::uint64_t kHighestField = 63;
  bool has_graph = false;
  for (std::size_t offset = 0; offset < file.size();) {
    std::array<char, 2 * std::size_t{protozero::max_varint_length}> head{};
    const std::size_t count = std::min(head.size(), file.size() - offset);
    file.read(offset, std::as_writable_bytes(std::span(head).first(count)));
    const char* next = head.data();
    const std::uint64_t key = protozero::decode_varint(&next, head.data() + count);
    const std::uint64_t amount = protozero::decode_varint(&next, head.data() + count);
    const std::uint64_t number = key >> 3U;
    const auto type = static_cast<pbf_wire_type>(key & 7U);
    offset += next - head.data();
    if (number == 0 || number > kHighestField) return false;
    if (type == pbf_wire_type::varint) continue;
    if (type != pbf_wire_type::length_delimited || amount > file.size() - offset) return false;
    has_graph |= number == kGraphField;
    offset += amount;
  }
  return has_graph;
}

}  // namespace

bool is_model_file(const fs::path& path) {
  std::error_code missing;
  try {
    return fs::is_regular_file(path, missing) && has_model_fields(InputFile(path));
  } catch (const Error&) {
    return false;
  } catch (const protozero::exception&) {
    return false;
  }
}

std::vector<fs::path> external_data_of(const fs::path& path) {
  if (!is_model_file(path)) return {};
  const std::vector<std::byte> bytes = InputFile(path).read_all();
  std::set<std::string> locations;
  try {
    find_locations(model, text_of(bytes), 0, locations);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what a damaged model names before the damage still counts.
  }
  std::vector<fs::path> files;
  files.reserve(locations.size());
  for (const std::string& location : locations) files.push_back(path.parent_path() / location);
  return files;
}

std::map<std::string, std::string> metadata_of(std::span<const std::byte> bytes) {
  std::map<std::string, std::string> entries;
  for_each_field(model, text_of(bytes), 0, [&](const Field& field) {
    if (field.content != metadata) return;
    auto [key, text] = key_and_value(field.body);
    entries[key] = std::move(text);
  });
  return entries;
}

std::vector<RawTensor> raw_tensors_of(std::span<const std::byte> bytes) {
  std::vector<RawTensor> found;
  find_raw_tensors(model, text_of(bytes), 0, text_of(bytes).data(), found);
  return found;
}

bool has_quantized_nodes(std::span<const std::byte> bytes) { return finds_quantized_node(model, text_of(bytes), 0); }

std::vector<std::byte> without_exporter_notes(std::span<const std::byte> bytes) {
  std::vector<Piece> pieces;
  const std::size_t size = strip(model, text_of(bytes), 0, pieces);
  if (size == bytes.size()) return {};
  std::vector<std::byte> stripped;
  stripped.reserve(size);
  for (const Piece& piece : pieces) {
    const auto part = std::as_bytes(std::span(piece.header.empty() ? piece.kept : std::string_view(piece.header)));
    stripped.insert(stripped.end(), part.begin(), part.end());
  }
  return stripped;
}

}  // namespace tiercel
