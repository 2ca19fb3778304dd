#include "device/cuda/toolkit.h"

#include <array>
#include <cstdlib>
#include <vector>

#include "core/fail.h"
#include "device/cuda/driver.h"

namespace tiercel::cuda {
namespace {

constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;

/// A driver runs code from its own major version of CUDA, whatever the minor one, and from older ones.
int newest_usable_major() {
  const int major = installed_driver_version() / 1000;
  return major >= kOldestMajor && major < kNewestMajor ? major : kNewestMajor;
}

std::string how_to_install(const char* what = "the toolkit") {
  return fmt::format("install {0} for CUDA {1}, or run: pip install 'tiercel[cu{1}]'", what, newest_usable_major());
}

SharedLibrary open_newest(const char* stem, int newest_major, const char* purpose) {
  std::vector<std::string> files;
  for (int major = newest_major; major >= kOldestMajor; --major) files.push_back(fmt::format("{}.so.{}", stem, major));
  std::vector<const char*> names;
  names.reserve(files.size());
  for (const std::string& file : files) names.push_back(file.c_str());
  return {names, purpose, how_to_install()};
}

SharedLibrary find_nvrtc() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* file = std::getenv("TIERCEL_NVRTC"); file != nullptr && *file != '\0') {
    return {std::array{file}, "NVRTC", "correct TIERCEL_NVRTC, or unset it"};
  }
  try {
    return open_newest("libnvrtc", newest_usable_major(), "NVRTC");
  } catch (const Error&) {
    if (newest_usable_major() == kNewestMajor) throw;
    return open_newest("libnvrtc", kNewestMajor, "NVRTC");
  }
}

int cuda_of(const SharedLibrary& cudnn) {
  std::size_t (*get_version)() = nullptr;
  cudnn.resolve(get_version, "cudnnGetCudartVersion");
  return static_cast<int>(get_version() / 1000);
}

SharedLibrary find_cudnn() {
  SharedLibrary library{std::array{"libcudnn.so.9"}, "cuDNN", how_to_install("cuDNN 9")};
  if (const int driver = installed_driver_version(); driver != 0 && cuda_of(library) > driver / 1000) {
    fail(ErrorCode::unavailable, "{} is for CUDA {}, and the driver is for CUDA {}; remove it, and {}", library.path(),
         cuda_of(library), cuda_version_text(driver), how_to_install("cuDNN 9"));
  }
  return library;
}

}  // namespace

const SharedLibrary& nvrtc_library() {
  static const auto* const library = new SharedLibrary(find_nvrtc());  // Outlives every user.
  return *library;
}

int nvrtc_version() {
  int (*get_version)(int*, int*) = nullptr;
  nvrtc_library().resolve(get_version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  get_version(&major, &minor);
  return (major * 1000) + (minor * 10);
}

void require_nvrtc_to_suit_driver() {
  const int driver = installed_driver_version();
  if (driver == 0 || nvrtc_version() / 1000 <= driver / 1000) return;
  fail(ErrorCode::unavailable, "NVRTC {} at {} makes kernels that a driver for CUDA {} cannot load; {}",
       cuda_version_text(nvrtc_version()), nvrtc_library().path(), cuda_version_text(driver), how_to_install());
}

const SharedLibrary& cublaslt_library() {
  static const auto* const library = new SharedLibrary(open_newest("libcublasLt", newest_usable_major(), "cuBLASLt"));
  return *library;
}

const SharedLibrary& cudnn_library() {
  static const auto* const library = new SharedLibrary(find_cudnn());
  return *library;
}

int cuda_of_cudnn() { return cuda_of(cudnn_library()); }

}  // namespace tiercel::cuda
