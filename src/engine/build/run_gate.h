#pragma once

#include <atomic>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

#include "device/signals.h"

namespace tiercel::detail {

/// Finds a moment at which none of a model's contexts is running, so that its weights can be overwritten. Contexts
/// share no lock while it is open.
class RunGate {
 public:
  /// One context's place. The context holds the mutex while it queues a run, or runs one to its end.
  struct Seat {
    std::mutex mutex;
    std::shared_ptr<Signal> latest;  ///< Of its latest queued run. It stays after the context has gone.
  };

  std::shared_ptr<Seat> add_seat();

  [[nodiscard]] std::unique_lock<std::mutex> enter(Seat& seat) {
    // A busy context would otherwise never yield its seat.
    if (is_closed_) {
      const std::lock_guard queue(mutex_);
    }
    return std::unique_lock(seat.mutex);
  }
  /// The caller has entered.
  void note_run(Seat& seat, const std::shared_ptr<Signal>& signal, int edition);
  /// Whether a run has ever gone into a CUDA graph of the user's, whose launches no seat knows of.
  [[nodiscard]] bool was_captured() const { return oldest_captured_ != kNever; }
  /// Whether such a graph may hold an older plan, with its weights.
  [[nodiscard]] bool was_captured_before(int edition) const { return oldest_captured_ < edition; }

  /// Calls `body` once all runs so far have ended, and holds later ones back until it returns.
  void close_for(const std::function<void()>& body);

 private:
  static constexpr int kNever = std::numeric_limits<int>::max();

  std::mutex mutex_;
  std::vector<std::shared_ptr<Seat>> seats_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<int> oldest_captured_ = kNever;  ///< An edition of the model.
};

}  // namespace tiercel::detail
