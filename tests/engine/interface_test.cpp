// What only C++ can do with the public interface. The Python tests cover the rest.

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "engine/models.h"

namespace tiercel::test {
namespace {

using Floats = std::vector<float>;
using Interface = OnEachDevice;

struct Task {
  struct promise_type {
    Task get_return_object() { return {promise.get_future()}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    void return_value(Floats values) { promise.set_value(std::move(values)); }
    void unhandled_exception() { promise.set_exception(std::current_exception()); }

    std::promise<Floats> promise;
  };

  /// Shared, so that it owns an exception while that is read. ThreadSanitizer cannot see the exception's own count.
  std::shared_future<Floats> result;
};

Task negate_many_times(std::vector<std::byte> model, BuildOptions options, Floats values, int times) {
  const Engine engine = co_await build_async(model, options);
  Context context = engine.create_context();
  const Tensor state = Tensor(view_of(values)).to(engine.device());
  context.bind("x", state);
  context.bind("y", state);
  for (int step = 0; step < times; ++step) co_await context.enqueue();
  co_return values_of(state);
}

TEST_P(Interface, InfersFromTheCallersMemoryAfterSavingAndLoading) {
  Context context = load(negation().serialize(), {.device = GetParam(), .cache_directory = ""}).create_context();
  const Floats x{1, -2, 3};
  EXPECT_EQ(values_of(context.infer({{"x", view_of(x)}}).at("y")), (Floats{-1, 2, -3}));
}

TEST_P(Interface, AStreamCopiesSomeColumnsAndLeavesTheRest) {
  const Stream stream(find_device(GetParam()));
  Floats source{1, 2, 3, 4, 5, 6, 7, 8};
  Floats zeros(8);
  const TensorView from(source.data(), DType::float32, {2, 4});
  const Tensor to = Tensor(TensorView(zeros.data(), DType::float32, {2, 4})).to(stream.device());
  stream.copy_columns(to, from, 1, 2).wait();
  EXPECT_EQ(values_of(to.to({})), (Floats{0, 2, 3, 0, 0, 6, 7, 0}));
  EXPECT_EQ(failure_of([&] { stream.copy_columns(to, from, 3, 2); }), ErrorCode::invalid_argument);
}

TEST_P(Interface, CoroutinesAwaitBuildsAndRuns) {
  EXPECT_EQ(negate_many_times(negation_model(), options(), {1, 2}, 1001).result.get(), (Floats{-1, -2}));
}

TEST_P(Interface, AFailureIsThrownIntoTheCoroutine) {
  const Task task = negate_many_times({}, options(), {}, 1);
  EXPECT_EQ(failure_of([&] { task.result.get(); }), ErrorCode::invalid_model);
}

TEST_P(Interface, AMovedContextKeepsItsBindings) {
  const Engine engine = negation();
  auto first = std::make_unique<Context>(engine.create_context());
  first->bind("x", Tensor(view_of({4})).to(engine.device()));
  Context second = std::move(*first);
  EXPECT_EQ(failure_of([&] { first->enqueue(); }), ErrorCode::invalid_argument);
  second.enqueue();
  EXPECT_EQ(values_of(second.output("y")), Floats{-4});
}

TEST_P(Interface, AContextCanBeDroppedInItsOwnCallback) {
  const Engine engine = negation();
  auto context = std::make_shared<Context>(engine.create_context());
  context->bind("x", Tensor(view_of({4})).to(engine.device()));
  const auto result = std::make_shared<std::promise<Floats>>();
  const Completion done = context->enqueue();
  done.then([result, last = std::move(context)](const Error*) mutable {
    const Tensor y = std::exchange(last, nullptr)->output("y");
    result->set_value(values_of(y));
  });
  EXPECT_EQ(result->get_future().get(), Floats{-4});
}

TEST_P(Interface, AnOwnerIsReleasedOnceItIsReplacedAndItsRunHasEnded) {
  const Engine engine = negation();
  Context context = engine.create_context();
  TensorView x = Tensor(view_of({1, 2})).to(engine.device());
  const std::weak_ptr<const void> watcher = x.owner;
  context.bind("x", std::exchange(x, {}));
  context.enqueue().wait();
  EXPECT_FALSE(watcher.expired());
  context.bind("x", Tensor(view_of({3})).to(engine.device()));
  context.enqueue().wait();
  EXPECT_TRUE(watcher.expired());
}

TEST_P(Interface, ThreadsWithAContextEachGetTheirOwnAnswers) {
  const Engine engine = negation();
  const Stream shared(engine.device());
  std::atomic<int> wrong = 0;
  const auto work = [&](int thread) {
    Context context = engine.create_context();
    for (int step = 0; step < 300; ++step) {
      const Floats x(1 + step % 5, static_cast<float>(1000 * thread + step));
      const Floats wanted(x.size(), -x[0]);
      wrong += values_of(context.infer({{"x", view_of(x)}}).at("y")) != wanted ? 1 : 0;
      context.bind("x", Tensor(view_of(x)).to(engine.device()));
      static_cast<void>(step % 2 == 0 ? context.enqueue() : context.enqueue(shared));
      wrong += values_of(context.output("y")) != wanted ? 1 : 0;
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 16; ++thread) threads.emplace_back(work, thread);
  }
  EXPECT_EQ(wrong, 0);
}

TEST_P(Interface, APoolServesManyCallersThroughASmallQueue) {
  constexpr int kThreads = 8;
  constexpr int kRequests = 500;
  ContextPool pool(negation(), {.contexts = 3, .queue_limit = 2});
  const auto answered = std::make_shared<std::latch>(kThreads * kRequests);
  std::atomic<int> right = 0;
  const auto work = [&](int thread) {
    for (int step = 0; step < kRequests; ++step) {
      const auto value = static_cast<float>(1000 * thread + step);
      const Future<Outputs> future = pool.submit({{"x", Tensor(view_of({value})).to({})}});
      future.then([&right, future, value, answered](const Error* failure) {
        right += failure == nullptr && values_of(future.get().at("y")) == Floats{-value} ? 1 : 0;
        answered->count_down();
      });
    }
  };
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
  answered->wait();
  EXPECT_EQ(right, kThreads * kRequests);
}

INSTANTIATE_TEST_SUITE_P(, Interface, testing::Values("cpu", "cuda"), [](const auto& test) { return test.param; });

TEST(Bindings, ConstMemoryIsNoOutput) {
  Context context = build(negation_model(), {.device = "cpu"}).create_context();
  const Floats y(3);
  EXPECT_EQ(failure_of([&] { context.bind("y", view_of(y)); }), ErrorCode::invalid_argument);
}

TEST(Log, ACallbackThatThrowsIsReportedAndOthersGoOn) {
  const auto logged = std::make_shared<std::promise<std::string>>();
  set_log_handler([logged](LogLevel, std::string_view message) { logged->set_value(std::string(message)); });
  Completion().then([](const Error*) { throw std::runtime_error("on purpose"); });
  EXPECT_EQ(logged->get_future().get(), "a completion's callback threw: on purpose");
  set_log_handler(nullptr);

  const auto called = std::make_shared<std::promise<bool>>();
  Completion().then([called](const Error* failure) { called->set_value(failure == nullptr); });
  EXPECT_TRUE(called->get_future().get());
}

}  // namespace
}  // namespace tiercel::test
