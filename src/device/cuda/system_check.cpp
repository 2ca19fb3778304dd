#include "device/system_check.h"

#include <cudnn_version.h>

#include <array>
#include <functional>

#include "core/fail.h"
#include "core/system/shared_library.h"
#include "device/cuda/device.h"
#include "device/cuda/driver.h"

namespace tiercel::detail {
namespace {

constexpr int kCudaMajor = CUDA_VERSION / 1000;

Finding probe(std::string component, const std::function<std::string()>& describe) {
  try {
    return {component, true, describe()};
  } catch (const Error& error) {
    return {std::move(component), false, error.what()};
  }
}

SharedLibrary open_library(const char* purpose, const char* stem, int major) {
  const std::string name = fmt::format("{}.so.{}", stem, major);
  return {std::array{name.c_str()}, purpose, "install the CUDA toolkit and cuDNN, or run: pip install 'tiercel[cuda]'"};
}

std::string describe_driver() {
  int version = 0;
  TIERCEL_CU(cuDriverGetVersion, &version);
  return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
}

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
  const SharedLibrary library = open_library("NVRTC", "libnvrtc", kCudaMajor);
  int (*get_version)(int*, int*) = nullptr;
  library.resolve(get_version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  return fmt::format("{}.{} at {}", major, minor, library.path());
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
  findings.push_back(probe("cuBLASLt", [] {
    return describe_library(open_library("cuBLASLt", "libcublasLt", kCudaMajor), "cublasLtGetVersion");
  }));
  findings.push_back(probe(
      "cuDNN", [] { return describe_library(open_library("cuDNN", "libcudnn", CUDNN_MAJOR), "cudnnGetVersion"); }));
  return findings;
}

}  // namespace tiercel::detail
