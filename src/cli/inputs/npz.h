#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "tiercel/context.h"

namespace tiercel::cli {

/// By an array's name, its type if NumPy saved it as raw bytes. Without this, that is bfloat16.
using OpaqueType = std::function<DType(const std::string& name)>;

/// Reads what `numpy.savez` and `numpy.savez_compressed` write. `name` is for messages.
Inputs parse_npz(std::span<const std::byte> bytes, const std::string& name, const OpaqueType& opaque_type = {});
Inputs read_npz(const std::string& path, const OpaqueType& opaque_type = {});

}  // namespace tiercel::cli
