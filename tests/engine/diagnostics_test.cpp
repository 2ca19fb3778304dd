// These put the CPU's imitation of a GPU's rounding in the GPU's place, so they run anywhere.
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cpu/backend.h"
#include "engine/build/model.h"
#include "engine/models.h"

namespace tiercel::test {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t kWidth = 16;  // A thinner layer would stay in float32.
const std::vector<float> kInput{1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8};
const Inputs kInputs{{"x", {kInput.data(), DType::float32, {1, kWidth}}}};

/// Multiplies by a factor, in a kernel of its own.
std::string scale(Network& network, const std::string& x, float factor) {
  std::vector<float> weights(kWidth * kWidth);
  for (std::int64_t i = 0; i < kWidth; ++i) weights[i * (kWidth + 1)] = factor;
  const std::string matrix = network.add_constant({weights.data(), DType::float32, {kWidth, kWidth}});
  return network.add("Relu", {network.add("MatMul", {x, matrix})});
}

Network chain(const std::vector<float>& factors) {
  Network network;
  std::string x = network.add_input("x", DType::float32, {1, kWidth});
  for (const float factor : factors) x = scale(network, x, factor);
  network.mark_output(x);
  return network;
}

Engine rounding_engine(const Network& network, BuildOptions options = {}) {
  options.device = "cpu";
  options.precision = Precision::fp16;
  const detail::Target target{.platform = detail::cpu_platform(),
                              .make_backend = [] { return cpu::make_backend({.imitates_rounding = true}); }};
  const detail::EngineFile file = detail::read_engine_file(detail::take_bytes(build(network, options).serialize()));
  return detail::EngineAccess::engine(std::make_shared<detail::Model>(file, "model", target, nullptr));
}

Json verified(const Engine& engine) { return Json::parse(verify(engine, kInputs, {.tolerance = 0.02})); }

TEST(Verify, JudgesAnEngineThatOverflowsOnceItIsRepaired) {
  const Engine engine = rounding_engine(chain({1, 100, 1, 1000, 0.001F, 0.01F}));
  EXPECT_TRUE(verified(engine)["agrees"]);
  EXPECT_EQ(Json::parse(engine.describe())["kept_in_fp32"].size(), 2);
}

TEST(Verify, NamesTheKernelThatUnderflows) {
  const Json report = verified(rounding_engine(chain({1e-4F, 1e-4F, 1e4F, 1e4F})));
  const Json& kernel = report["kernels"][report["first_divergence"].get<std::size_t>()];
  EXPECT_EQ(kernel["not_finite"], 0);
  EXPECT_NEAR(kernel["largest_reference"], 8e-8, 1e-10);
}

TEST(Verify, ExcusesTiesThatRoundingMakesButNoWrongScores) {
  // The scores rise by less than float16 can show, so there the first is as good as any.
  std::vector<float> close(kWidth);
  for (std::size_t i = 0; i < close.size(); ++i) close[i] = 1 + (5e-6F * static_cast<float>(i));
  for (const float factor : {1.0F, 1e-4F}) {
    Network network;
    std::string x = network.add_input("x", DType::float32, {1, kWidth});
    for (const float each : {factor, factor, 1 / factor, 1 / factor}) x = scale(network, x, each);
    network.mark_output(network.add("ArgMax", {x}, {{"axis", std::int64_t{1}}}));
    const Inputs inputs{{"x", {close.data(), DType::float32, {1, kWidth}}}};
    const Json report = Json::parse(verify(rounding_engine(network), inputs, {.tolerance = 0.02}));
    EXPECT_EQ(report["agrees"], factor == 1);
    EXPECT_EQ(report["outputs"][0]["near_ties"], factor == 1);
  }
}

TEST(Tensor, ChecksTheTypeOfItsData) {
  const Tensor floats(DType::float32, {2});
  EXPECT_EQ(floats.data<const float>(), floats.data());
  EXPECT_EQ(floats.data<std::byte>(), floats.data());
  EXPECT_THROW(static_cast<void>(floats.data<double>()), Error);
  EXPECT_THROW(static_cast<void>(floats.data<std::int32_t>()), Error);
  EXPECT_THROW(static_cast<void>(floats.data<std::uint8_t>()), Error);
  const Tensor halves(DType::float16, {2});
  EXPECT_EQ(halves.data<std::uint16_t>(), halves.data());
  EXPECT_THROW(static_cast<void>(halves.data<float>()), Error);
  const Tensor indices(DType::int64, {2});
  EXPECT_EQ(indices.data<long long>(), indices.data());
  EXPECT_THROW(static_cast<void>(indices.data<int>()), Error);
}

TEST(Calibration, RepairsBothWithFewPins) {
  for (const std::vector<float>& middle : {std::vector{1e3F, 1e3F, 1e-3F, 1e-3F}, {1e-4F, 1e-4F, 1e4F, 1e4F}}) {
    std::vector<float> factors(16, 1);
    std::ranges::copy(middle, factors.begin() + 5);
    const bool overflows = middle[0] > 1;
    EXPECT_EQ(verified(rounding_engine(chain(factors)))["agrees"], overflows);
    const Json report = verified(rounding_engine(chain(factors), {.calibration = {kInputs}}));
    EXPECT_TRUE(report["agrees"]);
    EXPECT_TRUE(report["first_divergence"].is_null());
    const auto is_wide = [](const Json& kernel) { return kernel["dtype"] == "float32"; };
    EXPECT_EQ(std::count_if(report["kernels"].begin(), report["kernels"].end(), is_wide), 2);
  }
}

}  // namespace
}  // namespace tiercel::test
