#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "tiercel/error.h"
#include "tiercel/tensor.h"

/// Errors, files and host tensors. The core's own helpers are not part of its public interface.
namespace tiercel::vision {

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw Error(code, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

/// Runs `body`, and makes an Error of running out of memory.
template <typename Body>
decltype(auto) guarded(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the host ran out of memory; free some, or use smaller images");
  }
}

/// A regular file, or its first bytes.
std::vector<std::uint8_t> read_file(const std::filesystem::path& path,
                                    std::uintmax_t most = std::numeric_limits<std::uintmax_t>::max());
/// Leaves either the old file or the whole new one.
void replace_file(const std::filesystem::path& path, std::span<const std::uint8_t> bytes);

std::string lower_case(std::string text);
inline std::string extension_of(const std::filesystem::path& path) { return lower_case(path.extension()); }

/// "[1, 3, ?]", with a question mark for -1.
std::string format_dims(const Dims& dims);
std::int64_t element_count(const Dims& dims);

// For the types that exporters give their models' inputs and outputs. The tensors lie on the host.
double element_at(const TensorView& tensor, std::int64_t position);
void set_element(const TensorView& tensor, std::int64_t position, double value);
Tensor converted(const TensorView& tensor, DType dtype);

}  // namespace tiercel::vision
