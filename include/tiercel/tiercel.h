#pragma once

#include <string_view>

#include "tiercel/camera.h"
#include "tiercel/completion.h"
#include "tiercel/context.h"
#include "tiercel/device.h"
#include "tiercel/diagnostics.h"
#include "tiercel/engine.h"
#include "tiercel/error.h"
#include "tiercel/interrupt.h"
#include "tiercel/log.h"
#include "tiercel/memory.h"
#include "tiercel/network.h"
#include "tiercel/plugin.h"
#include "tiercel/pool.h"
#include "tiercel/quantize.h"
#include "tiercel/stream.h"
#include "tiercel/tensor.h"
#include "tiercel/types.h"
#include "tiercel/vision.h"

namespace tiercel {

/// The library's release, such as "0.1.0".
TIERCEL_API std::string_view version();

}  // namespace tiercel
