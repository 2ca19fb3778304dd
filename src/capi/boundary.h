#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>

#include "tiercel/c_api.h"
#include "tiercel/error.h"

struct tiercel_error {
  tiercel_code code;
  std::string message;
};

/// What every function of the C interface does at its edge: it checks its pointers, and lets no exception out.
namespace tiercel::capi {

tiercel_code code_of(ErrorCode code);

/// The exception being handled.
tiercel_error* caught() noexcept;

template <typename Body>
tiercel_error* guard(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return caught();
  }
}

template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw Error(ErrorCode::invalid_argument, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

/// `name` is the parameter's, in c_api.h.
template <typename T>
T* present(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("the argument '{}' is null", name);
  return pointer;
}

/// Runs a function that gives one value.
template <typename T, typename Body>
tiercel_error* give(T* result, const char* name, const Body& body) noexcept {
  return guard([&] {
    *present(result, name) = T{};
    *result = body();
  });
}

/// Runs a function that gives a new handle, which is initialised from the body's result.
template <typename Handle, typename Body>
tiercel_error* make(Handle** result, const char* name, const Body& body) noexcept {
  return give(result, name, [&] { return new Handle{body()}; });
}

/// A `user` pointer, which is finalised with the last copy.
inline std::shared_ptr<void> adopt(void* user, tiercel_finalizer finalize) {
  return {user, [finalize](void* pointer) {
            if (finalize != nullptr) finalize(pointer);
          }};
}

}  // namespace tiercel::capi
