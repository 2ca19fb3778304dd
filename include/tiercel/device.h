#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tiercel/export.h"

namespace tiercel {

enum class DeviceKind : std::uint8_t { cpu, cuda };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  bool operator==(const Device& other) const { return kind == other.kind && index == other.index; }
  bool operator!=(const Device& other) const { return !(*this == other); }
};

/// The device that "auto", "cpu", "cuda" or "cuda:1" means here. One that is missing is an `unavailable` error.
/// "cuda" is the GPU of the thread's current CUDA context, or the first; "auto" is that if there is one, or the CPU.
TIERCEL_API Device find_device(std::string_view name);
/// "cpu" or "cuda:0".
TIERCEL_API std::string to_string(Device device);

/// The processor, the GPUs and NVIDIA's libraries as JSON, with a remedy for each that is missing.
TIERCEL_API std::string describe_system();

}  // namespace tiercel
