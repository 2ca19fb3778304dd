#include "cuda/ceilings.h"

#include "device/cuda/driver.h"

namespace tiercel::cuda {

plan::Ceilings rated_ceilings(const Device& device) {
  CUdevice handle = 0;
  TIERCEL_CU(cuDeviceGet, &handle, device.ordinal());
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TIERCEL_CU(cuDeviceGetAttribute, &value, which, handle);
    return static_cast<double>(value);
  };
  // The clocks are given in kilohertz, and memory moves data on both edges.
  const double cycles = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * device.description().multiprocessors;
  const double transfers = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  const Capabilities::Rates rates = capabilities_of(device.description().architecture).rates;
  return {.bytes = transfers * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          .float32 = cycles * rates.float32,
          .tf32 = cycles * rates.tf32,
          .half = cycles * rates.half};
}

}  // namespace tiercel::cuda
