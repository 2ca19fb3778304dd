#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/errors.h"
#include "device/signals.h"
#include "tiercel/completion.h"

namespace tiercel::detail {

/// The library's way into the private parts of a Completion.
struct Access {
  static Completion completion(std::shared_ptr<Signal> signal) {
    Completion completion;
    completion.signal_ = std::move(signal);
    return completion;
  }
  static const std::shared_ptr<Signal>& signal(const Completion& completion) { return completion.signal_; }

  template <typename T>
  static Future<T> future(std::shared_ptr<Signal> signal, std::shared_ptr<std::optional<T>> result,
                          std::shared_ptr<std::atomic<bool>> stop) {
    Future<T> future;
    future.signal_ = std::move(signal);
    future.result_ = std::move(result);
    future.stop_ = std::move(stop);
    return future;
  }
};

/// The worker's end of a Future.
template <typename T>
class Promise {
 public:
  [[nodiscard]] Future<T> future() const { return Access::future(signal_, result_, stop_); }
  [[nodiscard]] bool is_cancelled() const { return *stop_; }

  /// Ends the future with what `produce` returns or throws.
  template <typename Producer>
  void keep(Producer produce) const {
    std::optional<Error> failure;
    try {
      *result_ = produce();
    } catch (...) {
      failure = current_error();
    }
    signal_->finish(std::move(failure));
  }

 private:
  std::shared_ptr<HostSignal> signal_ = std::make_shared<HostSignal>();
  std::shared_ptr<std::optional<T>> result_ = std::make_shared<std::optional<T>>();
  std::shared_ptr<std::atomic<bool>> stop_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace tiercel::detail
