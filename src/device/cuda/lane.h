#pragma once

#include <memory>

#include "device/cuda/stream.h"
#include "device/platform.h"
#include "device/signals.h"

namespace tiercel::detail {

inline CUstream to_cuda(StreamHandle stream) { return reinterpret_cast<CUstream>(stream); }

/// A point in a CUDA stream.
class CudaSignal final : public Signal {
 public:
  CudaSignal(std::shared_ptr<cuda::Device> device, CUevent_flags flags) : event_(std::move(device), flags) {}

  [[nodiscard]] CUevent event() const { return event_.get(); }

  bool poll() override;
  void wait() override;
  [[nodiscard]] double milliseconds_since(const Signal& earlier) const override;

  bool was_recorded_in_capture = false;

 private:
  cuda::Event event_;
};

std::unique_ptr<Lane> make_cuda_lane(std::shared_ptr<cuda::Device> device);

}  // namespace tiercel::detail
