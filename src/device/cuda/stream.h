#pragma once

#include <cuda.h>

#include <memory>

#include "device/cuda/device.h"

namespace tiercel::cuda {

/// An owned stream. Work that is still queued when it is destroyed runs to its end.
class Stream {
 public:
  /// With CU_STREAM_DEFAULT it keeps order with CUDA's default stream.
  explicit Stream(std::shared_ptr<Device> device, CUstream_flags flags = CU_STREAM_NON_BLOCKING);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] CUstream get() const { return stream_; }

 private:
  std::shared_ptr<Device> device_;
  CUstream stream_ = nullptr;
};

/// An owned event.
class Event {
 public:
  /// Only CU_EVENT_DEFAULT can be timed.
  explicit Event(std::shared_ptr<Device> device, CUevent_flags flags = CU_EVENT_DISABLE_TIMING);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  [[nodiscard]] CUevent get() const { return event_; }
  [[nodiscard]] const Device& device() const { return *device_; }

 private:
  std::shared_ptr<Device> device_;
  CUevent event_ = nullptr;
};

}  // namespace tiercel::cuda
