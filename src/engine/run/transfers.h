#pragma once

#include <memory>
#include <vector>

#include "engine/run/request.h"

namespace tiercel::detail {

/// Moves the tensors of `infer` between the host and a GPU, through pinned memory that it keeps. An integrated
/// GPU copies nothing: its kernels read and write that memory, or the caller's own where that is pinned.
class Transfers {
 public:
  Transfers(const Platform& platform, const Variant& general);

  /// Queues the copy of a host tensor to the device, and gives its address there.
  void* upload(std::size_t position, const TensorView& input, StreamHandle stream);
  /// On an integrated GPU, binds to pinned memory each output whose shape is known before the run.
  void share_outputs(Request& request);
  /// Waits for the stream, and gives new host tensors.
  std::vector<Tensor> download(const std::vector<TensorView>& outputs, StreamHandle stream);

 private:
  /// Pinned memory that only grows. The stream is idle between calls of `infer`, so it can be replaced at once.
  struct PinnedBuffer {
    std::byte* fit(const Platform& platform, std::size_t bytes);

    std::shared_ptr<std::byte> memory;
    std::size_t capacity = 0;
  };

  void* share_input(std::size_t position, const TensorView& input);

  const Platform& platform_;
  const Variant& general_;
  std::vector<GrowingBuffer> device_inputs_;
  std::vector<PinnedBuffer> pinned_inputs_;
  std::vector<PinnedBuffer> pinned_outputs_;
  std::vector<PinnedBuffer> shared_outputs_;
};

}  // namespace tiercel::detail
