#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// An ONNX file as a file: what can be told or changed without importing its graph.
namespace tiercel {

/// What an engine file starts with, and no ONNX file does.
constexpr std::string_view kEngineMagic = "TIERCEL\x1a";

/// Judges by the contents, and reads only the outermost fields. What cannot be read is no model.
bool is_model_file(const std::filesystem::path& path);

/// The files in which a model keeps its external data. None where `path` is not an ONNX model.
std::vector<std::filesystem::path> external_data_of(const std::filesystem::path& path);

/// The model's own `metadata_props`.
std::map<std::string, std::string> metadata_of(std::span<const std::byte> bytes);

/// A tensor whose elements lie in a file as they would in memory. Nothing here has been checked.
struct RawTensor {
  std::int32_t element_type = 0;
  std::vector<std::uint64_t> dims;
  std::string location;  ///< Of its external file. Empty for the model's own.
  std::size_t offset = 0;
};

/// The initializers and attributes of all its graphs and functions that are stored in that way.
std::vector<RawTensor> raw_tensors_of(std::span<const std::byte> bytes);

/// Whether any of its graphs or functions has an operator that quantises, or works on quantised tensors.
bool has_quantized_nodes(std::span<const std::byte> bytes);

/// A copy without the doc strings, and without any metadata but the model's own. Exporters put stack traces and source
/// paths there. Empty where there is nothing to remove.
std::vector<std::byte> without_exporter_notes(std::span<const std::byte> bytes);

}  // namespace tiercel
