#include "engine/file/file_kind.h"

#include <array>

namespace tiercel::detail {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view prefix;
  std::string_view meaning;
};

constexpr std::string_view kTensorRt =
    "a TensorRT plan, whose format is closed; build an engine from the ONNX model with: tiercel build MODEL.onnx -o "
    "MODEL.engine";
constexpr std::string_view kPickle = "a Python pickle, perhaps a PyTorch checkpoint; export it with torch.onnx.export";

// An ONNX file starts with a protobuf tag of ModelProto, which none of these is.
constexpr std::array kSignatures = std::to_array<Signature>({
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with: git lfs pull"},
    {"PK\x03\x04", "a zip archive, perhaps a PyTorch checkpoint; export such a model with torch.onnx.export"},
    {"\x80\x02", kPickle},
    {"\x80\x03", kPickle},
    {"\x80\x04", kPickle},
    {"\x80\x05", kPickle},
    {"ftrt", kTensorRt},
    {"ptrt", kTensorRt},
    {"GGUF", "a GGUF file; export the model to ONNX"},
    {"\x89HDF", "an HDF5 file, perhaps a Keras model; export it to ONNX"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x1f\x8b", "compressed with gzip; unpack it"},
});

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

bool starts_with(std::span<const std::byte> bytes, std::string_view prefix) {
  return as_text(bytes).starts_with(prefix);
}

std::optional<std::string_view> recognise_mistake(std::span<const std::byte> start) {
  if (start.empty()) return "empty; download or export it again";
  std::string_view text = as_text(start).substr(0, 64);
  for (const Signature& signature : kSignatures) {
    if (text.starts_with(signature.prefix)) return signature.meaning;
  }
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  for (const std::string_view tag : {"<!DOCTYPE"sv, "<!doctype"sv, "<html"sv, "<HTML"sv, "<?xml"sv}) {
    if (text.starts_with(tag)) return "a web page, perhaps a server's error message; download the file itself";
  }
  return std::nullopt;
}

}  // namespace tiercel::detail
