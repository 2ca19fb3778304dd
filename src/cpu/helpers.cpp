#include "cpu/helpers.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "core/system/background.h"

namespace tiercel::cpu {
namespace {

/// Runs often follow each other closely, and waking a thread takes longer than a small one.
constexpr std::chrono::microseconds kWakefulness{300};

/// The main thread's: a caller may be pinned to one core.
std::optional<cpu_set_t> process_affinity() {
  cpu_set_t allowed;
  return ::sched_getaffinity(::getpid(), sizeof allowed, &allowed) == 0 ? std::optional(allowed) : std::nullopt;
}

class Helpers {
 public:
  void invite(std::shared_ptr<Host> host, std::uint64_t shift, int seats) {
    seats = std::min(seats, most_);
    if (seats <= 0) return;
    const std::lock_guard lock(mutex_);
    for (; started_ < std::min(most_, seats + seated_); ++started_) {
      detail::start_thread("tiercel-helper", [this, number = started_ + 1] { serve(number); });
    }
    Invitation& invitation = invitations_.emplace_back(Invitation{std::move(host), shift, {}});
    for (int seat = 1; seat <= seats; ++seat) invitation.seats.push_back(seat);
    is_wanted_ = true;
    for (int woken = 0; woken < std::min(seats, asleep_); ++woken) invited_.notify_one();
  }

  void withdraw(const Host& host) {
    if (!is_wanted_) return;
    const std::lock_guard lock(mutex_);
    std::erase_if(invitations_, [&](const Invitation& invitation) { return invitation.host.get() == &host; });
    is_wanted_ = !invitations_.empty();
  }

 private:
  struct Invitation {
    std::shared_ptr<Host> host;
    std::uint64_t shift;
    std::vector<int> seats;
  };

  [[noreturn]] void serve(int number) {
    using Clock = std::chrono::steady_clock;
    if (const auto allowed = process_affinity()) ::sched_setaffinity(0, sizeof *allowed, &*allowed);
    while (true) {
      const Clock::time_point bedtime = Clock::now() + kWakefulness;
      std::unique_lock lock(mutex_, std::defer_lock);
      spin_until([&] { return (is_wanted_ && lock.try_lock()) || Clock::now() > bedtime; });
      if (!lock) lock.lock();
      ++asleep_;
      invited_.wait(lock, [&] { return !invitations_.empty(); });
      --asleep_;

      // The seat that it had last time has the tasks whose data is in its cache.
      Invitation& first = invitations_.front();
      auto place = std::ranges::find(first.seats, number);
      if (place == first.seats.end()) --place;
      const int seat = *place;
      const std::shared_ptr<Host> host = first.host;
      const std::uint64_t shift = first.shift;
      first.seats.erase(place);
      if (first.seats.empty()) invitations_.pop_front();
      is_wanted_ = !invitations_.empty();
      ++seated_;
      lock.unlock();
      host->help(shift, seat);
      --seated_;
    }
  }

  const int most_ = processor_count() - 1;
  std::mutex mutex_;
  std::condition_variable invited_;
  std::deque<Invitation> invitations_;
  int started_ = 0;
  int asleep_ = 0;
  std::atomic<int> seated_ = 0;
  alignas(64) std::atomic<bool> is_wanted_ = false;
};

}  // namespace

int processor_count() {
  const std::optional<cpu_set_t> allowed = process_affinity();
  return allowed ? CPU_COUNT(&*allowed) : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

void invite(std::shared_ptr<Host> host, std::uint64_t shift, int seats) {
  detail::per_process<Helpers>().invite(std::move(host), shift, seats);
}

void withdraw(const Host& host) { detail::per_process<Helpers>().withdraw(host); }

}  // namespace tiercel::cpu
