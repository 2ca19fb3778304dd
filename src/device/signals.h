#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "tiercel/error.h"

namespace tiercel::detail {

using Callback = std::function<void(const Error* failure)>;

/// What stands behind a Completion. `poll` and `wait` throw the work's failure.
class Signal : public std::enable_shared_from_this<Signal> {
 public:
  virtual ~Signal() = default;
  [[nodiscard]] virtual bool poll() = 0;
  virtual void wait() = 0;
  /// Waits as `wait` does, but returns false now and then while the work goes on, if it can.
  [[nodiscard]] virtual bool wait_a_while();
  /// Has the notifier call back. Unless this is overridden, the notifier finds the end by polling.
  virtual void subscribe(Callback callback);
  /// Both signals have succeeded.
  [[nodiscard]] virtual double milliseconds_since(const Signal& earlier) const = 0;

  /// Whether the work went into the caller's CUDA graph instead of running.
  [[nodiscard]] virtual bool is_captured() const { return false; }

  /// The device's own signal, where this one adds to it.
  [[nodiscard]] virtual std::shared_ptr<Signal> underlying() { return shared_from_this(); }

  /// Whether the work has ended, well or badly.
  [[nodiscard]] bool has_ended() noexcept;
  /// Waits for the end, whichever it is.
  void settle() noexcept;
  /// As `wait`, but an InterruptScope can end it.
  void wait_unless_interrupted();
};

/// A signal that a thread of the host ends.
class HostSignal final : public Signal {
 public:
  void finish(std::optional<Error> failure = {});

  bool poll() override;
  void wait() override;
  bool wait_a_while() override;
  void subscribe(Callback callback) override;
  [[nodiscard]] double milliseconds_since(const Signal& earlier) const override;

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  std::optional<std::chrono::steady_clock::time_point> end_;
  std::optional<Error> failure_;
  std::vector<Callback> callbacks_;
};

[[noreturn]] void refuse_to_time_across_devices();

}  // namespace tiercel::detail
