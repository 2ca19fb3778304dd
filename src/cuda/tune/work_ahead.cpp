#include "cuda/tune/work_ahead.h"

#include <sched.h>

#include <algorithm>

namespace tiercel::cuda {
namespace {

std::size_t usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

}  // namespace

WorkAhead::WorkAhead(std::size_t count, Job job) : job_(std::move(job)), promises_(count) {
  for (std::promise<void>& promise : promises_) outcomes_.push_back(promise.get_future());
  for (std::size_t i = 1; i < std::min(usable_cores(), count); ++i) {
    threads_.emplace_back([this, i] {
      while (take_job(i)) {
      }
    });
  }
}

WorkAhead::~WorkAhead() { begun_ = promises_.size(); }

bool WorkAhead::take_job(std::size_t thread) {
  const std::size_t number = begun_++;
  if (number >= promises_.size()) return false;
  try {
    job_(number, thread);
    promises_[number].set_value();
  } catch (...) {
    promises_[number].set_exception(std::current_exception());
  }
  return true;
}

void WorkAhead::wait_for(std::size_t count, const std::function<void(std::size_t)>& report) {
  for (; awaited_ < count; ++awaited_) {
    std::future<void>& outcome = outcomes_[awaited_];
    while (outcome.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      report(awaited_);
      if (!take_job(0)) break;
    }
    outcome.get();
  }
}

}  // namespace tiercel::cuda
