#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "diagnostics/reference_piece.h"
#include "engine/build/calibration/distance.h"
#include "engine/build/calibration/rig.h"
#include "engine/build/calibration/twin.h"

namespace tiercel::detail {

/// Compares what each kernel of one segment writes with the reference's value of the same tensor.
///
/// A kernel that picks or rounds may differ only because its operands do, by a rounding error. So where one differs, it
/// is judged again on the engine's own operands, with near ties free to fall either way. If it is right there, the
/// reference takes over its results, and the later kernels are compared on the same choices.
class SegmentChecker final : plan::Watcher {
 public:
  /// The steps do not name the tensors of the graph as this release optimises it.
  struct OtherPlan : std::logic_error {
    OtherPlan() : std::logic_error("the plan's steps do not match its graph") {}
  };

  /// One of the segment's outputs in its latest run.
  struct Output {
    Array found;
    Array expected;
  };

  using Report = std::function<void(std::size_t step, const Distance&, bool had_near_ties)>;
  /// Gives the reference's counterpart of what an earlier segment gave the engine, or else the array itself.
  using Counterpart = std::function<Array(const Array& found)>;

  SegmentChecker(const Rig& rig, std::vector<plan::StepInfo> steps, const Twin::Segment& segment,
                 plan::Backend& reference, double tolerance, Report report);

  void run(plan::Instance& instance, const plan::RunArguments& arguments, const Counterpart& counterpart);
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }

 private:
  /// The reference for some consecutive steps. All at once might not fit in memory, and a choice must be the last.
  struct Batch {
    std::size_t end_step;
    ReferencePiece piece;
  };

  void before(std::size_t step, std::span<std::byte* const> results) override;
  void after(std::size_t step, std::span<std::byte* const> results) override;

  [[nodiscard]] const ir::Value* tensor_of(const plan::StepResult& result) const;
  void plan_batches();
  void compute_next_batch();
  /// Nothing where near ties do not explain the step's results.
  std::optional<Distance> judge_choice(std::size_t step, const std::vector<Array>& found);

  const Rig& rig_;
  std::vector<plan::StepInfo> steps_;
  const Twin::Segment& segment_;
  std::vector<const ir::Value*> values_;
  plan::Backend& reference_;
  double tolerance_;
  Report report_;

  std::vector<Batch> batches_;
  std::map<std::size_t, GraphPiece> choices_;      ///< By step, those that pick or round.
  std::map<std::size_t, ReferencePiece> leaning_;  ///< The same, compiled when they first differ.
  std::set<int> chosen_from_;                      ///< The tensors that they read.
  std::map<int, std::size_t> last_batch_;          ///< By tensor, the last that needs it.

  Sizes sizes_;
  std::size_t next_batch_ = 0;
  TensorValues expected_;
  TensorValues own_;           ///< The engine's values of the tensors in `chosen_from_`.
  std::set<int> written_;      ///< The buffers that this run has written to.
  std::vector<Array> before_;  ///< The current step's results, as it found them.
  std::vector<Output> outputs_;
  /// By tensor, the results that the reference took over, each as it was after and before its step.
  std::map<int, std::vector<std::pair<Array, Array>>> adopted_;
};

}  // namespace tiercel::detail
