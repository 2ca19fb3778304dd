#pragma once

#include <filesystem>
#include <optional>

#include "engine/build/model.h"

namespace tiercel::detail {

/// For int8 and fp8: replaces a float model by its quantised form, in which the pinned nodes stay in floats.
void quantize_for_build(Portable& portable, const std::optional<std::filesystem::path>& path,
                        const BuildOptions& options, const ProgressCallback& progress);

}  // namespace tiercel::detail
