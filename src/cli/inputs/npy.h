#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tiercel/tensor.h"

namespace tiercel::cli {

/// Reads NumPy's format in either byte order and either axis order. `name` is for messages.
/// NumPy saves the types that it lacks as raw bytes, which are taken as `opaque_type` if their size is right.
Tensor parse_npy(std::span<const std::byte> bytes, const std::string& name, DType opaque_type);
Tensor read_npy(const std::string& path, DType opaque_type);

void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace tiercel::cli
