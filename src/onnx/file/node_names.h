#pragma once

#include <set>
#include <string>

#include "onnx/import.h"

namespace tiercel::onnx {

/// What kernels and messages call the model's nodes, with those in its subgraphs and functions.
std::set<std::string> node_names(const Source& source);

}  // namespace tiercel::onnx
