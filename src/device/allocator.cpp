#include "device/allocator.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "core/fail.h"
#include "tiercel/memory.h"

namespace tiercel {
namespace {

class Allocators {
 public:
  static Allocators& all() {
    static auto* const instance = new Allocators;  // Never destroyed: other threads may allocate during an exit.
    return *instance;
  }

  std::shared_ptr<const Allocator> find(Device device) {
    if (!was_ever_set_) return nullptr;
    const std::lock_guard lock(mutex_);
    return by_device_[key_of(device)];
  }

  /// Gives the old one, so that it ends outside the lock.
  std::shared_ptr<const Allocator> replace(Device device, std::shared_ptr<const Allocator> allocator) {
    const std::lock_guard lock(mutex_);
    was_ever_set_ = true;
    by_device_[key_of(device)].swap(allocator);
    return allocator;
  }

 private:
  static int key_of(Device device) { return device.kind == DeviceKind::cpu ? -1 : device.index; }

  std::atomic<bool> was_ever_set_ = false;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<const Allocator>> by_device_;
};

}  // namespace

void set_allocator(Device device, Allocator allocator) {
  if (!allocator.allocate != !allocator.release) {
    fail(ErrorCode::invalid_argument, "an allocator needs both of its functions, or neither to restore the default");
  }
  if (device.index < 0) fail(ErrorCode::invalid_argument, "there is no device with the index {}", device.index);
  Allocators::all().replace(device, allocator.allocate ? std::make_shared<Allocator>(std::move(allocator)) : nullptr);
}

bool detail::has_users_allocator(Device device) { return Allocators::all().find(device) != nullptr; }

std::shared_ptr<std::byte> detail::allocate_from_user(Device device, std::size_t bytes) {
  const std::shared_ptr<const Allocator> allocator = Allocators::all().find(device);
  if (!allocator) return nullptr;
  const std::size_t size = std::max<std::size_t>(bytes, 1);
  const std::size_t alignment = allocation_alignment(device.kind);
  void* address = allocator->allocate(size, alignment);
  if (address == nullptr) {
    fail(ErrorCode::out_of_memory, "the allocator that was set for {} has no room for {} more bytes", to_string(device),
         size);
  }
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(address),
                                    [allocator, size](std::byte* start) { allocator->release(start, size); });
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) {
    fail(ErrorCode::invalid_argument, "the allocator that was set for {} gave {}, which is not aligned to {} bytes",
         to_string(device), address, alignment);
  }
  return memory;
}

}  // namespace tiercel
