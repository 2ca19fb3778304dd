#include "device/cuda/stream.h"

#include "device/cuda/driver.h"

namespace tiercel::cuda {

Stream::Stream(std::shared_ptr<Device> device, CUstream_flags flags) : device_(std::move(device)) {
  const Device::Scope scope(*device_);
  TIERCEL_CU(cuStreamCreate, &stream_, flags);
}

Stream::~Stream() {
  const Device::Scope scope(*device_, std::nothrow);
  if (scope.active()) driver().cuStreamDestroy(stream_);
}

Event::Event(std::shared_ptr<Device> device, CUevent_flags flags) : device_(std::move(device)) {
  const Device::Scope scope(*device_);
  TIERCEL_CU(cuEventCreate, &event_, flags);
}

Event::~Event() {
  const Device::Scope scope(*device_, std::nothrow);
  if (scope.active()) driver().cuEventDestroy(event_);
}

}  // namespace tiercel::cuda
