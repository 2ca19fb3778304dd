#include "cli/inputs/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "core/system/files.h"

namespace tiercel::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMostAxes = 64;

constexpr auto kCodes = std::to_array<std::pair<std::string_view, DType>>({
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"b1", DType::boolean},
});

std::string code_of(DType dtype) {
  const auto* known = std::ranges::find(kCodes, dtype, &std::pair<std::string_view, DType>::second);
  return known != kCodes.end() ? std::string(known->first) : fmt::format("V{}", item_size(dtype));
}

class Parser {
 public:
  Parser(std::span<const std::byte> bytes, const std::string& name)
      : rest_(reinterpret_cast<const char*>(bytes.data()), bytes.size()), name_(name) {}

  Tensor parse(DType opaque_type) {
    if (rest_.starts_with("PK")) refuse("it is a zip archive, perhaps an .npz; save each array with numpy.save");
    if (!rest_.starts_with(kMagic)) refuse("it is not an .npy file; save the array with numpy.save");
    const int version = static_cast<unsigned char>(take(kMagic.size() + 2)[kMagic.size()]);
    if (version < 1 || version > 3) refuse(fmt::format("its format has the unknown version {}", version));
    std::uint32_t header_size = 0;
    const std::string_view size_field = take(version == 1 ? 2 : 4);
    std::memcpy(&header_size, size_field.data(), size_field.size());
    header_ = take(header_size);

    const std::string_view descr = between(value_of("descr"), '\'', '\'');
    const TensorView stored(rest_.data(), type_of(descr, opaque_type), shape_of(between(value_of("shape"), '(', ')')));
    if (stored.bytes() != rest_.size()) {
      refuse(fmt::format("its header promises {} bytes of data, and it has {}", stored.bytes(), rest_.size()));
    }
    Tensor tensor(stored.dtype, stored.shape);
    if (value_of("fortran_order").starts_with("True")) {
      transpose(tensor, rest_.data());
    } else {
      std::ranges::copy(rest_, tensor.data<char>());
    }
    if (descr.front() == '>') swap_bytes(tensor);
    return tensor;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    fail(ErrorCode::invalid_argument, "cannot read the array '{}': {}", name_, cause);
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) refuse("it is cut short inside its header");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  static std::string_view trimmed(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of(' '), text.size()));
  }

  /// The header from the value of `key` on.
  [[nodiscard]] std::string_view value_of(std::string_view key) const {
    const std::string quoted = fmt::format("'{}':", key);
    const std::size_t start = header_.find(quoted);
    if (start == std::string_view::npos) refuse(fmt::format("its header has no {}", key));
    return trimmed(header_.substr(start + quoted.size()));
  }

  [[nodiscard]] std::string_view between(std::string_view text, char open, char close) const {
    const std::size_t end = text.find(close, 1);
    if (!text.starts_with(open) || end == std::string_view::npos) refuse("it is not a plain array of numbers");
    return text.substr(1, end - 1);
  }

  [[nodiscard]] DType type_of(std::string_view descr, DType opaque_type) const {
    if (descr.size() > 1 && std::string_view("<>|=").find(descr.front()) != std::string_view::npos) {
      if (descr.substr(1) == code_of(opaque_type)) return opaque_type;
      for (const auto& [code, dtype] : kCodes) {
        if (descr.substr(1) == code) return dtype;
      }
    }
    refuse(fmt::format("Tiercel has no element type '{}'", descr.substr(0, 32)));
  }

  [[nodiscard]] Dims shape_of(std::string_view text) const {
    Dims shape;
    for (text = trimmed(text); !text.empty(); text = trimmed(text)) {
      std::int64_t dim = -1;
      const char* end = std::from_chars(text.data(), text.data() + text.size(), dim).ptr;
      if (dim < 0 || shape.size() == kMostAxes) refuse("its shape is malformed");
      shape.push_back(dim);
      text = trimmed(text.substr(static_cast<std::size_t>(end - text.data())));
      if (text.starts_with(',')) text.remove_prefix(1);
    }
    return shape;
  }

  /// Fills a row-major tensor from column-major data.
  static void transpose(const Tensor& tensor, const char* source) {
    const Dims& shape = tensor.shape();
    const std::size_t item = item_size(tensor.dtype());
    const std::size_t count = tensor.bytes() / item;
    for (std::size_t position = 0; position < count; ++position) {
      std::size_t rest = position;
      std::size_t target = 0;
      for (const std::int64_t dim : shape) {
        target = target * static_cast<std::size_t>(dim) + rest % static_cast<std::size_t>(dim);
        rest /= static_cast<std::size_t>(dim);
      }
      std::memcpy(tensor.data<char>() + target * item, source + position * item, item);
    }
  }

  static void swap_bytes(const Tensor& tensor) {
    const std::size_t item = item_size(tensor.dtype());
    const char* end = tensor.data<char>() + tensor.bytes();
    for (char* element = tensor.data<char>(); element != end; element += item) std::reverse(element, element + item);
  }

  std::string_view rest_;
  std::string_view header_;
  const std::string& name_;
};

}  // namespace

Tensor parse_npy(std::span<const std::byte> bytes, const std::string& name, DType opaque_type) {
  return Parser(bytes, name).parse(opaque_type);
}

Tensor read_npy(const std::string& path, DType opaque_type) {
  return parse_npy(InputFile(path).read_all(), path, opaque_type);
}

void write_npy(const std::string& path, const Tensor& tensor) {
  std::string dims;
  for (const std::int64_t dim : tensor.shape()) dims += fmt::format("{}, ", dim);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   item_size(tensor.dtype()) == 1 ? '|' : '<', code_of(tensor.dtype()), dims);
  constexpr std::size_t kPreamble = kMagic.size() + 4;
  constexpr std::size_t kAlignment = 64;
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ').push_back('\n');
  header.insert(0, std::string(kMagic) + std::string{1, 0, static_cast<char>(header.size() & 0xFFU),
                                                     static_cast<char>(header.size() >> 8U)});
  const std::array pieces{std::as_bytes(std::span(header)), std::span(tensor.data<const std::byte>(), tensor.bytes())};
  write_file_atomically(path, pieces);
}

}  // namespace tiercel::cli
