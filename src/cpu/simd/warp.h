#pragma once

#include <cstdint>

#include "cpu/simd/routines.h"

namespace tiercel::cpu {

/// Some rows of each of the six channels of a `plugin::Warp`, for one camera.
struct WarpRows {
  const std::uint8_t* frame;
  Index frame_bytes;
  const float* matrix;
  const std::int32_t* layout;
  const std::uint8_t* fill;  ///< Null to repeat the edge.
  bool bilinear;
  Index first_row;
  Index end_row;
  Index columns;
  std::uint8_t* packed;  ///< Row 0 of channel 0.
  Index channel_bytes;
};

}  // namespace tiercel::cpu
