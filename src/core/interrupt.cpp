#include "tiercel/interrupt.h"

#include <ctime>
#include <utility>

namespace tiercel {
namespace {

constexpr long long kMillisecondsBetweenChecks = 50;

thread_local InterruptScope* innermost = nullptr;

/// The coarse clock costs a few nanoseconds, so inner loops can poll.
long long coarse_milliseconds() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (now.tv_sec * 1000LL) + (now.tv_nsec / 1'000'000);
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(innermost, this)) {}

InterruptScope::~InterruptScope() { innermost = outer_; }

void InterruptScope::poll() {
  if (innermost == nullptr) return;
  const long long now = coarse_milliseconds();
  for (InterruptScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    if (now < scope->due_) continue;
    if (std::exchange(scope->due_, now + kMillisecondsBetweenChecks) != 0) scope->check_();
  }
}

}  // namespace tiercel
