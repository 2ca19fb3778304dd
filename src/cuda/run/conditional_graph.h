#pragma once

#include <cuda.h>

#include <memory>
#include <vector>

#include "device/cuda/capture.h"
#include "plan/recording.h"

namespace tiercel::cuda {

bool has_conditional_nodes();

/// A recording as a CUDA graph with conditional nodes. Such a graph cannot be the child of another, so for a stream
/// that is being captured the nodes go straight into the caller's graph.
class ConditionalGraph final : public plan::Recording {
 public:
  /// `steer` is the kernel of `steer.cuh`.
  ConditionalGraph(std::shared_ptr<Device> device, CUfunction steer, CUstream stream);
  ConditionalGraph(const ConditionalGraph&) = delete;
  ConditionalGraph& operator=(const ConditionalGraph&) = delete;
  ~ConditionalGraph() override;

  void add_copy(const plan::DeviceCopy& copy) override;
  void add_branch(const void* condition, const Body& then_branch, const Body& else_branch) override;
  void add_loop(plan::LoopFrame& frame, const Body& body) override;
  void launch(std::uintptr_t stream) override;

  /// Where the next nodes go. Whoever adds some moves its ends on.
  [[nodiscard]] CaptureSoFar& place() { return place_; }
  [[nodiscard]] bool is_in_body() const { return depth_ > 0; }
  /// For memory that the nodes use.
  void keep(std::shared_ptr<const void> memory) { kept_.push_back(std::move(memory)); }

 private:
  struct Steering;

  cuuint64_t new_handle() const;
  void add_conditional(cuuint64_t handle, bool repeats, const Body& body);
  /// Adds the copies, and then the decision that `steering` describes.
  void add_steering(const Steering& steering, const std::vector<plan::DeviceCopy>& copies,
                    const std::vector<plan::DeviceCopy>& rows = {});
  void add_kernel(Steering steering, unsigned blocks);

  std::shared_ptr<Device> device_;
  CUfunction steer_;
  CUgraph own_graph_ = nullptr;  ///< Null in a capture.
  CUgraphExec executable_ = nullptr;
  CaptureSoFar place_;
  int depth_ = 0;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace tiercel::cuda
