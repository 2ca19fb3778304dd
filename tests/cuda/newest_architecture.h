#pragma once

#include "device/cuda/toolkit.h"

namespace tiercel::test {

/// Of the graphics cards that the NVRTC at hand can compile for.
inline int newest_architecture() { return cuda::nvrtc_version() >= 12080 ? 120 : 89; }

}  // namespace tiercel::test
