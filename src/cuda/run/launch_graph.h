#pragma once

#include <cuda.h>

#include <span>
#include <vector>

#include "cuda/run/arguments.h"
#include "cuda/run/loader.h"
#include "device/cuda/capture.h"

namespace tiercel::cuda {

/// A CUDA graph of tactics at fixed sizes. The context must be current for every call.
class LaunchGraph {
 public:
  LaunchGraph(std::shared_ptr<Device> device, Dims sizes, FaultTarget faults = {});
  /// One that only adds its steps to another graph, after that one's ends.
  LaunchGraph(std::shared_ptr<Device> device, Dims sizes, FaultTarget faults, const CaptureSoFar& place,
              bool overlaps_kernels);
  LaunchGraph(const LaunchGraph&) = delete;
  LaunchGraph& operator=(const LaunchGraph&) = delete;
  ~LaunchGraph();

  [[nodiscard]] const Dims& sizes() const { return sizes_; }

  /// Adds a step, which takes the next number. A null tactic does nothing, but passes its predecessors on.
  void add(const LoadedTactic* tactic, std::vector<std::byte*> pointers, std::span<const int> predecessors);
  /// Adds a step that records an event.
  void add(const Event& event, std::span<const int> predecessors);
  /// The nodes that none of the others waits for.
  [[nodiscard]] const std::vector<CUgraphNode>& ends() const { return ends_; }
  void instantiate();
  /// Gives one step other memory in later launches.
  void repoint(int step, std::vector<std::byte*> pointers);
  /// Gives all steps other sizes and memory in later launches. False, with nothing changed, where that needs other
  /// nodes.
  bool resize(std::span<const std::int64_t> sizes, const std::function<std::vector<std::byte*>(int step)>& pointers_of);

  void launch(CUstream stream) const;
  /// For a stream that the caller is capturing. It has the pointers that the steps were added with.
  void launch_in_capture(CUstream stream) const { add_to_capture(stream, graph_); }
  void launch_step(std::size_t number, CUstream stream) const;
  /// Launches a tactic that is no step of the graph, at the graph's sizes. `follows_kernel` lets it start ahead of
  /// time. Gives that flag for the next call.
  bool launch_directly(const LoadedTactic& tactic, std::vector<std::byte*> pointers, CUstream stream,
                       bool follows_kernel) const;

 private:
  struct Node {
    CUgraphNode handle;
    bool is_kernel;
    bool waits_by_itself = false;  ///< As Tiercel's kernels do, and a plugin's does not.
  };
  struct GraphStep {
    const LoadedTactic* tactic;
    std::vector<std::byte*> pointers;
    std::vector<CUgraphNode> nodes;  ///< By launch; null where it has no blocks.
    std::vector<Node> ends;          ///< What a successor waits for.
  };

  /// Calls `use` with the parameters of one of the step's own kernels, unless it has no blocks.
  void with_parameters(const GraphStep& step, std::size_t launch,
                       const std::function<void(const CUDA_KERNEL_NODE_PARAMS&)>& use) const;
  void connect(const Node& from, const Node& to);
  void update_nodes(const GraphStep& step);
  [[nodiscard]] bool launches_ahead() const {
    return capabilities_of(device_->description().architecture).launches_ahead;
  }

  std::shared_ptr<Device> device_;
  Dims sizes_;
  FaultTarget faults_;
  CUgraph graph_ = nullptr;
  bool owns_graph_ = true;
  bool overlaps_kernels_ = true;
  std::vector<Node> beginning_;  ///< What a step with no predecessors waits for.
  std::vector<CUgraphNode> ends_;
  CUgraphExec executable_ = nullptr;
  std::vector<GraphStep> steps_;
};

}  // namespace tiercel::cuda
