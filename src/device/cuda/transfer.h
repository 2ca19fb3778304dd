#pragma once

#include <cstddef>

#include "device/cuda/driver.h"

/// Copies and fills for building and testing. The context must be current.
namespace tiercel::cuda {

inline CUdeviceptr device_pointer(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline void copy_and_wait(void* to, const void* from, std::size_t bytes, CUstream stream) {
  if (bytes > 0) TIERCEL_CU(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, stream);
  TIERCEL_CU(cuStreamSynchronize, stream);
}

/// Every float type reads this byte as NaN.
constexpr unsigned char kPoison = 0xFF;

inline void poison(void* memory, std::size_t bytes, CUstream stream) {
  if (bytes > 0) TIERCEL_CU(cuMemsetD8Async, device_pointer(memory), kPoison, bytes, stream);
}

}  // namespace tiercel::cuda
