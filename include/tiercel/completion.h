#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#ifdef __cpp_impl_coroutine
#include <coroutine>
#endif

#include "tiercel/error.h"
#include "tiercel/export.h"

namespace tiercel {

namespace detail {
class Signal;
struct Access;
}  // namespace detail

/// The end of some work that was started earlier. It can be copied, shared by threads, or dropped at any time.
class TIERCEL_API Completion {
 public:
  /// One that has succeeded already.
  Completion() = default;

  /// Blocks until the work has ended, and throws its failure.
  void wait() const;
  /// Whether the work has ended. It never blocks, but throws a failure too.
  [[nodiscard]] bool ready() const;
  /// As `wait` and `ready`, for one who needs only the work's memory back. They leave a failure to others.
  void settle() const;
  [[nodiscard]] bool has_ended() const noexcept;
  /// Calls `callback` once the work has ended, with null for success. All callbacks take turns on one thread of
  /// Tiercel's, so they should be brief. What one throws is logged.
  void then(std::function<void(const Error* failure)> callback) const;

#ifdef __cpp_impl_coroutine
  /// `co_await` resumes on the callbacks' thread, unless the work has ended already.
  [[nodiscard]] bool await_ready() const { return ready(); }
  void await_suspend(std::coroutine_handle<> coroutine) const {
    then([coroutine](const Error*) { coroutine.resume(); });
  }
  void await_resume() const { wait(); }
#endif

 private:
  friend struct detail::Access;

  std::shared_ptr<detail::Signal> signal_;
};

/// A Completion with a result.
template <typename T>
class Future : public Completion {
 public:
  /// Waits for the result.
  [[nodiscard]] T get() const {
    wait();
    return result_->value();
  }
#ifdef __cpp_impl_coroutine
  [[nodiscard]] T await_resume() const { return get(); }
#endif
  /// Asks the work to stop. If it does, it fails with `cancelled`.
  void cancel() {
    if (stop_) *stop_ = true;
  }

 private:
  friend struct detail::Access;
  Future() = default;

  std::shared_ptr<std::optional<T>> result_;
  std::shared_ptr<std::atomic<bool>> stop_;
};

}  // namespace tiercel
