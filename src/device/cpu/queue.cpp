#include "device/cpu/queue.h"

#include <unordered_map>
#include <utility>

#include "core/errors.h"

namespace tiercel::detail {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_map<StreamHandle, std::shared_ptr<CpuQueue>> queues;
};

Registry& registry() { return per_process<Registry>(); }

struct DefaultStream {
  OwnedStream stream = CpuQueue::create();
};

/// Above CUDA's special streams. A forked child goes on counting, so it never takes its parent's handles for its own.
std::atomic<StreamHandle> next_handle = 16;

}  // namespace

OwnedStream CpuQueue::create() {
  auto queue = std::make_shared<CpuQueue>();
  start_thread("tiercel-stream", [queue] { queue->serve(); });
  const StreamHandle handle = next_handle++;
  {
    const std::lock_guard lock(registry().mutex);
    registry().queues.emplace(handle, queue);
  }
  return {handle, std::shared_ptr<CpuQueue>(queue.get(), [handle](CpuQueue* ending) {
            const std::lock_guard lock(registry().mutex);
            if (!registry().queues.contains(handle)) return;  // It is a parent process's.
            ending->close();
            registry().queues.erase(handle);
          })};
}

std::shared_ptr<CpuQueue> CpuQueue::find(StreamHandle handle) {
  if (handle == 0) handle = per_process<DefaultStream>().stream.handle;
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().queues.find(handle);
  if (found == registry().queues.end()) {
    fail(ErrorCode::invalid_argument,
         "{:#x} is not a stream of the CPU; pass 0, or the handle of a live Stream that this process made", handle);
  }
  return found->second;
}

std::shared_ptr<Signal> CpuQueue::post(std::function<void()> task) {
  auto signal = std::make_shared<HostSignal>();
  {
    const std::lock_guard lock(mutex_);
    if (closed_) fail(ErrorCode::invalid_argument, "the stream was destroyed by another thread");
    entries_.push_back({.task = std::move(task), .signal = signal});
  }
  changed_.notify_one();
  return signal;
}

std::shared_ptr<Signal> CpuQueue::mark() { return post(nullptr); }

void CpuQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

void CpuQueue::serve() {
  std::optional<Error> unreported;
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !entries_.empty(); });
    if (entries_.empty()) return;
    Entry entry = std::move(entries_.front());
    entries_.pop_front();
    lock.unlock();

    if (!entry.task) {
      entry.signal->finish(std::exchange(unreported, std::nullopt));
      continue;
    }
    std::optional<Error> failure;
    try {
      entry.task();
    } catch (...) {
      failure = current_error();
    }
    if (!unreported) unreported = failure;
    entry.task = nullptr;
    entry.signal->finish(std::move(failure));
  }
}

}  // namespace tiercel::detail
