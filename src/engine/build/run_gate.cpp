#include "engine/build/run_gate.h"

namespace tiercel::detail {

std::shared_ptr<RunGate::Seat> RunGate::add_seat() {
  const std::lock_guard lock(mutex_);
  std::erase_if(seats_, [](const std::shared_ptr<Seat>& seat) {
    if (seat.use_count() > 1) return false;
    const std::lock_guard seated(seat->mutex);
    return !seat->latest || seat->latest->has_ended();
  });
  return seats_.emplace_back(std::make_shared<Seat>());
}

void RunGate::note_run(Seat& seat, const std::shared_ptr<Signal>& signal, int edition) {
  if (signal->is_captured()) {
    for (int oldest = oldest_captured_; edition < oldest;) oldest_captured_.compare_exchange_weak(oldest, edition);
  } else {
    seat.latest = signal->underlying();
  }
}

void RunGate::close_for(const std::function<void()>& body) {
  const std::lock_guard lock(mutex_);
  std::vector<std::unique_lock<std::mutex>> held;
  held.reserve(seats_.size());
  is_closed_ = true;
  for (const std::shared_ptr<Seat>& seat : seats_) held.emplace_back(seat->mutex);
  is_closed_ = false;
  for (const std::shared_ptr<Seat>& seat : seats_) {
    if (seat->latest) seat->latest->settle();
  }
  body();
}

}  // namespace tiercel::detail
