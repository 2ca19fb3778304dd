#include "capi/handles.h"
#include "tiercel/tiercel.h"

using namespace tiercel::capi;

tiercel::Device tiercel::capi::from_c(tiercel_device device) {
  if (device.kind == TIERCEL_CPU && device.index == 0) return {};
  if (device.kind == TIERCEL_CUDA && device.index >= 0) return {DeviceKind::cuda, device.index};
  refuse("no device has the kind {} and the index {}; take one from tiercel_find_device", device.kind, device.index);
}

tiercel_device tiercel::capi::to_c(Device device) {
  return {device.kind == DeviceKind::cpu ? TIERCEL_CPU : TIERCEL_CUDA, device.index};
}

tiercel::Span<const std::byte> tiercel::capi::bytes_from_c(const void* data, std::size_t size) {
  return {static_cast<const std::byte*>(size > 0 ? present(data, "data") : data), size};
}

const char* tiercel_version() { return tiercel::version().data(); }

const char* tiercel_bytes_data(const tiercel_bytes* bytes) { return bytes != nullptr ? bytes->data.c_str() : nullptr; }
size_t tiercel_bytes_size(const tiercel_bytes* bytes) { return bytes != nullptr ? bytes->data.size() : 0; }
void tiercel_bytes_destroy(tiercel_bytes* bytes) { delete bytes; }

tiercel_error* tiercel_set_log_callback(tiercel_log_callback callback, void* user, tiercel_finalizer finalize) {
  return guard([&] {
    const auto held = adopt(user, finalize);
    if (callback == nullptr) return tiercel::set_log_handler(nullptr);
    tiercel::set_log_handler([callback, held](tiercel::LogLevel level, std::string_view message) {
      callback(held.get(), level == tiercel::LogLevel::warning ? TIERCEL_LOG_WARNING : TIERCEL_LOG_INFO,
               std::string(message).c_str());
    });
  });
}

tiercel_error* tiercel_find_device(const char* name, tiercel_device* device) {
  return give(device, "device", [&] { return to_c(tiercel::find_device(present(name, "name"))); });
}

tiercel_error* tiercel_describe_system(tiercel_bytes** json) { return make(json, "json", tiercel::describe_system); }

tiercel_error* tiercel_load_plugins(const char* path) {
  return guard([&] { tiercel::plugin::load_library(present(path, "path")); });
}

tiercel_error* tiercel_set_allocator(tiercel_device device, tiercel_allocate_callback allocate,
                                     tiercel_release_callback release, void* user, tiercel_finalizer finalize) {
  return guard([&] {
    const auto held = adopt(user, finalize);
    tiercel::Allocator allocator;
    if (allocate != nullptr) {
      allocator.allocate = [=](size_t bytes, size_t alignment) { return allocate(held.get(), bytes, alignment); };
    }
    if (release != nullptr) allocator.release = [=](void* memory, size_t bytes) { release(held.get(), memory, bytes); };
    tiercel::set_allocator(from_c(device), std::move(allocator));
  });
}
