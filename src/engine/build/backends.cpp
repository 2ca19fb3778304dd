#include "engine/build/backends.h"

#include <cstdlib>

#include "core/fail.h"
#include "cpu/backend.h"

#ifdef TIERCEL_WITH_CUDA
#include "cuda/backend.h"
#include "device/cuda/platform.h"
#endif

namespace tiercel::detail {

std::unique_ptr<plan::Backend> backend_for([[maybe_unused]] const Platform& platform, int threads) {
#ifdef TIERCEL_WITH_CUDA
  if (platform.device().kind == DeviceKind::cuda) return cuda::make_backend(gpu_of(platform));
#endif
  return cpu::make_backend(
      {.threads = threads, .imitates_rounding = std::getenv("TIERCEL_IMITATE_ROUNDING") != nullptr});
}

std::unique_ptr<plan::Backend> make_offline_cuda_backend(int architecture) {
#ifdef TIERCEL_WITH_CUDA
  return cuda::make_offline_backend(architecture);
#else
  fail(ErrorCode::unavailable,
       "this Tiercel was built for the CPU alone; to compile for sm_{}, build it again where CUDA's headers are "
       "installed",
       architecture);
#endif
}

std::string choose_cache_directory(const std::optional<std::filesystem::path>& chosen) {
  if (chosen) return *chosen;
  if (const char* named = std::getenv("TIERCEL_CACHE_DIR")) return named;
  if (const char* xdg = std::getenv("XDG_CACHE_HOME"); xdg != nullptr && *xdg == '/')
    return std::filesystem::path(xdg) / "tiercel";
  if (const char* home = std::getenv("HOME"); home != nullptr && *home == '/')
    return std::filesystem::path(home) / ".cache/tiercel";
  return {};
}

}  // namespace tiercel::detail
