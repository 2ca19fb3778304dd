#include "device/signals.h"

#include "core/fail.h"
#include "device/notifier.h"
#include "tiercel/interrupt.h"

namespace tiercel::detail {

void Signal::subscribe(Callback callback) { notify_when_ended(shared_from_this(), std::move(callback)); }

bool Signal::wait_a_while() {
  wait();
  return true;
}

void Signal::wait_unless_interrupted() {
  while (!wait_a_while()) InterruptScope::poll();
}

bool Signal::has_ended() noexcept {
  try {
    return poll();
  } catch (const Error&) {
    return true;
  }
}

void Signal::settle() noexcept {
  try {
    wait();
  } catch (const Error&) {
    return;  // Whoever holds the Completion hears of it.
  }
}

void HostSignal::finish(std::optional<Error> failure) {
  std::vector<Callback> callbacks;
  {
    const std::lock_guard lock(mutex_);
    failure_ = std::move(failure);
    end_ = std::chrono::steady_clock::now();
    callbacks.swap(callbacks_);
  }
  ended_.notify_all();
  for (Callback& callback : callbacks) Signal::subscribe(std::move(callback));
}

bool HostSignal::poll() {
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  return end_.has_value();
}

void HostSignal::wait() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return end_.has_value(); });
  if (failure_) throw Error(*failure_);
}

bool HostSignal::wait_a_while() {
  constexpr std::chrono::milliseconds kWhile{60};
  std::unique_lock lock(mutex_);
  if (!ended_.wait_for(lock, kWhile, [&] { return end_.has_value(); })) return false;
  if (failure_) throw Error(*failure_);
  return true;
}

void HostSignal::subscribe(Callback callback) {
  {
    const std::lock_guard lock(mutex_);
    if (!end_) return callbacks_.push_back(std::move(callback));
  }
  Signal::subscribe(std::move(callback));
}

double HostSignal::milliseconds_since(const Signal& earlier) const {
  const auto* start = dynamic_cast<const HostSignal*>(&earlier);
  if (start == nullptr) refuse_to_time_across_devices();
  return std::chrono::duration<double, std::milli>(end_.value() - start->end_.value()).count();
}

void refuse_to_time_across_devices() {
  fail(ErrorCode::invalid_argument, "the two events are of different devices, so they share no clock");
}

}  // namespace tiercel::detail
