// Threads, pools, shapes and dropped objects at once, in an order that a seed chooses.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <random>
#include <thread>

#include "engine/models.h"
#include "tiercel/network.h"

namespace tiercel::test {
namespace {

constexpr std::int64_t kSide = 128;

/// Every element of its result is `kSide` times the input's, and it is large enough to be shared among threads.
Engine summing_engine(const BuildOptions& options) {
  const std::vector<float> ones(kSide * kSide, 1);
  TensorView weights = view_of(ones);
  weights.shape = {kSide, kSide};
  Network network;
  const std::string x = network.add_input("x", DType::float32, {-1, kSide});
  network.mark_output(network.add("Relu", {network.add("MatMul", {x, network.add_constant(weights)})}), "y");
  return build(network, options);
}

class Caller {
 public:
  Caller(const Engine& engine, ContextPool& pool, unsigned seed)
      : engine_(engine), pool_(pool), random_(seed), context_(engine.create_context()) {}

  /// False for a wrong answer.
  bool take_a_step() {
    const auto value = static_cast<float>(random_() % 100);
    const Tensor x(DType::float32, {1 + static_cast<std::int64_t>(random_() % 200), kSide});
    const auto fill = [&](float with) { std::fill_n(x.data<float>(), x.shape()[0] * kSide, with); };
    const auto is_right = [&](const Tensor& y) {
      return y.shape() == x.shape() && std::ranges::all_of(values_of(y), [&](float v) { return v == kSide * value; });
    };
    fill(value);
    switch (random_() % 6) {
      case 0: return is_right(context_.infer({{"x", x}}).at("y"));
      case 1: {
        const Future<Outputs> answer = pool_.submit({{"x", x}});
        fill(-1);
        return is_right(answer.get().at("y"));
      }
      case 2: return is_right(ContextPool(engine_, {.contexts = 1}).submit({{"x", x}}).get().at("y"));
      case 3: pool_.submit({{"x", x}}).cancel(); return true;
      case 4:
        context_.bind("x", x.to(engine_.device()));
        context_.enqueue(Stream(engine_.device()));
        return is_right(context_.output("y").to({}));
      default:
        context_.bind("x", x.to(engine_.device()));
        context_.enqueue().then([](const Error* failure) { EXPECT_EQ(failure, nullptr); });
        context_ = engine_.create_context();
        return true;
    }
  }

 private:
  Engine engine_;
  ContextPool& pool_;
  std::mt19937 random_;
  Context context_;
};

using Stress = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Stress, testing::Values("cpu", "cuda"));

TEST_P(Stress, EveryCallerKeepsGettingItsOwnAnswer) {
  BuildOptions settings = options();
  if (settings.device == "cpu") settings.threads = 4;
  const Engine engine = summing_engine(settings);
  ContextPool pool(engine, {.contexts = 3, .queue_limit = 2});
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 6; ++seed) {
      threads.emplace_back([&, seed] {
        Caller caller(engine, pool, seed);
        for (int step = 0; step < 150; ++step) wrong += caller.take_a_step() ? 0 : 1;
      });
    }
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Log, WarningsGoToStderrWithNoHandler) {
  set_log_handler({});
  testing::internal::CaptureStderr();
  static_cast<void>(build(negation_model(), {.device = "cpu", .precision = Precision::fp16}));
  EXPECT_NE(testing::internal::GetCapturedStderr().find("warning: the CPU computes in fp32"), std::string::npos);
}

}  // namespace
}  // namespace tiercel::test
