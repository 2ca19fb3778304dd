#include "cuda/ceilings.h"

#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

/// Operations of one multiprocessor in one cycle. GeForce cards reach half of the last two.
struct Rates {
  double float32, tf32, half;
};

Rates rates_of(int architecture) {
  if (architecture == 75) return {128, 128, 1024};
  if (architecture == 80) return {128, 1024, 2048};
  if (architecture == 87) return {256, 1024, 2048};
  if (architecture == 90) return {256, 2048, 4096};
  if (architecture >= 100 && architecture < 120) return {256, 4096, 8192};
  return {256, 512, 1024};
}

}  // namespace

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
  const Rates rates = rates_of(device.description().architecture);
  return {.bytes = transfers * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
          .float32 = cycles * rates.float32,
          .tf32 = cycles * rates.tf32,
          .half = cycles * rates.half};
}

}  // namespace tiercel::cuda
