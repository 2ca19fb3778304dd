#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "engine/file/portable.h"

namespace tiercel::detail {

/// The model, with the external data that it holds. It does not refer to `portable`.
onnx::Source source_of(const Portable& portable);

std::vector<TensorInfo> weights_of(const Portable& portable);

/// With other values for some initializers.
Portable with_weights(Portable portable, const Inputs& weights);

/// With another model, which must have the same structure. Its external data lies beside `path`.
Portable with_model(const Portable& portable, Bytes model, const std::optional<std::filesystem::path>& path);

}  // namespace tiercel::detail
