#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "engine/build/calibration/distance.h"
#include "engine/build/calibration/rig.h"
#include "engine/build/calibration/twin.h"

namespace tiercel::detail {

/// Compares what each kernel of one segment writes with the reference's value of the same tensor.
/// The reference starts from the segment's real inputs, so a size that depends on data is the same for both.
class SegmentChecker final : plan::Watcher {
 public:
  /// The steps do not name the tensors of the graph as this release optimises it.
  struct OtherPlan : std::logic_error {
    OtherPlan() : std::logic_error("the plan's steps do not match its graph") {}
  };

  using Report = std::function<void(std::size_t step, const Distance&)>;

  SegmentChecker(const Rig& rig, std::vector<plan::StepInfo> steps, const Twin::Segment& segment,
                 plan::Backend& reference, Report report);

  void run(plan::Instance& instance, const plan::RunArguments& arguments);

 private:
  /// The reference for the results of some consecutive steps. All at once might not fit in memory.
  struct Batch {
    std::size_t first_step = 0;
    std::size_t end_step = 0;
    std::vector<const ir::Value*> tensors;
    std::unique_ptr<plan::Executable> executable;
  };

  void before(std::size_t step, std::span<std::byte* const> results) override;
  void after(std::size_t step, std::span<std::byte* const> results) override;
  [[nodiscard]] const ir::Value* tensor_of(const plan::StepResult& result) const;
  void compile_batch(std::size_t first_step);
  void compute_batch();

  const Rig& rig_;
  std::vector<plan::StepInfo> steps_;
  const Twin::Segment& segment_;
  std::vector<const ir::Value*> values_;
  plan::Backend& reference_;
  Report report_;
  Batch batch_;

  Sizes sizes_;
  std::vector<Array> inputs_;
  std::map<int, Array> expected_;  ///< By tensor.
  std::set<int> written_;          ///< The buffers that this run has written to.
  std::vector<Array> before_;      ///< The current step's results, as it found them.
};

}  // namespace tiercel::detail
