#include "cuda/run/neighbours.h"

#include <algorithm>

#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

/// More would push out of the cache what the kernels between are working on.
constexpr std::int64_t kMostBytes = std::int64_t{8} << 20U;

bool prefetches(const PlanStep& step) {
  return std::ranges::any_of(step.tactic.launches, [](const Launch& launch) {
    const auto* kernel = std::get_if<KernelLaunch>(&launch);
    return kernel != nullptr && !kernel->is_plugin() && prefetches_later_weights(kernel->entry);
  });
}

/// The largest constant of these steps, with those of them that adjoin it. Constants lie in the order of first use.
std::span<const std::byte> weights_of(const Plan& plan, std::span<const PlanStep> steps, const std::byte* weights) {
  struct Range {
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };
  std::vector<Range> constants;
  for (const PlanStep& step : steps) {
    for (const int number : step.buffers) {
      if (number < 0 || plan.buffers[number].kind != plan::KernelBuffer::Kind::constant) continue;
      const PlanBuffer& buffer = plan.buffers[number];
      constants.push_back({buffer.position, buffer.position + buffer.bytes.constant()});
    }
  }
  std::ranges::sort(constants, {}, &Range::begin);
  Range run;
  Range longest;
  for (const Range& constant : constants) {
    // So large a one is probably a table, of which little is read.
    if (constant.end - constant.begin > 2 * kMostBytes) continue;
    const bool adjoins = run.end > 0 && constant.begin < run.end + static_cast<std::int64_t>(plan::kArenaAlignment);
    run = {adjoins ? run.begin : constant.begin, constant.end};
    if (run.end - run.begin > longest.end - longest.begin) longest = run;
  }
  return {weights + longest.begin, static_cast<std::size_t>(std::min(longest.end - longest.begin, kMostBytes))};
}

void hand_out_later_weights(LoadedPlan& loaded, const std::byte* weights) {
  // Between steps that move more than this, the weights would be gone again.
  constexpr std::int64_t kMostTraffic = 2 * kMostBytes;
  const Plan& plan = *loaded.plan;
  const auto is_light = [&](const PlanStep& step) {
    return step.info.bytes.evaluate(plan.typical_sizes) <= kMostTraffic;
  };
  for (auto step = plan.steps.begin(); step != plan.steps.end(); ++step) {
    if (!prefetches(*step) || !is_light(*step)) continue;
    const auto next = std::find_if(step + 1, plan.steps.end(), prefetches);
    const std::span served(step + 1, next == plan.steps.end() ? next : next + 1);
    if (std::ranges::all_of(served, is_light)) {
      loaded.steps[step - plan.steps.begin()].later_weights = weights_of(plan, served, weights);
    }
  }
}

/// How many blocks of a tactic fit on the GPU at once, with one on each multiprocessor. Zero where it cannot be spread.
std::int64_t most_spread_blocks(const LoadedTactic& loaded, const DeviceDescription& gpu) {
  const auto* kernel =
      loaded.functions.size() == 1 ? std::get_if<KernelLaunch>(loaded.tactic->launches.data()) : nullptr;
  if (kernel == nullptr || !can_be_spread(*kernel, gpu)) return 0;
  int width = 0;
  TIERCEL_CU(cuFuncGetAttribute, &width, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, loaded.functions[0]);
  if (width <= 1) return gpu.multiprocessors;
  const CUlaunchConfig config{static_cast<unsigned>(width * gpu.multiprocessors),
                              1,
                              1,
                              static_cast<unsigned>(kernel->threads),
                              1,
                              1,
                              static_cast<unsigned>(spreading_bytes(gpu)),
                              nullptr,
                              nullptr,
                              0};
  int clusters = 0;
  const CUresult result = driver().cuOccupancyMaxActiveClusters(&clusters, loaded.functions[0], &config);
  return result == CUDA_SUCCESS ? std::int64_t{clusters} * width : 0;
}

/// Roughly, in microseconds. Two blocks on one multiprocessor take longer over all but their start.
double gain_of_spreading(const Plan& plan, const PlanStep& step, std::int64_t most_blocks,
                         const DeviceDescription& gpu) {
  constexpr double kStartMicroseconds = 1.5;
  // Spread kernels of different contexts cannot share a multiprocessor either, which a smaller gain does not pay for.
  constexpr double kLeastGain = 1.5;
  if (most_blocks == 0) return 0;
  const std::int64_t blocks = std::get<KernelLaunch>(step.tactic.launches[0]).blocks.evaluate(plan.typical_sizes);
  const double gain =
      (step.info.tuned_microseconds - kStartMicroseconds) * static_cast<double>(blocks) / gpu.multiprocessors;
  return blocks <= most_blocks && gain >= kLeastGain ? gain : 0;
}

void spread_blocks(LoadedPlan& loaded, const DeviceDescription& gpu) {
  const std::size_t count = loaded.steps.size();
  std::vector<std::int64_t> most_blocks(count);
  std::vector<double> best(count + 2);  // The most that the steps from each on can gain.
  for (std::size_t i = count; i-- > 0;) {
    most_blocks[i] = most_spread_blocks(loaded.steps[i], gpu);
    best[i] = std::max(best[i + 1],
                       gain_of_spreading(*loaded.plan, loaded.plan->steps[i], most_blocks[i], gpu) + best[i + 2]);
  }
  for (std::size_t i = 0; i<count; i += best[i]> best[i + 1] ? 2 : 1) {
    if (best[i] > best[i + 1]) loaded.steps[i].most_spread_blocks = most_blocks[i];
  }
}

}  // namespace

void fit_to_neighbours(LoadedPlan& loaded, const std::byte* weights, const DeviceDescription& gpu) {
  hand_out_later_weights(loaded, weights);
  spread_blocks(loaded, gpu);
}

}  // namespace tiercel::cuda
