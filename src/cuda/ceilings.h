#pragma once

#include "device/cuda/device.h"
#include "plan/backend.h"

namespace tiercel::cuda {

/// What the GPU's clocks, bus and architecture allow, with dense matrices.
plan::Ceilings rated_ceilings(const Device& device);

}  // namespace tiercel::cuda
