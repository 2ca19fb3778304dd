#include "tiercel/completion.h"

#include "core/fail.h"
#include "device/signals.h"

namespace tiercel {

void Completion::wait() const {
  if (signal_) signal_->wait_unless_interrupted();
}

bool Completion::ready() const { return !signal_ || signal_->poll(); }

void Completion::settle() const {
  try {
    if (signal_) signal_->underlying()->wait_unless_interrupted();
  } catch (const Error&) {
    if (!has_ended()) throw;  // It is an interruption.
  }
}

bool Completion::has_ended() const noexcept { return !signal_ || signal_->underlying()->has_ended(); }

void Completion::then(std::function<void(const Error* failure)> callback) const {
  if (!callback) fail(ErrorCode::invalid_argument, "the callback is empty");
  // A copy, since the callback may destroy this Completion before `subscribe` returns.
  std::shared_ptr<detail::Signal> signal = signal_;
  if (!signal) {
    auto ended = std::make_shared<detail::HostSignal>();
    ended->finish();
    signal = ended;
  }
  signal->subscribe(std::move(callback));
}

}  // namespace tiercel
