#include "device/platform.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "core/log.h"

namespace tiercel {
namespace {

Device best_device() {
  try {
    return detail::open_usable_gpu()->device();
  } catch (const Error& error) {
    // Where the machine has NVIDIA's device node, its user expects the GPU.
    const bool expects_gpu = error.code() != ErrorCode::unavailable || ::access("/dev/nvidiactl", F_OK) == 0;
    (expects_gpu ? log_warning : log_info)(fmt::format("using the CPU: {}", error.what()));
    return {};
  }
}

}  // namespace

Device find_device(std::string_view name) {
  if (name == "auto") return best_device();
  if (name == "cpu") return {};
  if (name == "cuda") return detail::open_cuda_platform(-1)->device();
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int index = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, index).ptr == end && index >= 0) {
      return detail::open_cuda_platform(index)->device();
    }
  }
  fail(ErrorCode::invalid_argument, "'{}' is not a device; use auto, cpu, cuda or cuda:N", name);
}

std::string to_string(Device device) {
  return device.kind == DeviceKind::cpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

namespace detail {

std::shared_ptr<const Platform> open_platform(Device device) {
  return device.kind == DeviceKind::cpu ? cpu_platform() : open_cuda_platform(device.index);
}

std::byte* GrowingBuffer::fit(const Platform& platform, StreamHandle stream, std::size_t bytes, std::size_t reserve) {
  if (memory_ && bytes <= capacity_) return memory_.get();
  // Growing by half keeps a size that creeps upwards from allocating at every run.
  const std::size_t capacity = std::max({bytes, reserve, memory_ ? capacity_ + capacity_ / 2 : 0});
  if (memory_) platform.finish(stream);
  memory_.reset();
  memory_ = platform.allocate(capacity);
  capacity_ = capacity;
  return memory_.get();
}

}  // namespace detail
}  // namespace tiercel
