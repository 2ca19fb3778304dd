#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "tiercel/export.h"

namespace tiercel {

enum class LogLevel : std::uint8_t { warning, info };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the library's messages to `handler`, which may be called from any thread. Without one, warnings go to stderr.
TIERCEL_API void set_log_handler(LogHandler handler);

}  // namespace tiercel
