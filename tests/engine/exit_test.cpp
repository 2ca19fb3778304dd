// A process that exits finishes Tiercel's work before it tears down what the work may use, such as the GPU's driver.

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "engine/models.h"

namespace tiercel::test {
namespace {

std::atomic<bool> work_has_ended = false;

void work_slowly() {
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  work_has_ended = true;
}

void queue_slow_work() {
  Completion().then([](const Error*) { work_slowly(); });
}

void tear_down_a_library() {
  if (!work_has_ended) std::_Exit(1);
}

/// Runs `program` in a new process, whose threads are its own.
void expect_clean_exit(const std::function<void()>& program) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

TEST(Exit, WorkEndsBeforeALibraryThatWasLoadedLater) {
  expect_clean_exit([] {
    queue_slow_work();
    std::atexit(tear_down_a_library);
    std::exit(0);
  });
}

TEST(Exit, WorkThatAStaticDestructorQueuesEndsBeforeEarlierLibraries) {
  expect_clean_exit([] {
    std::atexit(tear_down_a_library);
    std::atexit(queue_slow_work);
    Completion().then([](const Error*) {});
    std::exit(0);
  });
}

TEST(Exit, WhatALibraryKeepsForAThreadIsFreedFirst) {
  struct Kept {
    ~Kept() { work_slowly(); }
  };
  expect_clean_exit([] {
    std::atexit(tear_down_a_library);
    BuildOptions options{.device = "cpu", .threads = 1};
    options.progress = [](const auto&...) { thread_local const Kept kept; };
    build_async(negation_model(), options).wait();
    std::exit(0);
  });
}

TEST(Exit, AnyThreadMayEndTheProcess) {
  expect_clean_exit([] {
    std::atexit(tear_down_a_library);
    queue_slow_work();
    std::thread([] { std::exit(0); }).join();
  });
}

/// Tiercel's threads have had work before the device's driver is loaded.
class ExitOnDevice : public OnEachDevice {
 protected:
  ExitOnDevice() {
    Completion().then([](const Error*) {});
  }
};

TEST_P(ExitOnDevice, APoolMayBeDroppedJustBefore) {
  expect_clean_exit([] {
    {
      ContextPool pool(negation(), {.contexts = 8});
      for (int request = 0; request < 64; ++request) pool.submit({{"x", Tensor(view_of({1})).to({})}});
    }
    std::exit(0);
  });
}

INSTANTIATE_TEST_SUITE_P(, ExitOnDevice, testing::Values("cpu", "cuda"), [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tiercel::test
