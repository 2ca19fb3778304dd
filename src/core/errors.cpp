#include "core/errors.h"

#include <algorithm>

namespace tiercel::detail {

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ErrorCode::out_of_memory, "the host ran out of memory; free some, or use smaller shapes"};
  } catch (const std::length_error&) {
    return {ErrorCode::out_of_memory, "more memory was asked for than any host has; use smaller shapes"};
  } catch (const std::exception& error) {
    return {ErrorCode::internal, error.what()};
  } catch (...) {
    return {ErrorCode::internal, "an exception of an unknown type was thrown"};
  }
}

std::string format_dims(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t dim : dims) {
    if (text.size() > 1) text += ", ";
    text += dim == -1 ? "?" : std::to_string(dim);
  }
  return text + "]";
}

std::size_t byte_count(DType dtype, const Dims& dims) {
  if (std::ranges::any_of(dims, [](std::int64_t dim) { return dim < 0; })) {
    fail(ErrorCode::invalid_argument, "the shape {} has a negative dimension", format_dims(dims));
  }
  if (std::ranges::count(dims, 0) > 0) return 0;
  auto bytes = static_cast<std::int64_t>(item_size(dtype));
  for (const std::int64_t dim : dims) {
    if (__builtin_mul_overflow(bytes, dim, &bytes)) {
      fail(ErrorCode::invalid_argument, "the shape {} is too large for any memory", format_dims(dims));
    }
  }
  return static_cast<std::size_t>(bytes);
}

}  // namespace tiercel::detail
