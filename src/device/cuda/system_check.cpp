#include "device/system_check.h"

#include <functional>

#include "core/fail.h"
#include "device/cuda/device.h"
#include "device/cuda/driver.h"
#include "device/cuda/toolkit.h"

namespace tiercel::detail {
namespace {

Finding probe(std::string component, const std::function<std::string()>& describe) {
  try {
    return {component, true, describe()};
  } catch (const Error& error) {
    return {std::move(component), false, error.what()};
  }
}

std::string describe_driver() { return "CUDA " + cuda::cuda_version_text(cuda::driver().version); }

std::string describe_gpu(int ordinal) {
  const cuda::DeviceDescription gpu = cuda::describe_device(ordinal);
  CUdevice handle = 0;
  std::size_t bytes = 0;
  TIERCEL_CU(cuDeviceGet, &handle, ordinal);
  TIERCEL_CU(cuDeviceTotalMem, &bytes, handle);
  return fmt::format("{}, sm_{}, {} multiprocessors, {} MiB", gpu.name, gpu.architecture, gpu.multiprocessors,
                     bytes >> 20);
}

std::string describe_nvrtc() {
  cuda::require_nvrtc_to_suit_driver();
  return fmt::format("{} at {}", cuda::cuda_version_text(cuda::nvrtc_version()), cuda::nvrtc_library().path());
}

/// For the libraries that give their version as MMmmpp.
std::string describe_library(const SharedLibrary& library, const char* version_function) {
  std::size_t (*get_version)() = nullptr;
  library.resolve(get_version, version_function);
  const std::size_t version = get_version();
  return fmt::format("{}.{}.{} at {}", version / 10000, version / 100 % 100, version % 100, library.path());
}

}  // namespace

std::vector<Finding> check_cuda() {
  std::vector<Finding> findings{probe("driver", describe_driver)};
  const int gpus = findings.front().found ? cuda::device_count() : 0;
  findings.reserve(static_cast<std::size_t>(gpus) + 4);
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    findings.push_back(probe(fmt::format("cuda:{}", ordinal), [&] { return describe_gpu(ordinal); }));
  }
  findings.push_back(probe("NVRTC", describe_nvrtc));
  findings.push_back(
      probe("cuBLASLt", [] { return describe_library(cuda::cublaslt_library(), "cublasLtGetVersion"); }));
  findings.push_back(probe("cuDNN", [] {
    return fmt::format("{}, for CUDA {}", describe_library(cuda::cudnn_library(), "cudnnGetVersion"),
                       cuda::cuda_of_cudnn());
  }));
  return findings;
}

}  // namespace tiercel::detail
