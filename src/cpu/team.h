#pragma once

#include <cstddef>
#include <memory>

#include "cpu/scratch.h"
#include "cpu/simd/routines.h"

namespace tiercel::plan {
class FaultWord;
}  // namespace tiercel::plan

namespace tiercel::cpu {

/// What one thread works with.
struct Worker {
  std::byte* const* buffers = nullptr;  ///< By number in the schedule.
  plan::FaultWord* faults = nullptr;
  Scratch scratch;
};

/// The threads of one context. A run has hundreds of short parallel loops, and waking a thread costs more than many of
/// them take, so helpers are recruited at a run's first parallel loop and watch for the next until they are dismissed.
/// The leader waits only for tasks that a helper has begun, and runs nobody else's work, so teams cannot block each
/// other.
class Team {
 public:
  explicit Team(int threads);
  /// One thread of another team, by itself.
  explicit Team(Worker& worker);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Lets the team work on some buffers, and dismisses the helpers when it ends.
  class Shift {
   public:
    Shift(Team& team, std::byte* const* buffers);
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift();

   private:
    Team& team_;
    std::byte* const* earlier_;
  };

  /// Calls `body(worker, task)` for each task below `tasks`. Scratch memory that a task takes is freed after it.
  /// Each thread starts on its own stretch of the tasks, so that what it wrote in one loop is in its cache in the next.
  template <typename Body>
  void for_each(Index tasks, const Body& body) {
    run(tasks, &body,
        [](const void* erased, Worker& worker, Index task) { (*static_cast<const Body*>(erased))(worker, task); });
  }

  /// The leader's, for what the tasks of several loops share.
  Scratch& scratch() { return leader_.scratch; }

  void report_faults_to(plan::FaultWord* faults);
  void poison_scratch();

 private:
  struct State;
  using Call = void (*)(const void*, Worker&, Index);

  void run(Index tasks, const void* body, Call call);

  std::shared_ptr<State> state_;  ///< Null for one thread by itself. A helper that is late to leave keeps it alive.
  Worker& leader_;
};

}  // namespace tiercel::cpu
