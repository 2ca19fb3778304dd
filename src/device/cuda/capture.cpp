#include "device/cuda/capture.h"

#include <vector>

#include "core/system/background.h"
#include "device/cuda/driver.h"
#include "tiercel/completion.h"

namespace tiercel::cuda {

CaptureSoFar capture_on(CUstream stream) {
  CaptureSoFar capture;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUgraphNode* ends = nullptr;
  std::size_t count = 0;
  // The older function fails where the capture ends in a programmatic edge.
  if (driver().cuStreamGetCaptureInfo_v3 != nullptr) {
    const EdgeData* edges = nullptr;
    TIERCEL_CU(cuStreamGetCaptureInfo_v3, stream, &status, nullptr, &capture.graph, &ends, &edges, &count);
  } else {
    TIERCEL_CU(cuStreamGetCaptureInfo_v2, stream, &status, nullptr, &capture.graph, &ends, &count);
  }
  if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the caller's capture");
  capture.ends.assign(ends, ends + count);
  return capture;
}

namespace {

/// The driver calls this on a thread that may not call CUDA, so the callbacks' thread does the releasing.
void release_later(void* kept) {
  if (detail::process_is_exiting()) return;
  Completion().then([kept](const Error*) { delete static_cast<std::shared_ptr<const void>*>(kept); });
}

}  // namespace

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  TIERCEL_CU(cuStreamIsCapturing, stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void add_to_capture(CUstream stream, CUgraph graph) {
  const CaptureSoFar capture = capture_on(stream);
  CUgraphNode node = nullptr;
  TIERCEL_CU(cuGraphAddChildGraphNode, &node, capture.graph, capture.ends.data(), capture.ends.size(), graph);
  continue_capture(stream, node);
}

void continue_capture(CUstream stream, CUgraphNode node) {
  if (driver().cuStreamUpdateCaptureDependencies_v2 != nullptr) {
    TIERCEL_CU(cuStreamUpdateCaptureDependencies_v2, stream, &node, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  } else {
    TIERCEL_CU(cuStreamUpdateCaptureDependencies_v1, stream, &node, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  }
}

void keep_with_capture(CUstream stream, std::shared_ptr<const void> owner) {
  CUgraph graph = capture_on(stream).graph;
  auto kept = std::make_unique<std::shared_ptr<const void>>(std::move(owner));
  CUuserObject object = nullptr;
  TIERCEL_CU(cuUserObjectCreate, &object, kept.get(), release_later, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  static_cast<void>(kept.release());
  TIERCEL_CU(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
}

GraphOwner Recorder::record(const std::function<void()>& body) {
  const std::lock_guard lock(mutex_);
  // Another thread that waits for the whole GPU spoils a capture.
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    TIERCEL_CU(cuStreamBeginCapture, stream(), CU_STREAM_CAPTURE_MODE_RELAXED);
    std::exception_ptr failure;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    CUgraph captured = nullptr;
    const CUresult ended = driver().cuStreamEndCapture(stream(), &captured);
    GraphOwner graph(ended == CUDA_SUCCESS ? captured : nullptr, driver().cuGraphDestroy);
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && attempt < kAttempts) continue;
    if (failure) std::rethrow_exception(failure);
    check(ended, "cuStreamEndCapture");
    return graph;
  }
}

}  // namespace tiercel::cuda
