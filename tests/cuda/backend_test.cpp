#include "cuda/backend.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <filesystem>
#include <fstream>
#include <set>

#include "device/cuda/device.h"
#include "device/cuda/transfer.h"
#include "ir/reference/reference.h"
#include "newest_architecture.h"
#include "plan/fault_word.h"
#include "support/compare.h"
#include "tiercel/error.h"
#include "tiercel/log.h"

namespace tiercel::test {
namespace {

namespace fs = std::filesystem;
using ir::Value;

class WithCacheFolder : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  void damage_every_entry() const {
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
      if (entry.is_regular_file()) std::ofstream(entry.path(), std::ios::app) << "x";
    }
  }

  /// A convolution, a pool, a norm, attention, linear layers and a TopK.
  static void build_model(Sample& g) {
    Value* x = g.pool(ir::ScalarOp::max, g.relu(g.conv(g.input({2, 24, 20, 32}), 64, {3, 1, 1})), {1, 2}, {2, 2});
    x = g.layer_norm(g.reshape(x, {2, 120, 64}));
    x = g.plus(x, g.add(ir::Attention{0.125}, {g.linear(x, 64), g.linear(x, 64), g.linear(x, 64)}));
    g.graph().outputs = {
        x, g.add_multiple(ir::TopK{3, true}, {g.linear(g.apply(ir::ScalarOp::gelu, g.linear(x, 1024)), 64)})[0]};
  }

  /// Compiles, and gives the phases that had work to do.
  std::set<std::string> compile(plan::Backend& backend, const Sample& g, Precision precision = Precision::fp16) {
    std::set<std::string> phases;
    const auto note = [&](std::string_view phase, std::size_t, std::size_t) { phases.emplace(phase); };
    executable_ = backend.compile(g.graph(), {.precision = precision, .cache_directory = folder_, .progress = note});
    return phases;
  }

  std::string folder_ = fs::temp_directory_path() / ("tiercel-cache-test-" + std::to_string(getpid()));
  std::unique_ptr<plan::Executable> executable_;
};

using Offline = WithCacheFolder;

TEST_F(Offline, CompilesForOlderAndNewerGpus) {
  for (const int architecture : {75, 80, newest_architecture()}) {
    Sample g;
    build_model(g);
    compile(*cuda::make_offline_backend(architecture), g);
    int on_tensor_cores = 0;
    for (const plan::StepInfo& step : executable_->steps())
      on_tensor_cores += step.tactic.find("mma") != std::string::npos;
    EXPECT_GT(on_tensor_cores, 0);
    EXPECT_THROW(static_cast<void>(executable_->instantiate()), Error);
  }
}

TEST_F(Offline, LeavesTheThreadsLocaleAlone) {
  Sample g;
  g.graph().outputs = {g.relu(g.input({8}))};
  locale_t before = uselocale(nullptr);
  compile(*cuda::make_offline_backend(80), g);
  EXPECT_EQ(uselocale(nullptr), before);
}

TEST_F(Offline, WarnsOfAttentionThatKeepsItsScoresInMemory) {
  Sample g;
  const Shape heads{4, 2048, 520};
  g.graph().outputs = {g.add(ir::Attention{0.1}, {g.input(heads), g.input(heads), g.input(heads)})};
  std::string said;
  set_log_handler([&](LogLevel, std::string_view text) { said += text; });
  compile(*cuda::make_offline_backend(90, /*optimizes=*/false), g);
  set_log_handler(nullptr);
  EXPECT_NE(said.find("the size of a head is not fixed between 1 and 512"), std::string::npos) << said;
}

TEST(Capabilities, AnUnlistedArchitectureInheritsOnlyWhatIsPortable) {
  EXPECT_TRUE(cuda::capabilities_of(90).covers(cuda::capabilities_of(89)));
  EXPECT_FALSE(cuda::capabilities_of(120).covers(cuda::capabilities_of(90)));
  EXPECT_FALSE(cuda::capabilities_of(91).has_wgmma);
  EXPECT_TRUE(cuda::capabilities_of(130).launches_ahead);
  EXPECT_EQ(cuda::capabilities_of(101).shared_bytes_each(1), 99 * 1024);
  EXPECT_THROW(cuda::capabilities_of(70), Error);
}

TEST_F(Offline, KeepsKernelsAndRemakesDamagedOnes) {
  Sample g;
  g.graph().outputs = {g.relu(g.input({100}))};
  const auto backend = cuda::make_offline_backend(90);
  EXPECT_TRUE(compile(*backend, g).contains("compiling kernels"));
  const std::vector<std::byte> plan = executable_->serialize();
  EXPECT_TRUE(compile(*backend, g).empty());
  damage_every_entry();
  EXPECT_TRUE(compile(*backend, g).contains("compiling kernels"));
  EXPECT_EQ(executable_->serialize(), plan);

  EXPECT_EQ(backend->restore(plan)->serialize(), plan);
  for (std::size_t size = 0; size < plan.size(); size += 37) {
    EXPECT_THROW(static_cast<void>(backend->restore(std::span(plan).first(size))), Error) << size;
  }
}

class OnGpu : public WithCacheFolder {
 protected:
  void SetUp() override {
    try {
      device_ = cuda::Device::open(0);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// Runs on buffers that no earlier run has used.
  std::vector<Array> run(plan::Instance& instance, const Array& input, const std::vector<Array>& like,
                         plan::FaultWord* faults = nullptr) {
    const cuda::Device::Scope scope(*device_);
    const void* source = kept_.emplace_back(device_->allocate(input.bytes())).get();
    cuda::copy_and_wait(kept_.back().get(), input.data(), input.bytes(), nullptr);
    std::vector<void*> addresses;
    for (const Array& array : like) addresses.push_back(kept_.emplace_back(device_->allocate(array.bytes())).get());
    instance.run({{&source, 1}, addresses, {}, 0, faults});
    std::vector<Array> outputs;
    for (std::size_t i = 0; i < like.size(); ++i) {
      const Array& output = outputs.emplace_back(like[i].dtype(), like[i].dims());
      cuda::copy_and_wait(output.data(), addresses[i], output.bytes(), nullptr);
    }
    return outputs;
  }

  std::shared_ptr<cuda::Device> device_;
  std::vector<std::shared_ptr<std::byte>> kept_;
};

TEST_F(OnGpu, TunesOnceAndRemembers) {
  Sample g;
  build_model(g);
  const auto backend = cuda::make_backend(device_);
  EXPECT_TRUE(compile(*backend, g).contains("timing tactics"));
  for (const plan::StepInfo& step : executable_->steps()) EXPECT_EQ(step.tuned_microseconds > 0, step.tactic_count > 1);
  const std::vector<plan::StepInfo> tuned = executable_->steps();
  EXPECT_TRUE(compile(*backend, g).empty());
  EXPECT_TRUE(std::ranges::equal(executable_->steps(), tuned, {}, &plan::StepInfo::tactic, &plan::StepInfo::tactic));
  damage_every_entry();
  EXPECT_TRUE(compile(*backend, g).contains("timing tactics"));
}

TEST_F(OnGpu, TunesTheWholeGraphOnceAndRemembers) {
  Sample g;
  build_model(g);
  const auto backend = cuda::make_backend(device_);
  EXPECT_TRUE(compile(*backend, g).contains("timing the graph"));
  const std::vector<std::byte> first = executable_->serialize();
  EXPECT_TRUE(compile(*backend, g).empty());
  EXPECT_EQ(executable_->serialize(), first);
}

TEST_F(OnGpu, RunsOnOtherBuffersAgreeBitForBit) {
  for (const Precision precision : {Precision::fp16, Precision::fp32}) {
    Sample g;
    build_model(g);
    compile(*cuda::make_backend(device_), g, precision);
    const std::vector<Array> inputs = g.draw_inputs({}, 0);
    const std::vector<Array> wanted = ir::evaluate(g.graph(), inputs);
    const auto instance = executable_->instantiate();
    const std::vector<Array> first = run(*instance, inputs[0], wanted);
    for (int round = 0; round < 20; ++round) {
      const std::vector<Array> again = run(*instance, inputs[0], wanted);
      for (std::size_t i = 0; i < wanted.size(); ++i) ASSERT_EQ(find_difference(again[i], first[i], 0), std::nullopt);
    }
    const double tolerance = precision == Precision::fp16 ? 8e-3 : 2e-5;
    for (std::size_t i = 0; i < wanted.size(); ++i)
      EXPECT_EQ(find_difference(first[i], wanted[i], tolerance), std::nullopt);
  }
}

TEST_F(OnGpu, AFusedPairReportsAnOverflowBetweenItsLayers) {
  if (!cuda::capabilities_of(device_->description().architecture).has_wgmma) GTEST_SKIP() << "needs Hopper's pairs";
  for (const std::string kind : {"MatMul+MatMul", "Conv+Conv"}) {
    Sample g;
    const auto layer = [&](Value* x) { return kind == "Conv+Conv" ? g.conv(x, 64, {3, 1, 1}) : g.linear(x, 64); };
    Value* input = g.input(kind == "Conv+Conv" ? Shape{1, 20, 20, 3} : Shape{100, 64});
    Value* hidden = g.apply(ir::ScalarOp::abs, g.apply(ir::ScalarOp::mul, layer(input), 1000.0));
    g.graph().outputs = {g.apply(ir::ScalarOp::tanh, layer(hidden))};
    const auto executable =
        cuda::make_backend(device_)->compile(g.graph(), {.precision = Precision::fp16, .forced_tactic = 1});
    ASSERT_EQ(std::ranges::count(executable->steps(), kind, &plan::StepInfo::kind), 1);

    std::vector<Array> inputs = g.draw_inputs({}, 0);
    const std::vector<Array> like = ir::evaluate(g.graph(), inputs);
    const auto instance = executable->instantiate();
    const cuda::Device::Scope scope(*device_);
    plan::FaultWord faults(device_->allocate_pinned(plan::FaultWord::kBytes));
    run(*instance, inputs[0], like, &faults);
    EXPECT_FALSE(faults.is_set()) << kind;
    inputs[0].set(inputs[0].size() - 1, 50'000.0);
    run(*instance, inputs[0], like, &faults);
    EXPECT_TRUE(faults.is_set()) << kind;
  }
}

TEST_F(OnGpu, RefusesAPlanForAnotherArchitecture) {
  Sample g;
  g.graph().outputs = {g.relu(g.input({100}))};
  compile(*cuda::make_offline_backend(device_->description().architecture == 80 ? 75 : 80), g);
  try {
    static_cast<void>(cuda::make_backend(device_)->restore(executable_->serialize()));
    FAIL() << "the plan was accepted";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::unsupported);
  }
}

}  // namespace
}  // namespace tiercel::test
