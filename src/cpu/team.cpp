#include "cpu/team.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>
#include <vector>

#include "core/system/background.h"
#include "cpu/helpers.h"

namespace tiercel::cpu {

struct Team::State final : Host {
  struct alignas(64) Member {
    Worker worker;
    /// Its stretch of the tasks. Others take from it too, once their own are done.
    alignas(64) std::atomic<Index> next{0};
    Index end = 0;
  };

  explicit State(int threads) : members(threads) {}

  void work(std::size_t self) {
    Worker& worker = members[self].worker;
    try {
      for (std::size_t i = 0; i < members.size(); ++i) {
        Member& owner = members[(self + i) % members.size()];
        for (Index task = owner.next++; task < owner.end; task = owner.next++) {
          const Scratch::Scope scope(worker.scratch);
          call(body, worker, task);
        }
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }

  void help(std::uint64_t own_shift, int seat) override {
    for (std::uint64_t last = 0;;) {
      std::uint64_t loop = 0;
      spin_until([&] { return shift != own_shift || ((loop = open_loop) != 0 && loop != last); });
      if (shift != own_shift) return;
      // The loop may have closed meanwhile. Either the leader sees this helper inside, or the helper sees it closed.
      // A loop of a later shift is not for it, since another helper may have its seat by then.
      ++inside;
      if (open_loop == loop && shift == own_shift) work(seat);
      --inside;
      last = loop;
    }
  }

  void dismiss() {
    if (!std::exchange(recruited, false)) return;
    withdraw(*this);
    ++shift;
  }

  std::vector<Member> members;
  bool recruited = false;
  int fork_depth = detail::fork_depth();
  std::uint64_t loops = 0;
  std::exception_ptr failure;
  std::atomic<bool> failed{false};

  alignas(64) std::atomic<std::uint64_t> open_loop{0};  ///< Zero between loops.
  std::atomic<std::uint64_t> shift{0};
  const void* body = nullptr;
  Call call = nullptr;
  alignas(64) std::atomic<int> inside{0};
};

Team::Team(int threads) : state_(std::make_shared<State>(threads)), leader_(state_->members.front().worker) {}
Team::Team(Worker& worker) : leader_(worker) {}
Team::~Team() = default;

Team::Shift::Shift(Team& team, std::byte* const* buffers)
    : team_(team), earlier_(std::exchange(team.leader_.buffers, buffers)) {
  if (!team.state_) return;
  for (State::Member& member : team.state_->members) member.worker.buffers = buffers;
}

Team::Shift::~Shift() {
  if (team_.state_) team_.state_->dismiss();
  team_.leader_.buffers = earlier_;
}

void Team::report_faults_to(plan::FaultWord* faults) {
  for (State::Member& member : state_->members) member.worker.faults = faults;
}

void Team::poison_scratch() {
  for (State::Member& member : state_->members) member.worker.scratch.poison();
}

void Team::run(Index tasks, const void* body, Call call) {
  if (tasks <= 1 || !state_ || state_->members.size() == 1) {
    for (Index task = 0; task < tasks; ++task) {
      const Scratch::Scope scope(leader_.scratch);
      call(body, leader_, task);
    }
    return;
  }

  State& state = *state_;
  const Index size = std::ssize(state.members);
  if (!state.recruited) {
    // A fork may have copied the count of a helper that was just finding its loop closed.
    if (std::exchange(state.fork_depth, detail::fork_depth()) != detail::fork_depth()) state.inside = 0;
    invite(state_, state.shift, static_cast<int>(size) - 1);
    state.recruited = true;
  }
  state.body = body;
  state.call = call;
  for (Index i = 0; i < size; ++i) {
    state.members[i].next.store((tasks * i + size - 1) / size, std::memory_order_relaxed);
    state.members[i].end = (tasks * (i + 1) + size - 1) / size;
  }
  state.open_loop = ++state.loops;
  state.work(0);
  state.open_loop = 0;
  spin_until([&] { return state.inside == 0; });
  if (state.failed) {
    state.failed = false;
    std::rethrow_exception(std::exchange(state.failure, nullptr));
  }
}

}  // namespace tiercel::cpu
