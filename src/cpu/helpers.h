#pragma once

#include <hwy/cache_control.h>

#include <cstdint>
#include <memory>
#include <thread>

/// The threads that all teams of a process share: one fewer than it has processors.
namespace tiercel::cpu {

/// How many processors the process's affinity allows.
int processor_count();

/// What helpers are invited to.
class Host {
 public:
  virtual ~Host() = default;
  /// Returns once the shift is over, which it may be already.
  virtual void help(std::uint64_t shift, int seat) = 0;
};

/// Offers the seats from 1 to `seats` to helpers, as they become free. Neither this nor `withdraw` waits for one.
void invite(std::shared_ptr<Host> host, std::uint64_t shift, int seats);
/// Takes back the seats that are still empty.
void withdraw(const Host& host);

/// Spins briefly, and then lets other threads have the core between looks.
template <typename Condition>
void spin_until(const Condition& condition) {
  constexpr int kSpins = 2000;
  for (int spins = 0; !condition();) {
    if (spins < kSpins) {
      ++spins;
      hwy::Pause();
    } else {
      std::this_thread::yield();
    }
  }
}

}  // namespace tiercel::cpu
