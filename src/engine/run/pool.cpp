#include "tiercel/pool.h"

#include <deque>
#include <vector>

#include "core/system/background.h"
#include "device/access.h"
#include "engine/run/input_copies.h"
#include "tiercel/interrupt.h"

namespace tiercel {

struct ContextPool::State {
  struct Job {
    detail::Activity activity;
    Inputs inputs;
    detail::Promise<Outputs> promise;
  };

  [[nodiscard]] bool has_room() const { return jobs.size() < queue_limit; }

  std::unique_lock<std::mutex> lock_for_caller() {
    if (is_inherited())
      fail(ErrorCode::invalid_argument, "this pool's threads are in the parent process; make a new pool");
    return std::unique_lock(mutex);
  }
  [[nodiscard]] bool is_inherited() const { return depth != detail::fork_depth(); }

  /// The caller holds the mutex.
  Future<Outputs> add(Inputs inputs) {
    jobs.push_back({.inputs = std::move(inputs)});
    filled.notify_one();
    return jobs.back().promise.future();
  }

  /// Nothing once the pool is gone and its queue is empty.
  std::optional<Job> take() {
    std::unique_lock lock(mutex);
    filled.wait(lock, [&] { return closed || !jobs.empty(); });
    if (jobs.empty()) return std::nullopt;
    Job job = std::move(jobs.front());
    jobs.pop_front();
    emptied.notify_one();
    if (vacancy) std::exchange(vacancy, nullptr)->finish();
    return job;
  }

  void serve(Context& context) {
    while (std::optional<Job> job = take()) {
      job->promise.keep([&] {
        const Inputs inputs = std::move(job->inputs);  // Released before the caller hears of the end.
        const auto stop_if_asked = [&] {
          if (job->promise.is_cancelled()) fail(ErrorCode::cancelled, "the request was cancelled");
        };
        stop_if_asked();
        const InterruptScope interruptible(stop_if_asked);
        return context.infer(inputs);
      });
    }
  }

  void close() {
    const std::lock_guard lock(mutex);
    closed = true;
    filled.notify_all();
  }

  int depth = detail::fork_depth();
  std::size_t queue_limit = 0;
  std::optional<detail::InputCopies> copies;
  std::mutex mutex;
  std::condition_variable filled;
  std::condition_variable emptied;
  std::deque<Job> jobs;
  std::shared_ptr<detail::HostSignal> vacancy;
  bool closed = false;
  /// Taken when the pool closes, so that an exiting process lets the threads finish destroying their contexts.
  std::optional<detail::Activity> closing;
};

ContextPool::ContextPool(const Engine& engine, const PoolOptions& options) : state_(std::make_shared<State>()) {
  if (options.contexts < 1 || options.queue_limit < 1) {
    fail(ErrorCode::invalid_argument, "a pool needs at least one context and one place in its queue, not {} and {}",
         options.contexts, options.queue_limit);
  }
  if (!engine.state().empty()) {
    fail(
        ErrorCode::invalid_argument,
        "a pool's requests go to any of its contexts, but this engine keeps '{}' in one; use a Context for each stream",
        engine.state().front().name);
  }
  state_->queue_limit = static_cast<std::size_t>(options.queue_limit);
  try {
    for (int started = 0; started < options.contexts; ++started) {
      auto context = std::make_shared<Context>(engine.create_context());
      detail::start_thread("tiercel-pool", [state = state_, context = std::move(context)]() mutable {
        state->serve(*context);
        context.reset();
      });
    }
    state_->copies.emplace(detail::EngineAccess::model(engine));
  } catch (...) {
    state_->close();
    throw;
  }
}

ContextPool::~ContextPool() {
  if (state_->is_inherited()) return;
  state_->closing.emplace();
  state_->close();
}

Future<Outputs> ContextPool::submit(const Inputs& inputs) {
  constexpr std::chrono::milliseconds kWhile{60};
  auto lock = state_->lock_for_caller();
  lock.unlock();
  Inputs copies = detail::guarded([&] { return state_->copies->of(inputs); });
  lock.lock();
  while (!state_->emptied.wait_for(lock, kWhile, [&] { return state_->has_room(); })) {
    lock.unlock();
    InterruptScope::poll();
    lock.lock();
  }
  return state_->add(std::move(copies));
}

std::optional<Future<Outputs>> ContextPool::try_submit(const Inputs& inputs) {
  auto lock = state_->lock_for_caller();
  if (!state_->has_room()) return std::nullopt;
  lock.unlock();
  Inputs copies = detail::guarded([&] { return state_->copies->of(inputs); });
  lock.lock();
  if (!state_->has_room()) return std::nullopt;
  return state_->add(std::move(copies));
}

Completion ContextPool::vacancy() {
  const auto lock = state_->lock_for_caller();
  if (state_->has_room()) return {};
  if (!state_->vacancy) state_->vacancy = std::make_shared<detail::HostSignal>();
  return detail::Access::completion(state_->vacancy);
}

}  // namespace tiercel
