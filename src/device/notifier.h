#pragma once

#include <memory>

#include "device/signals.h"

namespace tiercel::detail {

/// Calls `callback` on the one thread that runs all callbacks, once `signal` has ended.
/// That thread polls: CUDA's own callbacks may not call CUDA, hold their stream up, and are skipped after a failure.
void notify_when_ended(std::shared_ptr<Signal> signal, Callback callback);

}  // namespace tiercel::detail
