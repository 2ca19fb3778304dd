#pragma once

#include <atomic>
#include <functional>

namespace tiercel::detail {

/// Stands for work on one of Tiercel's threads. A process that is exiting waits for all such work before it destroys
/// the static objects that the work may use.
class Activity {
 public:
  Activity();
  Activity(const Activity& /*other*/) : Activity() {}
  Activity& operator=(const Activity&) = default;
  ~Activity();
};

/// Puts that wait ahead of the exit handlers that exist so far, for an exit from another thread than the main one.
void wait_at_exit();

/// True once the process has begun to wait. Long work then gives up.
bool process_is_exiting();

/// How many forks lie between the first process and this one. A child has none of its parent's threads.
int fork_depth();

/// This process's own T. It is never destroyed, since Tiercel's threads may outlive static objects.
template <typename T>
T& per_process() {
  struct Instance {
    int depth = fork_depth();
    T value;
  };
  static std::atomic<Instance*> current = nullptr;
  Instance* seen = current;
  if (seen != nullptr && seen->depth == fork_depth()) return seen->value;
  auto* made = new Instance;
  if (current.compare_exchange_strong(seen, made)) return made->value;
  delete made;
  return seen->value;
}

/// Starts a thread that its owner does not join, so that dropping the owner never blocks, even on that thread itself.
void start_thread(const char* name, std::function<void()> body);

}  // namespace tiercel::detail
