#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "device/platform.h"
#include "plan/backend.h"

namespace tiercel::detail {

/// The back end that compiles for a device. Only the CPU's takes `threads`.
std::unique_ptr<plan::Backend> backend_for(const Platform& platform, int threads);
/// In a build for the CPU alone this is an `unavailable` error.
std::unique_ptr<plan::Backend> make_offline_cuda_backend(int architecture);

/// Where back ends keep kernels and choices: `chosen`, or else what the environment says. Empty keeps none.
std::string choose_cache_directory(const std::optional<std::filesystem::path>& chosen);

}  // namespace tiercel::detail
