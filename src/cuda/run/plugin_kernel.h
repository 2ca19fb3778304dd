#pragma once

#include <cuda.h>

#include <functional>
#include <span>
#include <string>

#include "cuda/tactics/tactic.h"

/// What sets a plugin's kernel apart from Tiercel's own: its code, its parameters and its launch are the user's.
namespace tiercel::cuda {

/// These give errors that name the plugin. `load_plugin_function` also checks the parameters against the launch.
CUmodule load_plugin_module(const KernelLaunch& launch, const std::string& code);
CUfunction load_plugin_function(const KernelLaunch& launch, const std::string& code, CUmodule module,
                                const DeviceDescription& device);

/// Calls `use` with the launch's parameters at these sizes, unless it has no blocks.
void with_plugin_parameters(const KernelLaunch& launch, CUfunction function, std::span<std::byte* const> pointers,
                            std::span<const std::int64_t> sizes,
                            const std::function<void(const CUDA_KERNEL_NODE_PARAMS&)>& use);

}  // namespace tiercel::cuda
