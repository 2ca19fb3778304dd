#include "cuda/run/executable.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "cuda/plan/archive.h"
#include "cuda/run/instance.h"
#include "device/cuda/transfer.h"

namespace tiercel::cuda {
namespace {

class Executable final : public plan::Executable {
 public:
  Executable(Plan plan, std::span<const std::byte> weights, std::shared_ptr<Device> device, bool poisons_memory)
      : plan_(std::move(plan)), loaded_{&plan_, std::move(device), {}, nullptr, poisons_memory} {
    if (weights.size() != plan_.weight_bytes)
      fail(ErrorCode::invalid_engine, "the engine's CUDA weights are cut short");
    if (!loaded_.device) {
      host_weights_.assign(weights.begin(), weights.end());
      return;
    }
    const Device::Scope scope(*loaded_.device);
    const RelaxedCapture relaxed;
    load_steps();
    loaded_.weights = loaded_.device->allocate(weights.size());
    copy_and_wait(loaded_.weights.get(), weights.data(), weights.size(), Stream(loaded_.device).get());
  }

  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate() const override {
    if (!loaded_.device) {
      fail(ErrorCode::unavailable, "this engine was built for sm_{} without a GPU; save it, and load it on one",
           plan_.architecture);
    }
    return make_instance(loaded_);
  }

  [[nodiscard]] std::vector<std::byte> serialize() const override {
    std::vector<std::byte> bytes;
    append_bytes(bytes, plan_);
    const std::size_t start = bytes.size();
    bytes.resize(start + plan_.weight_bytes);
    if (loaded_.device) {
      const Device::Scope scope(*loaded_.device);
      const RelaxedCapture relaxed;
      copy_and_wait(bytes.data() + start, loaded_.weights.get(), plan_.weight_bytes, Stream(loaded_.device).get());
    } else {
      std::ranges::copy(host_weights_, bytes.data() + start);
    }
    return bytes;
  }

  [[nodiscard]] std::vector<plan::StepInfo> steps() const override {
    std::vector<plan::StepInfo> steps;
    for (const PlanStep& step : plan_.steps) steps.push_back(step.info);
    return steps;
  }

  [[nodiscard]] std::size_t weight_bytes() const override { return plan_.weight_bytes; }
  [[nodiscard]] std::size_t arena_bytes() const override {
    return plan_.place(plan_.blocks(plan_.typical_sizes)).bytes;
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
    copy_and_wait(loaded_.weights.get(), source.loaded_.weights.get(), plan_.weight_bytes,
                  Stream(loaded_.device).get());
  }

 private:
  /// The plan without what only describes it.
  [[nodiscard]] std::vector<std::byte> outline() const {
    Plan bare = plan_;
    for (PlanStep& step : bare.steps) step.info = {};
    std::vector<std::byte> bytes;
    append_bytes(bytes, bare);
    return bytes;
  }

  void load_steps() {
    const DeviceDescription& gpu = loaded_.device->description();
    if (gpu.architecture != plan_.architecture) {
      fail(ErrorCode::unsupported, "its kernels are for sm_{}, and {} is sm_{}", plan_.architecture, gpu.name,
           gpu.architecture);
    }
    Loader& loader = loader_.emplace(loaded_.device);
    std::vector<const Tactic*> tactics;
    for (const PlanStep& step : plan_.steps) tactics.push_back(&step.tactic);
    std::string libraries;
    try {
      libraries = loader.describe_libraries(tactics);
    } catch (const Error& error) {
      fail(error.code() == ErrorCode::unavailable ? ErrorCode::unsupported : error.code(), "{}", error.what());
    }
    if (libraries != plan_.libraries) {
      fail(ErrorCode::unsupported, "it was tuned with {}, and here there is {}", plan_.libraries, libraries);
    }
    for (const PlanStep& step : plan_.steps) {
      std::optional<LoadedTactic> loaded = loader.load(
          step.tactic,
          [&](const KernelLaunch& kernel) -> const std::string& { return plan_.modules.at(kernel.module); });
      if (!loaded) fail(ErrorCode::unsupported, "the library no longer offers '{}'", step.tactic.name);
      for (std::size_t launch = 0; launch < loaded->calls.size(); ++launch) {
        const auto* call = std::get_if<LibraryCall>(&step.tactic.launches[launch]);
        if (call == nullptr) continue;
        const std::int64_t reserved = plan_.buffers[step.buffers[call->workspace]].bytes.constant();
        if (std::cmp_less_equal(loaded->calls[launch]->workspace_bytes(), reserved)) continue;
        fail(ErrorCode::unsupported, "the library now wants more workspace for '{}'", step.tactic.name);
      }
      loaded->is_backwards = step.is_backwards;
      loaded->first_fault = static_cast<std::uint32_t>(loaded_.faults.size());
      loaded_.faults.insert(loaded_.faults.end(), step.tactic.faults.begin(), step.tactic.faults.end());
      loaded_.steps.push_back(std::move(*loaded));
    }
  }

  Plan plan_;
  std::optional<Loader> loader_;
  LoadedPlan loaded_;
  mutable std::vector<std::byte> host_weights_;
};

}  // namespace

std::unique_ptr<plan::Executable> make_executable(Plan plan, std::span<const std::byte> weights,
                                                  std::shared_ptr<Device> device, bool poisons_memory) {
  return std::make_unique<Executable>(std::move(plan), weights, std::move(device), poisons_memory);
}

}  // namespace tiercel::cuda
