#pragma once

#include <string_view>

#include "onnx/lang/traced.h"

namespace tiercel::onnx {

/// NumPy's einsum, as matrix products taken from left to right.
Traced einsum(std::string_view equation, const TracedList& operands);

}  // namespace tiercel::onnx
