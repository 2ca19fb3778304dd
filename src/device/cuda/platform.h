#pragma once

#include <memory>

#include "device/cuda/device.h"
#include "device/platform.h"

namespace tiercel::detail {

/// `platform` must be one that `open_cuda_platform` gave.
const std::shared_ptr<cuda::Device>& gpu_of(const Platform& platform);

}  // namespace tiercel::detail
