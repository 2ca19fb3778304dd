#pragma once

#include <functional>

#include "tiercel/export.h"

namespace tiercel {

/// While it lives, a long build, run or wait on this thread calls `check` several times a second. An exception from it
/// ends that call. Scopes nest, and each is checked.
class TIERCEL_API InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  /// Calls the checks of this thread's scopes, if they are due. A plugin that works for long can call it too.
  static void poll();

 private:
  std::function<void()> check_;
  InterruptScope* outer_;
  long long due_ = 0;  ///< In milliseconds. Zero until the first poll.
};

}  // namespace tiercel
