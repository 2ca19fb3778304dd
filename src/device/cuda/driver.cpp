#include "device/cuda/driver.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>

#include "core/fail.h"
#include "core/system/shared_library.h"

namespace tiercel::cuda {
namespace {

constexpr int kOldestDriver = 12020;

#if CUDA_VERSION >= 12030
static_assert(sizeof(EdgeData) == sizeof(CUgraphEdgeData) &&
              offsetof(EdgeData, type) == offsetof(CUgraphEdgeData, type));
static_assert(EdgeData::kProgrammatic == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(EdgeData::kProgrammatic == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
#endif

std::string explain(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (functions.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      functions.cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", text, name);
}

SharedLibrary open_driver() {
  return {std::array{"libcuda.so.1"}, "NVIDIA's driver", "install the driver, or use the device 'cpu'"};
}

int version_of(const SharedLibrary& library) {
  decltype(&::cuDriverGetVersion) get_version = nullptr;
  library.resolve(get_version, "cuDriverGetVersion");
  int version = 0;
  return get_version(&version) == CUDA_SUCCESS ? version : 0;
}

Driver load_driver() {
  const SharedLibrary library = open_driver();
  Driver functions{.version = version_of(library)};
  // This comes before the other functions are looked up, since an old driver lacks some of them.
  if (functions.version != 0 && functions.version < kOldestDriver) {
    fail(ErrorCode::unavailable,
         "NVIDIA's driver supports CUDA {}, and Tiercel needs {} or later; update the driver, or use the device 'cpu'",
         cuda_version_text(functions.version), cuda_version_text(kOldestDriver));
  }
#define TIERCEL_RESOLVE(name) library.resolve(functions.name, TIERCEL_SYMBOL_NAME(name));
  TIERCEL_DRIVER_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE
#define TIERCEL_RESOLVE(name, symbol, ...) \
  if (library.has(symbol)) library.resolve(functions.name, symbol);
  TIERCEL_OPTIONAL_DRIVER_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE
  library.resolve(functions.cuEventElapsedTime,
                  library.has("cuEventElapsedTime_v2") ? "cuEventElapsedTime_v2" : "cuEventElapsedTime");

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

int installed_driver_version() {
  try {
    return version_of(open_driver());
  } catch (const Error&) {
    return 0;
  }
}

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool is_programmatic) {
  if (driver().cuGraphAddDependencies_v2 == nullptr) return TIERCEL_CU(cuGraphAddDependencies_v1, graph, &from, &to, 1);
  EdgeData edge;
  if (is_programmatic) edge.from_port = edge.type = EdgeData::kProgrammatic;
  TIERCEL_CU(cuGraphAddDependencies_v2, graph, &from, &to, &edge, 1);
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device, "{} failed: {}", call,
       explain(driver(), result));
}

void check_code(CUresult result, const char* call) {
  constexpr std::array kRefusals{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_SOURCE,
                                 CUDA_ERROR_UNSUPPORTED_PTX_VERSION, CUDA_ERROR_NOT_SUPPORTED};
  if (std::ranges::count(kRefusals, result) == 0) return check(result, call);
  fail(ErrorCode::unsupported, "the driver, which is for CUDA {}, refuses the compiled kernels: {}",
       cuda_version_text(driver().version), explain(driver(), result));
}

}  // namespace tiercel::cuda
