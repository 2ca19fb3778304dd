#include "device/cuda/device.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>

#include "core/arena.h"
#include "core/fail.h"
#include "device/allocator.h"
#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

CUdevice handle_of(int ordinal) {
  if (const int count = device_count(); ordinal >= count) {
    fail(ErrorCode::unavailable, "there is no device cuda:{}: the driver sees {} GPU{}", ordinal, count,
         count == 1 ? "" : "s");
  }
  CUdevice handle = 0;
  TIERCEL_CU(cuDeviceGet, &handle, ordinal);
  return handle;
}

/// Like CUDA's runtime, Tiercel holds a primary context until the process ends: starting one takes a third of a second.
CUcontext retain_primary_context(int ordinal) {
  CUcontext context = nullptr;
  TIERCEL_CU(cuDevicePrimaryCtxRetain, &context, handle_of(ordinal));
  return context;
}

bool primary_context_is_active(int ordinal) {
  unsigned flags = 0;
  int active = 0;
  TIERCEL_CU(cuDevicePrimaryCtxGetState, handle_of(ordinal), &flags, &active);
  return active != 0;
}

/// Under TIERCEL_PLAN_AS, the GPU has only another architecture's instructions and limits.
DeviceDescription as_planned(DeviceDescription gpu) {
  const char* setting = std::getenv("TIERCEL_PLAN_AS");
  if (setting == nullptr || *setting == '\0') return gpu;
  std::string choices;
  for (const Capabilities& other : known_architectures()) {
    if (!capabilities_of(gpu.architecture).covers(other)) continue;
    const std::string name = fmt::format("sm_{}", other.architecture);
    choices += (choices.empty() ? "" : ", ") + name;
    if (name != setting) continue;
    if (other.architecture != gpu.architecture) gpu.name += " as " + name;
    gpu.architecture = other.architecture;
    gpu.shared_bytes_per_block = std::min(gpu.shared_bytes_per_block, other.shared_bytes_each(1));
    return gpu;
  }
  fail(ErrorCode::invalid_argument, "TIERCEL_PLAN_AS is '{}', but {} can stand in only for {}", setting, gpu.name,
       choices);
}

}  // namespace

int device_count() {
  int count = 0;
  TIERCEL_CU(cuDeviceGetCount, &count);
  return count;
}

int current_ordinal() {
  CUcontext context = nullptr;
  TIERCEL_CU(cuCtxGetCurrent, &context);
  CUdevice current = 0;
  if (context == nullptr || driver().cuCtxGetDevice(&current) != CUDA_SUCCESS) return -1;
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) {
    if (handle_of(ordinal) == current) return ordinal;
  }
  return -1;
}

void require_supported(const DeviceDescription& device) { capabilities_of(device.architecture); }

DeviceDescription describe_architecture(int architecture) {
  const Capabilities capabilities = capabilities_of(architecture);
  return {.name = fmt::format("sm_{}", architecture),
          .architecture = architecture,
          .real_architecture = architecture,
          .multiprocessors = capabilities.multiprocessors,
          .shared_bytes_per_block = capabilities.shared_bytes_each(1)};
}

DeviceDescription describe_device(int ordinal) {
  const CUdevice handle = handle_of(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TIERCEL_CU(cuDeviceGetAttribute, &value, which, handle);
    return value;
  };
  std::array<char, 256> name{};
  TIERCEL_CU(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, handle);
  const int architecture = (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10) +
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return as_planned({.name = name.data(),
                     .architecture = architecture,
                     .real_architecture = architecture,
                     .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                     .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                     .is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0});
}

RelaxedCapture::RelaxedCapture() noexcept { driver().cuThreadExchangeStreamCaptureMode(&other_mode_); }
RelaxedCapture::~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&other_mode_); }

std::shared_ptr<Device> Device::open(int ordinal) {
  const int current = current_ordinal();
  if (ordinal < 0) ordinal = std::max(current, 0);
  CUcontext context = nullptr;
  if (ordinal == current) {
    TIERCEL_CU(cuCtxGetCurrent, &context);
  } else {
    context = retain_primary_context(ordinal);
  }
  unsigned long long id = 0;
  TIERCEL_CU(cuCtxGetId, context, &id);

  static std::mutex mutex;
  static auto* const devices = new std::map<unsigned long long, std::shared_ptr<Device>>;  // Outlives every user.
  const std::lock_guard lock(mutex);
  if (const auto known = devices->find(id); known != devices->end()) {
    if (ordinal != current) TIERCEL_CU(cuDevicePrimaryCtxRelease, handle_of(ordinal));  // It is held once already.
    return known->second;
  }

  // The current context may be the primary one, which must not end when its first user lets go.
  if (ordinal == current && primary_context_is_active(ordinal) && retain_primary_context(ordinal) != context) {
    TIERCEL_CU(cuDevicePrimaryCtxRelease, handle_of(ordinal));
  }
  const std::shared_ptr<Device> device(new Device);
  device->ordinal_ = ordinal;
  device->context_ = context;
  device->context_id_ = id;
  device->description_ = describe_device(ordinal);
  return (*devices)[id] = device;
}

std::shared_ptr<std::byte> Device::allocate(std::size_t bytes) {
  if (std::shared_ptr<std::byte> arena = ArenaScope::borrow(bytes)) return arena;
  const Scope scope(*this);
  const RelaxedCapture relaxed;
  if (std::shared_ptr<std::byte> users = detail::allocate_from_user({DeviceKind::cuda, ordinal_}, bytes)) {
    return {users.get(), [self = shared_from_this(), users](std::byte*) mutable {
              const Scope freeing(*self, std::nothrow);
              const RelaxedCapture allowed;
              users.reset();
            }};
  }
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail(ErrorCode::out_of_memory,
         "cuda:{} ({}) has no room for {} more bytes; free some memory, or use smaller shapes", ordinal_,
         description_.name, bytes);
  }
  check(result, "cuMemAlloc");
  return {reinterpret_cast<std::byte*>(address), [self = shared_from_this()](std::byte* memory) {
            const Scope freeing(*self, std::nothrow);
            const RelaxedCapture allowed;
            if (freeing.active()) driver().cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
          }};
}

std::shared_ptr<std::byte> Device::allocate_pinned(std::size_t bytes) {
  const Scope scope(*this);
  const RelaxedCapture relaxed;
  void* address = nullptr;
  const CUresult result = driver().cuMemHostAlloc(&address, std::max<std::size_t>(bytes, 1), CU_MEMHOSTALLOC_PORTABLE);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail(ErrorCode::out_of_memory, "the host has no room for {} more bytes of pinned memory", bytes);
  }
  check(result, "cuMemHostAlloc");
  return {static_cast<std::byte*>(address), [self = shared_from_this()](std::byte* memory) {
            const Scope freeing(*self, std::nothrow);
            const RelaxedCapture allowed;
            if (freeing.active()) driver().cuMemFreeHost(memory);
          }};
}

Device::Scope::Scope(const Device& device) {
  CUcontext current = nullptr;
  TIERCEL_CU(cuCtxGetCurrent, &current);
  if (current != device.context_) {
    TIERCEL_CU(cuCtxPushCurrent, device.context_);
    pushed_ = true;
  }
  active_ = true;
}

Device::Scope::Scope(const Device& device, std::nothrow_t) noexcept {
  unsigned long long id = 0;
  if (driver().cuCtxGetId(device.context_, &id) != CUDA_SUCCESS || id != device.context_id_) return;
  pushed_ = driver().cuCtxPushCurrent(device.context_) == CUDA_SUCCESS;
  active_ = pushed_;
}

Device::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace tiercel::cuda
