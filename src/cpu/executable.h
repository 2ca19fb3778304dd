#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/recent.h"
#include "cpu/backend.h"
#include "cpu/bands/chain.h"
#include "cpu/steps/step.h"
#include "plan/backend.h"
#include "plan/memory.h"

namespace tiercel::cpu {

/// All that depends on the run-time sizes.
struct SizedPlan {
  std::vector<std::int64_t> sizes;
  std::vector<std::shared_ptr<const Step>> steps;  ///< By kernel. Null where there is nothing to compute.
  std::vector<plan::Block> blocks;                 ///< By buffer.
  plan::Placement placement;
};

class Executable final : public plan::Executable {
 public:
  /// With `poison_memory`, this many bytes stand before and after each temporary.
  static constexpr std::size_t kGuardBytes = 256;

  Executable(plan::Schedule schedule, const Routines& routines, int threads, const plan::CompileOptions& options,
             Banding banding);

  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate() const override;
  [[nodiscard]] std::vector<std::byte> serialize() const override { return {}; }
  [[nodiscard]] std::vector<plan::StepInfo> steps() const override;
  [[nodiscard]] std::size_t weight_bytes() const override { return weight_bytes_; }
  [[nodiscard]] std::size_t arena_bytes() const override { return arena_bytes_; }

  /// Plans for these sizes, unless it has done so lately.
  [[nodiscard]] std::shared_ptr<const SizedPlan> plan_for(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] const std::vector<plan::KernelBuffer>& buffers() const { return environment_.buffers; }
  [[nodiscard]] int threads() const { return static_cast<int>(environment_.threads); }
  /// For each of `steps`, the kernel whose place in a SizedPlan has it.
  [[nodiscard]] std::vector<std::size_t> last_kernels() const;
  [[nodiscard]] bool poisons_memory() const { return poisons_memory_; }

 private:
  struct PlannedKernel {
    plan::Kernel kernel;
    Tactic tactic;
    int tactic_count = 1;
    const float* packed = nullptr;
    bool uses_sizes = false;
    bool runs_with_next = false;
    std::shared_ptr<const Step> step;  ///< Where it uses no sizes. A chain's last kernel has the step for them all.
  };

  void choose_tactics(std::span<const std::int64_t> typical_sizes, const plan::CompileOptions& options);
  void plan_fixed_steps(Banding banding);
  void note_lifetimes(std::span<const int> step_of_kernel, std::span<const Chain> chains);
  [[nodiscard]] static std::shared_ptr<const Step> make_step(const PlannedKernel& planned, const plan::Kernel& sized,
                                                             const Environment& environment);
  [[nodiscard]] std::vector<plan::Block> blocks_at(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] std::optional<plan::Placement> place_at_bounds() const;

  Environment environment_;
  Environment band_environment_;  ///< The same for one thread.
  bool poisons_memory_;
  std::vector<PlannedKernel> kernels_;
  std::vector<plan::Block> unsized_blocks_;
  std::optional<plan::Placement> placement_at_bounds_;
  Scratch packed_weights_;
  std::size_t weight_bytes_ = 0;
  std::size_t arena_bytes_ = 0;

  mutable std::mutex mutex_;
  mutable Recent<std::shared_ptr<const SizedPlan>> recent_plans_{16};
};

}  // namespace tiercel::cpu
