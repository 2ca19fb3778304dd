#include "engine/file/dimension_names.h"

#include <protozero/pbf_reader.hpp>

#include "core/fail.h"

namespace tiercel::detail {
namespace {

/// The strings or messages that one field of a message holds.
std::vector<protozero::data_view> entries_of(protozero::data_view message, protozero::pbf_tag_type field) {
  std::vector<protozero::data_view> entries;
  protozero::pbf_reader reader(message);
  while (reader.next(field, protozero::pbf_wire_type::length_delimited)) entries.push_back(reader.get_view());
  return entries;
}

protozero::data_view entry_of(protozero::data_view message, protozero::pbf_tag_type field) {
  const std::vector<protozero::data_view> entries = entries_of(message, field);
  return entries.empty() ? protozero::data_view("") : entries.back();
}

}  // namespace

std::map<std::string, std::vector<std::string>> dimension_names_of(std::span<const std::byte> model) try {
  // The numbers of the fields in onnx.proto.
  constexpr protozero::pbf_tag_type kGraph = 7, kInput = 11, kOutput = 12, kName = 1, kType = 2, kTensorType = 1,
                                    kShape = 2, kDim = 1, kDimParam = 2;
  const protozero::data_view graph = entry_of({reinterpret_cast<const char*>(model.data()), model.size()}, kGraph);
  std::map<std::string, std::vector<std::string>> by_tensor;
  for (const protozero::pbf_tag_type side : {kInput, kOutput}) {
    for (const protozero::data_view value : entries_of(graph, side)) {
      const protozero::data_view shape = entry_of(entry_of(entry_of(value, kType), kTensorType), kShape);
      std::vector<std::string> names;
      for (const protozero::data_view dim : entries_of(shape, kDim)) names.emplace_back(entry_of(dim, kDimParam));
      by_tensor.emplace(entry_of(value, kName), std::move(names));
    }
  }
  return by_tensor;
} catch (const protozero::exception&) {
  fail(ErrorCode::invalid_model, "the model is damaged: it is not valid protobuf; export it again");
}

}  // namespace tiercel::detail
