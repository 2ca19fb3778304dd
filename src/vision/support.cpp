#include "vision/support.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <fstream>
#include <numeric>
#include <random>

namespace tiercel::vision {
namespace {

namespace fs = std::filesystem;

/// A float of 16 bits: a sign, an exponent, and a fraction of so many bits.
template <int kFractionBits>
struct Float16 {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr int kOne = 1 << kFractionBits;
  static constexpr int kInfinity = 0x8000 - kOne;

  explicit Float16(double value) {
    const double size = std::abs(value);
    const int exponent = std::clamp(std::ilogb(size), 1 - kBias, kBias + 1);
    // A fraction that rounds up to two carries into the exponent.
    const double rounded = std::nearbyint(std::ldexp(size, kFractionBits - exponent)) + (exponent + kBias - 1) * kOne;
    const int magnitude = std::isnan(value) ? kInfinity + 1 : static_cast<int>(std::min<double>(rounded, kInfinity));
    bits = static_cast<std::uint16_t>(magnitude + (std::signbit(value) ? 0x8000 : 0));
  }

  explicit operator double() const {
    const int magnitude = bits % 0x8000;
    const int exponent = std::max(magnitude / kOne, 1);
    double size = std::ldexp(magnitude - (exponent - 1) * kOne, exponent - kBias - kFractionBits);
    if (magnitude >= kInfinity) size = magnitude == kInfinity ? HUGE_VAL : std::nan("");
    return bits >= 0x8000 ? -size : size;
  }

  std::uint16_t bits;
};

template <typename Visit>
auto with_elements(const TensorView& tensor, Visit visit) {
  switch (tensor.dtype) {
    case DType::float32: return visit(static_cast<float*>(tensor.data));
    case DType::float64: return visit(static_cast<double*>(tensor.data));
    case DType::float16: return visit(static_cast<Float16<10>*>(tensor.data));
    case DType::bfloat16: return visit(static_cast<Float16<7>*>(tensor.data));
    case DType::int64: return visit(static_cast<std::int64_t*>(tensor.data));
    case DType::int32: return visit(static_cast<std::int32_t*>(tensor.data));
    case DType::int16: return visit(static_cast<std::int16_t*>(tensor.data));
    case DType::int8: return visit(static_cast<std::int8_t*>(tensor.data));
    case DType::uint8:
    case DType::boolean: return visit(static_cast<std::uint8_t*>(tensor.data));
    default:
      fail(ErrorCode::unsupported, "a pipeline's model cannot take or give {}; export it with float32 there",
           to_string(tensor.dtype));
  }
}

[[noreturn]] void refuse_file(const char* verb, const fs::path& path, const std::string& cause) {
  fail(ErrorCode::io, "cannot {} '{}': {}", verb, path.string(), cause);
}

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

std::vector<std::uint8_t> read_file(const fs::path& path, std::uintmax_t most) {
  std::error_code problem;
  const fs::file_status status = fs::status(path, problem);
  if (problem) refuse_file("read", path, problem.message());
  if (!fs::is_regular_file(status)) {
    refuse_file("read", path, fs::is_directory(status) ? "it is a folder" : "it is not a regular file");
  }
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) refuse_file("read", path, last_error());
  std::vector<std::uint8_t> bytes(std::min<std::uintmax_t>(file.tellg(), most));
  if (!file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    refuse_file("read", path, "it was cut short while it was open");
  }
  return bytes;
}

void replace_file(const fs::path& path, std::span<const std::uint8_t> bytes) {
  // A symbolic link is written through, and a device or a pipe is never replaced.
  std::error_code problem;
  const fs::path target = fs::exists(path, problem) ? fs::canonical(path, problem) : path;
  const fs::file_status old = fs::status(target, problem);
  if (fs::exists(old) && !fs::is_regular_file(old)) refuse_file("write", path, "it exists and is not a regular file");
  const fs::path part = target.parent_path() / fmt::format(".tiercel-{:08x}.part", std::random_device()());
  std::ofstream file(part, std::ios::binary);
  if (fs::exists(old)) fs::permissions(part, old.permissions(), problem);
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  if (file) file.close();
  if (file && std::rename(part.c_str(), target.c_str()) == 0) return;
  const std::string cause = last_error();
  fs::remove(part, problem);
  refuse_file("write", path, cause);
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

std::string format_dims(const Dims& dims) {
  std::string text;
  for (const std::int64_t dim : dims) text += (text.empty() ? "" : ", ") + (dim < 0 ? "?" : std::to_string(dim));
  return "[" + text + "]";
}

std::int64_t element_count(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
}

double element_at(const TensorView& tensor, std::int64_t position) {
  return with_elements(tensor, [&](const auto* elements) { return static_cast<double>(elements[position]); });
}

void set_element(const TensorView& tensor, std::int64_t position, double value) {
  with_elements(tensor, [&]<typename T>(T* elements) { elements[position] = static_cast<T>(value); });
}

Tensor converted(const TensorView& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape);
  const std::int64_t count = element_count(tensor.shape);
  for (std::int64_t i = 0; i < count; ++i) set_element(result, i, element_at(tensor, i));
  return result;
}

}  // namespace tiercel::vision
