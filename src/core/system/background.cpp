#include "core/system/background.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <memory>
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

/// Libraries free what they keep for a thread after its body has returned, and only a join waits for that. So each
/// thread that ends joins the one before it, and an exiting process joins the last.
void join_last_ended(pthread_t successor) {
  const pthread_t last = per_process<std::atomic<pthread_t>>().exchange(successor);
  if (last != pthread_t{}) ::pthread_join(last, nullptr);
}

struct ThreadStart {
  const char* name;
  std::function<void()> body;
};

void* run_thread(void* argument) {
  std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(argument));
  on_own_thread = true;
  ::pthread_setname_np(::pthread_self(), start->name);
  start->body();
  const Activity ending;  // Takes over from those that the body owns.
  start.reset();
  join_last_ended(::pthread_self());
  return nullptr;
}

void wait_for_activities() {
  exiting = true;
  // A forked child counts its parent's work, and a callback that exits would wait for itself.
  if (fork_depth() != counting_depth() || on_own_thread) return;
  while (activities > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
  join_last_ended({});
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
  auto start = std::make_unique<ThreadStart>(ThreadStart{name, std::move(body)});
  pthread_t thread{};
  if (const int error = ::pthread_create(&thread, nullptr, run_thread, start.get()); error != 0) {
    fail(ErrorCode::out_of_memory, "cannot start a thread: {}", std::generic_category().message(error));
  }
  static_cast<void>(start.release());
}

}  // namespace tiercel::detail
