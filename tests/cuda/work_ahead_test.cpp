#include "cuda/tune/work_ahead.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

namespace tiercel::test {
namespace {

void ignore_report(std::size_t /*done*/) {}

TEST(WorkAhead, DoesEachJobOnceAndTheAwaitedOnesFirst) {
  std::vector<int> runs(200);
  cuda::WorkAhead work(runs.size(), [&](std::size_t number, std::size_t /*thread*/) { ++runs[number]; });
  for (const int count : {0, 1, 7, 7, 200}) {
    work.wait_for(count, ignore_report);
    EXPECT_EQ(std::count(runs.begin(), runs.begin() + count, 1), count);
  }
}

TEST(WorkAhead, ThrowsAJobsErrorWhenThatJobIsAwaited) {
  cuda::WorkAhead work(10, [](std::size_t number, std::size_t /*thread*/) {
    if (number == 5) throw std::domain_error("the sixth");
  });
  work.wait_for(5, ignore_report);
  EXPECT_THROW(work.wait_for(10, ignore_report), std::domain_error);
}

TEST(WorkAhead, AnInterruptionEndsTheJobsThatHaveBegunAndDropsTheRest) {
  constexpr std::size_t kJobs = 20'000;
  std::atomic<std::size_t> begun = 0;
  std::atomic<std::size_t> ended = 0;
  const auto job = [&](std::size_t /*number*/, std::size_t /*thread*/) {
    ++begun;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ++ended;
  };
  const auto interrupt = [](std::size_t /*done*/) { throw std::domain_error("interrupted"); };
  EXPECT_THROW(cuda::WorkAhead(kJobs, job).wait_for(kJobs, interrupt), std::domain_error);
  EXPECT_EQ(begun, ended);
  EXPECT_LT(begun, kJobs);
}

}  // namespace
}  // namespace tiercel::test
