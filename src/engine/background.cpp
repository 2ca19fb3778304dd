#include "engine/background.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/fail.h"

namespace tiercel::detail {
namespace {

std::atomic<int> activities = 0;
std::atomic<bool> exiting = false;
thread_local bool on_own_thread = false;
thread_local bool has_waited = false;

/// The `fork_depth` of the process whose work `activities` counts.
int counting_depth() {
  static const int depth = fork_depth();
  return depth;
}

void wait_for_activities() {
  exiting = true;
  // A forked child counts its parent's work, and a callback that exits would wait for itself.
  if (fork_depth() != counting_depth() || on_own_thread) return;
  while (activities > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
  has_waited = true;
}

/// Exit handlers run latest first, so a library that is loaded later would be torn down before one of Tiercel's.
/// The exiting thread's own objects go before them all, and those of the main thread go at no other time.
bool guard_main_thread() {
  struct Guard {
    ~Guard() { wait_for_activities(); }
  };
  if (::gettid() != ::getpid()) return false;
  thread_local const Guard guard;
  return true;
}

[[maybe_unused]] const bool main_thread_is_guarded = guard_main_thread();

}  // namespace

void wait_at_exit() { std::atexit(wait_for_activities); }

Activity::Activity() {
  static std::once_flag first;
  std::call_once(first, [] {
    counting_depth();
    wait_at_exit();
  });
  // A static object's destructor is making work, which must end before the next one's begins.
  if (std::exchange(has_waited, false)) wait_at_exit();
  ++activities;
}

Activity::~Activity() { --activities; }

int fork_depth() {
  static int depth = 0;
  [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

bool process_is_exiting() { return exiting; }

void start_thread(const char* name, std::function<void()> body) {
  try {
    std::thread([name, body = std::move(body)] {
      on_own_thread = true;
      ::pthread_setname_np(::pthread_self(), name);
      body();
    }).detach();
  } catch (const std::system_error& error) {
    fail(ErrorCode::out_of_memory, "cannot start a thread: {}", error.what());
  }
}

}  // namespace tiercel::detail
