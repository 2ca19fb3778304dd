#include "onnx/file/fields.h"

#include <protozero/pbf_writer.hpp>

#include "onnx/file/wire.h"

namespace tiercel::onnx {

void for_each_field(std::string_view message,
                    const std::function<void(int, std::string_view, std::string_view)>& visit) {
  proto::Reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    const bool is_delimited = reader.wire_type() == protozero::pbf_wire_type::length_delimited;
    const int field = is_delimited ? static_cast<int>(reader.tag()) : 0;
    std::string_view contents;
    if (is_delimited) {
      contents = proto::read_text(reader);
    } else {
      reader.skip();
    }
    visit(field, contents, {start, reader.data().data()});
  }
}

std::vector<std::string_view> fields_of(std::string_view message, int wanted) {
  std::vector<std::string_view> found;
  for_each_field(message, [&](int field, std::string_view contents, std::string_view) {
    if (field == wanted) found.push_back(contents);
  });
  return found;
}

std::string field_header(int field, std::size_t size) {
  std::string header;
  protozero::add_varint_to_buffer(&header, proto::delimited(field));
  protozero::add_varint_to_buffer(&header, size);
  return header;
}

std::optional<std::string> changed(std::string_view message, const Change& change) {
  std::optional<std::string> result;
  for_each_field(message, [&](int field, std::string_view contents, std::string_view whole) {
    if (const std::optional<std::string> other = change(field, contents)) {
      if (!result) result.emplace(message.data(), whole.data());
      *result += field_header(field, other->size()) + *other;
    } else if (result) {
      *result += whole;
    }
  });
  return result;
}

Dims integers_of(std::string_view message, unsigned field) {
  Dims numbers;
  proto::Reader reader(message.data(), message.size());
  while (reader.next(field)) {
    if (reader.tag_and_type() == proto::varint(static_cast<int>(field)) ||
        reader.tag_and_type() == proto::delimited(static_cast<int>(field))) {
      proto::read_integers(reader, numbers);
    } else {
      reader.skip();
    }
  }
  return numbers;
}

}  // namespace tiercel::onnx
