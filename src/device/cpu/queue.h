#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "core/system/background.h"
#include "device/platform.h"
#include "device/signals.h"

namespace tiercel::detail {

/// The CPU's stream: a thread that runs tasks in order.
class CpuQueue {
 public:
  /// The thread ends once the owner is gone and the tasks are done.
  static OwnedStream create();
  /// Zero is a queue that the whole process shares. A handle that no live stream has is an error.
  static std::shared_ptr<CpuQueue> find(StreamHandle handle);

  /// The task is destroyed before its signal ends, so that a waiter finds its memory released.
  std::shared_ptr<Signal> post(std::function<void()> task);
  /// Ends after all that was posted, with the first failure since the last mark.
  std::shared_ptr<Signal> mark();

 private:
  struct Entry {
    Activity activity;
    std::function<void()> task;  ///< Empty for a mark.
    std::shared_ptr<HostSignal> signal;
  };

  void serve();
  void close();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  bool closed_ = false;
};

}  // namespace tiercel::detail
