#pragma once

#include <string_view>

#include "onnx/lang/traced.h"

namespace tiercel::onnx {

/// NumPy's einsum, as matrix products taken from left to right.
Tensor einsum(std::string_view equation, const Tensors& operands);

}  // namespace tiercel::onnx
