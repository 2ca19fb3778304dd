#include "device/platform.h"

#include "device/system_check.h"
#include "tiercel/error.h"

namespace tiercel::detail {
namespace {

constexpr const char* kRemedy =
    "this Tiercel was built for the CPU alone; build it again where CUDA's headers are installed, or use the device "
    "'cpu'";

}  // namespace

std::shared_ptr<const Platform> open_cuda_platform(int /*index*/) { throw Error(ErrorCode::unavailable, kRemedy); }

std::shared_ptr<const Platform> open_usable_gpu() { return open_cuda_platform(0); }

std::vector<Finding> check_cuda() { return {{.component = "CUDA back end", .found = false, .detail = kRemedy}}; }

}  // namespace tiercel::detail
