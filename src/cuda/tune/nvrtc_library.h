#pragma once

#include <nvrtc.h>

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/system/shared_library.h"

#define TIERCEL_NVRTC_FUNCTIONS(X) \
  X(nvrtcGetErrorString)           \
  X(nvrtcCreateProgram)            \
  X(nvrtcDestroyProgram)           \
  X(nvrtcCompileProgram)           \
  X(nvrtcGetProgramLogSize)        \
  X(nvrtcGetProgramLog)            \
  X(nvrtcAddNameExpression)        \
  X(nvrtcGetLoweredName)           \
  X(nvrtcGetCUBINSize)             \
  X(nvrtcGetCUBIN)

namespace tiercel::cuda {

/// The functions of one loaded NVRTC.
struct Nvrtc {
  explicit Nvrtc(const SharedLibrary& library);

#define TIERCEL_DECLARE(name) decltype(&::name) name = nullptr;
  TIERCEL_NVRTC_FUNCTIONS(TIERCEL_DECLARE)
#undef TIERCEL_DECLARE
};

/// The one that the process keeps.
const Nvrtc& shared_nvrtc();

class NvrtcProgram {
 public:
  NvrtcProgram(const Nvrtc& nvrtc, const std::string& source, const char* name,
               std::span<const char* const> header_names = {}, std::span<const char* const> header_texts = {});
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;
  ~NvrtcProgram() { nvrtc_->nvrtcDestroyProgram(&program_); }

  /// Before `compile`, for each name that `lowered_name` will be asked for.
  void add_name(const std::string& name);
  nvrtcResult compile(std::vector<const char*> options);

  [[nodiscard]] std::string log() const;
  [[nodiscard]] std::string cubin() const;
  [[nodiscard]] std::string lowered_name(const std::string& name) const;

 private:
  void check(nvrtcResult result) const;

  const Nvrtc* nvrtc_;
  nvrtcProgram program_ = nullptr;
};

/// NVRTC parses under one lock, which lets no more than seven threads or so work at once. So for a large batch each
/// further few threads get a copy of the library. They must end before the pool does.
class NvrtcPool {
 public:
  explicit NvrtcPool(std::size_t kernels);

  /// The first threads get the shared one.
  const Nvrtc& for_thread(std::size_t number);

 private:
  struct Copy {
    std::once_flag loading;
    std::shared_ptr<const SharedLibrary> library;
    std::unique_ptr<const Nvrtc> functions;
  };
  std::vector<Copy> copies_;
};

}  // namespace tiercel::cuda
