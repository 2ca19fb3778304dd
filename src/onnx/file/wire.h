#pragma once

#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "onnx/file/model.h"

/// What the readers of models and tensors share. They match a field's wire type along with its number, because
/// protozero asserts on a mismatch, and the file is untrusted.
namespace tiercel::onnx::proto {

using Reader = protozero::pbf_reader;

constexpr std::uint32_t varint(int field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::varint); }
constexpr std::uint32_t fixed32(int field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::fixed32); }
constexpr std::uint32_t fixed64(int field) { return protozero::tag_and_type(field, protozero::pbf_wire_type::fixed64); }
/// A string, a message or a packed list.
constexpr std::uint32_t delimited(int field) {
  return protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited);
}

/// For a field that is left out. A default view has a null address, which fmt would hand to memcpy.
constexpr std::string_view kNoText = "";  // NOLINT(readability-redundant-string-init)

inline std::string_view read_text(Reader& reader) {
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

/// Appends a repeated field, packed or not.
void read_integers(Reader& reader, Dims& into);
void read_floats(Reader& reader, std::vector<double>& into);
DType read_dtype(Reader& reader);

StoredTensor read_tensor(Reader reader, const Source& source);
StoredTensor read_sparse_tensor(Reader reader, const Source& source);

}  // namespace tiercel::onnx::proto
