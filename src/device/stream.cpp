#include "tiercel/stream.h"

#include <mutex>

#include "device/access.h"
#include "device/copy.h"
#include "device/platform.h"

namespace tiercel {

using detail::Access;

struct Stream::State {
  explicit State(Device device) : platform(detail::open_platform(device)), copies(platform->create_lane()) {}

  std::shared_ptr<const detail::Platform> platform;
  detail::OwnedStream stream;
  std::mutex mutex;
  std::unique_ptr<detail::Lane> copies;
};

double Event::milliseconds_since(const Event& earlier) const {
  earlier.wait();
  wait();
  return Access::signal(*this)->milliseconds_since(*Access::signal(earlier));
}

Stream::Stream(Device device) : state_(std::make_shared<State>(device)) {
  state_->stream = state_->platform->create_stream();
}

Stream::Stream(Device device, StreamHandle handle) : state_(std::make_shared<State>(device)) {
  state_->stream.handle = handle;
}

Device Stream::device() const { return state_->platform->device(); }

StreamHandle Stream::handle() const { return state_->stream.handle; }

Completion Stream::copy(const TensorView& to, const TensorView& from) const {
  const auto work = std::make_shared<detail::CopyWork>(state_->platform, to, from);
  const std::lock_guard lock(state_->mutex);
  return Access::completion(state_->copies->submit(handle(), work));
}

Completion Stream::copy_columns(const TensorView& to, const TensorView& from, std::int64_t first,
                                std::int64_t count) const {
  const auto work = std::make_shared<detail::CopyWork>(state_->platform, to, from);
  work->keep_columns(first, count);
  const std::lock_guard lock(state_->mutex);
  return Access::completion(state_->copies->submit(handle(), work));
}

void Stream::wait_for(const Completion& other) const {
  if (const auto& signal = Access::signal(other)) state_->platform->wait_for(handle(), signal->underlying());
}

Event Stream::record() const { return Event(Access::completion(state_->platform->record(handle()))); }

void Stream::synchronize() const {
  record().wait();
  const std::lock_guard lock(state_->mutex);
  state_->copies->release_ended();
}

}  // namespace tiercel
