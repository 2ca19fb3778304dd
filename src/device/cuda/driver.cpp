#include "device/cuda/driver.h"

#include <array>
#include <string>

#include "core/fail.h"
#include "core/system/shared_library.h"

namespace tiercel::cuda {
namespace {

std::string explain(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (functions.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      functions.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

/// Comes before the other functions are looked up, since an old driver lacks some of them.
void check_version(const SharedLibrary& library) {
  decltype(&::cuDriverGetVersion) get_version = nullptr;
  library.resolve(get_version, "cuDriverGetVersion");
  int version = 0;
  if (get_version(&version) == CUDA_SUCCESS && version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorCode::unavailable,
         "NVIDIA's driver supports CUDA {}.{}, and Tiercel was built for CUDA {}; update the driver, or build Tiercel "
         "with the older toolkit",
         version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
  }
}

Driver load_driver() {
  const SharedLibrary library(std::array{"libcuda.so.1"}, "NVIDIA's driver",
                              "install the driver, or use the device 'cpu'");
  check_version(library);
  Driver functions{};
#define TIERCEL_RESOLVE(name) library.resolve(functions.name, TIERCEL_SYMBOL_NAME(name));
  TIERCEL_DRIVER_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE

  const CUresult started = functions.cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) {
    fail(ErrorCode::unavailable, "NVIDIA's driver sees no GPU; check CUDA_VISIBLE_DEVICES, or use the device 'cpu'");
  }
  if (started != CUDA_SUCCESS) {
    fail(ErrorCode::unavailable,
         "NVIDIA's driver did not start: {}; check that nvidia-smi works, or use the device 'cpu'",
         explain(functions, started));
  }
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = load_driver();
  return functions;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device, "{} failed: {}", call,
       explain(driver(), result));
}

}  // namespace tiercel::cuda
