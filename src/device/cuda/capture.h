#pragma once

#include <cuda.h>

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "device/cuda/stream.h"

/// Streams whose work goes into a graph instead of running. A context must be current for all of this.
namespace tiercel::cuda {

bool is_capturing(CUstream stream);

struct CaptureSoFar {
  CUgraph graph = nullptr;
  std::vector<CUgraphNode> ends;  ///< What the next node must wait for.
};
CaptureSoFar capture_on(CUstream stream);
/// Makes what `stream` captures next wait for a node that was added to its graph.
void continue_capture(CUstream stream, CUgraphNode node);

/// Adds a copy of `graph`, with its branches and the kinds of its edges, to what `stream` is capturing.
void add_to_capture(CUstream stream, CUgraph graph);

/// Keeps `owner` for as long as the graph that `stream` is capturing exists, or anything instantiated from it.
void keep_with_capture(CUstream stream, std::shared_ptr<const void> owner);

using GraphOwner = std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)>;

/// A private stream on which threads take turns to turn calls into graphs.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<Device> device) : stream_(std::move(device)) {}

  [[nodiscard]] CUstream stream() const { return stream_.get(); }
  /// What `body` puts on the stream.
  GraphOwner record(const std::function<void()>& body);

 private:
  Stream stream_;
  std::mutex mutex_;
};

}  // namespace tiercel::cuda
