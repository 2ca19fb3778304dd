#pragma once

#include <string_view>

#include "tiercel/tensor.h"

namespace tiercel {

/// A host tensor in an input's type. Floats may be rounded to other floats; integers must keep their values.
/// `input` and `source`, which may be empty, are for messages.
Tensor conform(const Tensor& given, DType dtype, std::string_view input, std::string_view source);

}  // namespace tiercel
