#include "device/notifier.h"

#include <algorithm>
#include <list>

#include "core/errors.h"
#include "core/log.h"
#include "core/system/background.h"

namespace tiercel::detail {
namespace {

constexpr std::chrono::microseconds kShortestPause{10};
constexpr std::chrono::microseconds kLongestPause{200};

struct Subscription {
  Activity activity;
  std::shared_ptr<Signal> signal;
  Callback callback;
};

/// Calls back if the signal has ended, and says whether it has.
bool deliver(const Subscription& subscription) {
  std::optional<Error> failure;
  try {
    if (!subscription.signal->poll()) return false;
  } catch (...) {
    failure = current_error();
  }
  try {
    subscription.callback(failure ? &*failure : nullptr);
  } catch (const std::exception& error) {
    log_warning(fmt::format("a completion's callback threw: {}", error.what()));
  }
  return true;
}

class Notifier {
 public:
  void add(Subscription subscription) {
    {
      const std::lock_guard lock(mutex_);
      if (!started_) start_thread("tiercel-notify", [this] { serve(); });
      started_ = true;
      arrivals_.push_back(std::move(subscription));
    }
    arrived_.notify_one();
  }

 private:
  [[noreturn]] void serve() {
    std::list<Subscription> watched;
    auto pause = kShortestPause;
    while (true) {
      {
        std::unique_lock lock(mutex_);
        const auto has_arrivals = [&] { return !arrivals_.empty(); };
        if (watched.empty()) {
          arrived_.wait(lock, has_arrivals);
        } else {
          arrived_.wait_for(lock, pause, has_arrivals);
        }
        watched.splice(watched.end(), arrivals_);
      }
      pause = watched.remove_if(deliver) > 0 ? kShortestPause : std::min(2 * pause, kLongestPause);
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::list<Subscription> arrivals_;
  bool started_ = false;
};

}  // namespace

void notify_when_ended(std::shared_ptr<Signal> signal, Callback callback) {
  per_process<Notifier>().add({.signal = std::move(signal), .callback = std::move(callback)});
}

}  // namespace tiercel::detail
