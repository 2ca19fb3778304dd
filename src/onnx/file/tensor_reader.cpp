#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/file/import_limits.h"
#include "onnx/file/wire.h"

namespace tiercel::onnx::proto {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is used in place");

/// A TensorProto as it stands in the file.
struct TensorFields {
  std::string_view name = kNoText;
  DType dtype{};
  Dims dims;
  std::optional<Bytes> raw;
  Dims integers;
  std::vector<double> reals;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

bool is_packed(const Reader& reader) { return reader.wire_type() == protozero::pbf_wire_type::length_delimited; }

void read_entry(Reader reader, std::map<std::string_view, std::string_view>& into) {
  std::string_view key = kNoText;
  std::string_view value = kNoText;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case delimited(1): key = read_text(reader); break;
      case delimited(2): value = read_text(reader); break;
      default: reader.skip();
    }
  }
  into[key] = value;
}

TensorFields read_fields(Reader reader, const Source& source) {
  TensorFields stored;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case varint(1):
      case delimited(1): read_integers(reader, stored.dims); break;
      case varint(2): stored.dtype = read_dtype(reader); break;
      case fixed32(4):
      case delimited(4): read_floats(reader, stored.reals); break;
      case varint(5):
      case delimited(5):
      case varint(7):
      case delimited(7):
      case varint(11):
      case delimited(11): read_integers(reader, stored.integers); break;
      case delimited(8): stored.name = read_text(reader); break;
      case delimited(9): {
        const std::string_view bytes = read_text(reader);
        stored.raw = Bytes{std::as_bytes(std::span(bytes)), source.model.owner};
        break;
      }
      case fixed64(10): stored.reals.push_back(reader.get_double()); break;
      case delimited(10):
        for (const double value : reader.get_packed_double()) stored.reals.push_back(value);
        break;
      case delimited(13): read_entry(reader.get_message(), stored.external); break;
      case varint(14): stored.is_external = reader.get_int64() == 1; break;
      default: reader.skip();
    }
  }
  return stored;
}

std::size_t external_number(const TensorFields& stored, std::string_view key, std::size_t otherwise) {
  const auto entry = stored.external.find(key);
  if (entry == stored.external.end()) return otherwise;
  const std::string_view text = entry->second;
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    fail(ErrorCode::invalid_model, "tensor '{}' gives '{}' as the {} of its external data", stored.name, text, key);
  }
  return value;
}

Bytes external_bytes(const TensorFields& stored, std::size_t expected, const Source& source) {
  const auto entry = stored.external.find("location");
  if (entry == stored.external.end()) {
    fail(ErrorCode::invalid_model, "tensor '{}' has external data, but names no file", stored.name);
  }
  const std::string location(entry->second);
  if (!source.open_external) {
    fail(ErrorCode::invalid_argument, "tensor '{}' is kept in the file '{}'; give the model's path, not its bytes",
         stored.name, location);
  }
  const Bytes file = source.open_external(location);
  const std::size_t offset = external_number(stored, "offset", 0);
  const std::size_t length = external_number(stored, "length", expected);
  if (offset > file.data.size() || length > file.data.size() - offset) {
    fail(ErrorCode::invalid_model, "tensor '{}' needs {} bytes at offset {} of '{}', which has only {}", stored.name,
         length, offset, location, file.data.size());
  }
  return {file.data.subspan(offset, length), file.owner};
}

void check_count(const TensorFields& stored, std::size_t given, std::size_t expected, std::string_view unit) {
  if (given != expected) {
    fail(ErrorCode::invalid_model, "tensor '{}' holds {} {}, but its type and shape need {}", stored.name, given, unit,
         expected);
  }
}

/// Spreads a stream of narrow elements, lowest bits first, to one in each byte.
Array unpacked(const Dims& dims, std::span<const std::byte> stream, unsigned bits) {
  Array result(DType::uint8, dims);
  for (std::size_t i = 0; i < result.bytes(); ++i) {
    const std::size_t byte = i * bits / 8;
    auto window = std::to_integer<unsigned>(stream[byte]);
    if (byte + 1 < stream.size()) window |= std::to_integer<unsigned>(stream[byte + 1]) << 8U;
    result.data<std::uint8_t>()[i] = (window >> (i * bits % 8)) & ((1U << bits) - 1);
  }
  return result;
}

std::size_t packed_size(const TensorFields& stored) {
  return ((static_cast<std::size_t>(element_count(stored.dims)) * bit_width(stored.dtype)) + 7) / 8;
}

Array from_bytes(const TensorFields& stored, const Bytes& bytes) {
  check_count(stored, bytes.data.size(), packed_size(stored), "bytes");
  if (bit_width(stored.dtype) < 8) return unpacked(stored.dims, bytes.data, bit_width(stored.dtype));
  const DType dtype = storage_type(stored.dtype);
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data.data()) % item_size(dtype) == 0;
  if (is_aligned && bytes.owner && dtype != DType::boolean) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): an Array is written only while it is being filled.
    return {dtype, stored.dims, std::shared_ptr<std::byte>(bytes.owner, const_cast<std::byte*>(bytes.data.data()))};
  }
  Array result(dtype, stored.dims);
  std::copy_n(bytes.data.data(), bytes.data.size(), result.data());  // Unlike `ranges::copy`, it is always a memmove.
  for (std::int64_t i = 0; dtype == DType::boolean && i < result.size(); ++i) result.set(i, result.get(i));
  return result;
}

Array from_lists(const TensorFields& stored) {
  const auto count = static_cast<std::size_t>(element_count(stored.dims));
  if (stored.dtype == DType::float32 || stored.dtype == DType::float64) {
    check_count(stored, stored.reals.size(), count, "values");
    Array result(stored.dtype, stored.dims);
    for (std::int64_t i = 0; i < result.size(); ++i) result.set(i, stored.reals[i]);
    return result;
  }
  // Every other type is listed by its bits: an element to an entry, or a byte's worth of 4- or 2-bit elements.
  const unsigned bits = bit_width(stored.dtype);
  const std::size_t entry_size = item_size(storage_type(stored.dtype));
  const bool shares_entries = bits == 2 || bits == 4;
  check_count(stored, stored.integers.size(), shares_entries ? packed_size(stored) : count, "values");
  std::vector<std::byte> bytes(stored.integers.size() * entry_size);
  for (std::size_t i = 0; i < stored.integers.size(); ++i) {
    std::memcpy(&bytes[i * entry_size], &stored.integers[i], entry_size);
  }
  return bits == 6 ? unpacked(stored.dims, bytes, 8) : from_bytes(stored, {bytes, nullptr});
}

/// The dense position of a sparse tensor's entry, whose index is either that or one coordinate for each axis.
std::int64_t dense_position(const Array& indices, std::int64_t entry, const Array& dense) {
  const Dims extents = indices.dims().size() == 1 ? Dims{dense.size()} : dense.dims();
  std::int64_t position = 0;
  for (std::int64_t axis = 0; axis < std::ssize(extents); ++axis) {
    const std::int64_t at = indices.get((entry * std::ssize(extents)) + axis).integer();
    if (at < 0 || at >= extents[axis]) fail(ErrorCode::invalid_model, "a sparse tensor has an index out of range");
    position = (position * extents[axis]) + at;
  }
  return position;
}

}  // namespace

void read_integers(Reader& reader, Dims& into) {
  if (!is_packed(reader)) {
    into.push_back(reader.get_int64());
    return;
  }
  for (const std::int64_t value : reader.get_packed_int64()) into.push_back(value);
}

void read_floats(Reader& reader, std::vector<double>& into) {
  if (!is_packed(reader)) {
    into.push_back(reader.get_float());
    return;
  }
  for (const float value : reader.get_packed_float()) into.push_back(value);
}

DType read_dtype(Reader& reader) { return to_dtype(reader.get_int64()); }

StoredTensor read_tensor(Reader reader, const Source& source) {
  TensorFields stored = read_fields(reader, source);
  if (!is_supported(stored.dtype)) return {stored.name, stored.dtype, {}};
  if (stored.is_external) stored.raw = external_bytes(stored, packed_size(stored), source);
  return {stored.name, stored.dtype, stored.raw ? from_bytes(stored, *stored.raw) : from_lists(stored)};
}

StoredTensor read_sparse_tensor(Reader reader, const Source& source) {
  StoredTensor values{kNoText};
  StoredTensor indices;
  Dims dims;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case delimited(1): values = read_tensor(reader.get_message(), source); break;
      case delimited(2): indices = read_tensor(reader.get_message(), source); break;
      case varint(3):
      case delimited(3): read_integers(reader, dims); break;
      default: reader.skip();
    }
  }
  if (!is_supported(values.dtype)) return values;
  const std::int64_t count = values.data.size();
  if (indices.dtype != DType::int64 ||
      (indices.data.dims() != Dims{count} && indices.data.dims() != Dims{count, std::ssize(dims)})) {
    fail(ErrorCode::invalid_model, "sparse tensor '{}' does not have an int64 index for each value", values.name);
  }
  if (element_count(dims) > kMostEvaluatedElements) {
    fail(ErrorCode::unsupported, "sparse tensor '{}' would have more than {} elements", values.name,
         kMostEvaluatedElements);
  }
  Array dense(values.data.dtype(), dims);
  std::fill_n(dense.data(), dense.bytes(), std::byte{0});
  for (std::int64_t i = 0; i < count; ++i) dense.set(dense_position(indices.data, i, dense), values.data.get(i));
  return {values.name, values.dtype, dense};
}

}  // namespace tiercel::onnx::proto
