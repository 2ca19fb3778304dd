#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tiercel/export.h"

namespace tiercel {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< A wrong name, type, shape, device or option.
  invalid_model,     ///< The ONNX model is damaged or breaks the specification.
  invalid_engine,    ///< The engine file is damaged, or comes from a newer release.
  unsupported,       ///< The model is valid, but uses something that Tiercel lacks.
  unavailable,       ///< A device or a library is missing.
  io,                ///< A file could not be read or written.
  busy,              ///< Another thread is using the context.
  out_of_memory,
  device,  ///< The GPU or its driver reported a failure.
  cancelled,
  internal,  ///< A fault in Tiercel itself.
  overflow,  ///< A 16-bit tensor or a capacity was too small for this run. The next run has a larger one.
};

/// Every failure. The message names the file, node or tensor, the cause and the remedy.
class TIERCEL_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tiercel
