#include "cuda/run/executable.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "cuda/plan/archive.h"
#include "cuda/run/conditional_graph.h"
#include "cuda/run/instance.h"
#include "cuda/run/neighbours.h"
#include "device/cuda/transfer.h"

namespace tiercel::cuda {
namespace {

class Executable final : public plan::Executable {
 public:
  Executable(PlanSet plans, std::span<const std::byte> weights, std::shared_ptr<Device> device, bool poisons_memory)
      : set_(std::move(plans)), loaded_{&set_, std::move(device), poisons_memory} {
    if (weights.size() != set_.weight_bytes) fail(ErrorCode::invalid_engine, "the engine's CUDA weights are cut short");
    if (!loaded_.device) {
      host_weights_.assign(weights.begin(), weights.end());
      return;
    }
    const Device::Scope scope(*loaded_.device);
    const RelaxedCapture relaxed;
    load_plans();
    loaded_.weights = loaded_.device->allocate(weights.size());
    for (LoadedPlan& plan : loaded_.plans)
      fit_to_neighbours(plan, loaded_.weights.get(), loaded_.device->description());
    copy_and_wait(loaded_.weights.get(), weights.data(), weights.size(), Stream(loaded_.device).get());
  }

  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate() const override {
    if (!loaded_.device) {
      fail(ErrorCode::unavailable, "this engine was built for sm_{} without a GPU; save it, and load it on one",
           set_.architecture);
    }
    return make_instance(loaded_);
  }

  [[nodiscard]] std::unique_ptr<plan::Recording> start_recording(std::uintptr_t stream) const override {
    if (steer_ == nullptr) return nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return std::make_unique<ConditionalGraph>(loaded_.device, steer_, reinterpret_cast<CUstream>(stream));
  }

  [[nodiscard]] std::vector<std::byte> serialize() const override {
    std::vector<std::byte> bytes;
    append_bytes(bytes, set_);
    const std::size_t start = bytes.size();
    bytes.resize(start + set_.weight_bytes);
    if (loaded_.device) {
      const Device::Scope scope(*loaded_.device);
      const RelaxedCapture relaxed;
      copy_and_wait(bytes.data() + start, loaded_.weights.get(), set_.weight_bytes, Stream(loaded_.device).get());
    } else {
      std::copy_n(host_weights_.data(), host_weights_.size(), bytes.data() + start);
    }
    return bytes;
  }

  [[nodiscard]] std::vector<plan::StepInfo> steps() const override { return set_.plans[0].describe(); }
  [[nodiscard]] std::vector<plan::StepInfo> steps_at(std::span<const std::int64_t> sizes) const override {
    return set_.plans[set_.plan_for(sizes)].describe();
  }
  [[nodiscard]] bool is_tuned() const override { return set_.is_tuned; }

  [[nodiscard]] std::size_t weight_bytes() const override { return set_.weight_bytes; }
  [[nodiscard]] std::size_t arena_bytes() const override {
    std::size_t most = 0;
    for (const Plan& plan : set_.plans) most = std::max(most, plan.place(plan.blocks(plan.typical_sizes)).bytes);
    return most;
  }

  [[nodiscard]] bool has_plan_of(const plan::Executable& other) const override {
    return outline() == dynamic_cast<const Executable&>(other).outline();
  }

  void take_weights(const plan::Executable& other, bool was_captured) const override {
    const auto& source = dynamic_cast<const Executable&>(other);
    if (!loaded_.device) {
      host_weights_ = source.host_weights_;
      return;
    }
    const Device::Scope scope(*loaded_.device);
    const RelaxedCapture relaxed;
    if (was_captured) check(driver().cuCtxSynchronize(), "waiting for the GPU before a refit");
    copy_and_wait(loaded_.weights.get(), source.loaded_.weights.get(), set_.weight_bytes, Stream(loaded_.device).get());
  }

 private:
  /// The plan without what only describes it.
  [[nodiscard]] std::vector<std::byte> outline() const {
    PlanSet bare = set_;
    for (Plan& plan : bare.plans) {
      for (PlanStep& step : plan.steps) step.info = {};
    }
    std::vector<std::byte> bytes;
    append_bytes(bytes, bare);
    return bytes;
  }

  void load_plans() {
    const DeviceDescription& gpu = loaded_.device->description();
    if (gpu.architecture != set_.architecture) {
      fail(ErrorCode::unsupported, "its kernels are for sm_{}, and {} is sm_{}", set_.architecture, gpu.name,
           gpu.architecture);
    }
    Loader& loader = loader_.emplace(loaded_.device);
    std::string libraries;
    try {
      libraries = loader.describe_libraries(set_.tactics());
    } catch (const Error& error) {
      fail(error.code() == ErrorCode::unavailable ? ErrorCode::unsupported : error.code(), "{}", error.what());
    }
    if (libraries != set_.libraries) {
      fail(ErrorCode::unsupported, "it was tuned with {}, and here there is {}", set_.libraries, libraries);
    }
    for (const Plan& plan : set_.plans) loaded_.plans.push_back(load_plan(plan, loader));
    if (set_.steering_module >= 0 && has_conditional_nodes()) {
      steer_ = loader.function(set_.modules.at(set_.steering_module), "steer");
    }
  }

  LoadedPlan load_plan(const Plan& plan, Loader& loader) {
    LoadedPlan ready(plan, loaded_.poisons_memory);
    for (const PlanStep& step : plan.steps) {
      std::optional<LoadedTactic> loaded =
          loader.load(step.tactic,
                      [&](const KernelLaunch& kernel) -> const std::string& { return set_.modules.at(kernel.module); });
      if (!loaded) fail(ErrorCode::unsupported, "the library no longer offers '{}'", step.tactic.name);
      for (std::size_t launch = 0; launch < loaded->calls.size(); ++launch) {
        const auto* call = std::get_if<LibraryCall>(&step.tactic.launches[launch]);
        if (call == nullptr) continue;
        const std::int64_t reserved = plan.buffers[step.buffers[call->workspace]].bytes.constant();
        if (std::cmp_less_equal(loaded->calls[launch]->workspace_bytes(), reserved)) continue;
        fail(ErrorCode::unsupported, "the library now wants more workspace for '{}'", step.tactic.name);
      }
      loaded->is_backwards = step.is_backwards;
      loaded->first_fault = static_cast<std::uint32_t>(loaded_.faults.size());
      loaded_.faults.insert(loaded_.faults.end(), step.tactic.faults.begin(), step.tactic.faults.end());
      ready.steps.push_back(std::move(*loaded));
    }
    return ready;
  }

  PlanSet set_;
  std::optional<Loader> loader_;
  LoadedPlans loaded_;
  CUfunction steer_ = nullptr;
  mutable std::vector<std::byte> host_weights_;
};

}  // namespace

std::unique_ptr<plan::Executable> make_executable(PlanSet plans, std::span<const std::byte> weights,
                                                  std::shared_ptr<Device> device, bool poisons_memory) {
  return std::make_unique<Executable>(std::move(plans), weights, std::move(device), poisons_memory);
}

}  // namespace tiercel::cuda
