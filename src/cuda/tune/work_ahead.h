#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace tiercel::cuda {

/// Does numbered jobs in order on the other cores, while its owner uses the results of the first ones.
class WorkAhead {
 public:
  /// The owner's thread has the number 0. The others end before the job's captures do.
  using Job = std::function<void(std::size_t number, std::size_t thread)>;

  WorkAhead(std::size_t count, Job job);
  WorkAhead(const WorkAhead&) = delete;
  WorkAhead& operator=(const WorkAhead&) = delete;
  /// Waits for the jobs that have begun, and drops the rest.
  ~WorkAhead();

  /// Helps until the first `count` jobs are done, and throws what one of them threw. Before each job that this thread
  /// takes, `report` is told how many are done.
  void wait_for(std::size_t count, const std::function<void(std::size_t)>& report);

 private:
  bool take_job(std::size_t thread);

  Job job_;
  std::vector<std::promise<void>> promises_;
  std::vector<std::future<void>> outcomes_;
  std::size_t awaited_ = 0;
  std::atomic<std::size_t> begun_ = 0;
  std::vector<std::jthread> threads_;  ///< Last, so that they end first.
};

}  // namespace tiercel::cuda
