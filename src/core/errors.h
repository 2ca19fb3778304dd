#pragma once

#include <new>
#include <stdexcept>
#include <string>

#include "core/fail.h"
#include "tiercel/types.h"

namespace tiercel::detail {

/// The exception being handled, as an Error.
Error current_error();

/// Runs the body of a public function. The standard library's ways of running out of memory become Errors.
template <typename Body>
decltype(auto) guarded(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw current_error();
  } catch (const std::length_error&) {
    throw current_error();
  }
}

/// "[1, 3, ?]", with a question mark for -1.
std::string format_dims(const Dims& dims);

/// The size of a tensor. A negative dimension or an overflow is an `invalid_argument` error.
std::size_t byte_count(DType dtype, const Dims& dims);

}  // namespace tiercel::detail
