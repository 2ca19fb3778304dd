#pragma once

#include "onnx/import.h"

namespace tiercel::onnx {

/// Fails, naming the first difference, unless the models differ only in the values of their constants and in the names
/// of what lies between their inputs and their outputs.
void require_same_structure(const Source& original, const Source& other);

}  // namespace tiercel::onnx
