#include "cuda/tune/nvrtc_library.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <csignal>

#include "core/fail.h"
#include "core/log.h"
#include "device/cuda/toolkit.h"

namespace tiercel::cuda {
namespace {

constexpr std::size_t kThreadsToALibrary = 4;
/// A copy takes about 110 MB, and as long to load as a kernel does to compile.
constexpr std::size_t kKernelsToACopy = 24;
constexpr std::size_t kMostCopies = 7;

/// NVRTC lifts the limit of the stack while it parses, so one copy may put back what another has lifted.
class KeepsStackLimit {
 public:
  KeepsStackLimit() {
    const std::scoped_lock lock(mutex_);
    if (holders_++ == 0) ::getrlimit(RLIMIT_STACK, &limit_);
  }
  KeepsStackLimit(const KeepsStackLimit&) = delete;
  KeepsStackLimit& operator=(const KeepsStackLimit&) = delete;
  ~KeepsStackLimit() {
    const std::scoped_lock lock(mutex_);
    if (--holders_ == 0) ::setrlimit(RLIMIT_STACK, &limit_);
  }

 private:
  inline static std::mutex mutex_;
  inline static int holders_ = 0;
  inline static rlimit limit_{};
};

/// Its first program replaces three signals' handlers, and then puts them back without their flags, such as SA_SIGINFO.
void start_without_changing_signals(const Nvrtc& nvrtc) {
  constexpr std::array kSignals{SIGINT, SIGTERM, SIGXFSZ};
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::array<struct sigaction, kSignals.size()> actions{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &actions[i]);
  NvrtcProgram(nvrtc, "#error", "first.cu").compile({});
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &actions[i], nullptr);
}

}  // namespace

Nvrtc::Nvrtc(const SharedLibrary& library) {
#define TIERCEL_RESOLVE(name) library.resolve(name, #name);
  TIERCEL_NVRTC_FUNCTIONS(TIERCEL_RESOLVE)
#undef TIERCEL_RESOLVE
  start_without_changing_signals(*this);
}

const Nvrtc& shared_nvrtc() {
  static const Nvrtc functions(nvrtc_library());
  return functions;
}

NvrtcProgram::NvrtcProgram(const Nvrtc& nvrtc, const std::string& source, const char* name,
                           std::span<const char* const> header_names, std::span<const char* const> header_texts)
    : nvrtc_(&nvrtc) {
  check(nvrtc.nvrtcCreateProgram(&program_, source.c_str(), name, static_cast<int>(header_names.size()),
                                 header_texts.data(), header_names.data()));
}

void NvrtcProgram::check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS) fail(ErrorCode::device, "NVRTC failed: {}", nvrtc_->nvrtcGetErrorString(result));
}

void NvrtcProgram::add_name(const std::string& name) { check(nvrtc_->nvrtcAddNameExpression(program_, name.c_str())); }

nvrtcResult NvrtcProgram::compile(std::vector<const char*> options) {
  // NVRTC would keep a second copy of each kernel in the driver's cache.
  if (nvrtc_version() >= 12090) options.push_back("--no-cache");
  const KeepsStackLimit stack;
  // Early versions of NVRTC 12 leave the calling thread in the C locale, where Python reads text as ASCII.
  locale_t callers = uselocale(nullptr);
  const nvrtcResult result = nvrtc_->nvrtcCompileProgram(program_, static_cast<int>(options.size()), options.data());
  uselocale(callers);
  return result;
}

std::string NvrtcProgram::log() const {
  std::size_t size = 0;
  check(nvrtc_->nvrtcGetProgramLogSize(program_, &size));
  std::string text(size, '\0');
  check(nvrtc_->nvrtcGetProgramLog(program_, text.data()));
  return text.substr(0, text.find('\0'));
}

std::string NvrtcProgram::cubin() const {
  std::size_t size = 0;
  check(nvrtc_->nvrtcGetCUBINSize(program_, &size));
  std::string code(size, '\0');
  check(nvrtc_->nvrtcGetCUBIN(program_, code.data()));
  return code;
}

std::string NvrtcProgram::lowered_name(const std::string& name) const {
  const char* lowered = nullptr;
  check(nvrtc_->nvrtcGetLoweredName(program_, name.c_str(), &lowered));
  return lowered;
}

NvrtcPool::NvrtcPool(std::size_t kernels) : copies_(std::min(kernels / kKernelsToACopy, kMostCopies)) {}

const Nvrtc& NvrtcPool::for_thread(std::size_t number) {
  const std::size_t place = number / kThreadsToALibrary % (copies_.size() + 1);
  if (place == 0) return shared_nvrtc();
  Copy& copy = copies_[place - 1];
  std::call_once(copy.loading, [&] {
    try {
      copy.library = nvrtc_library().copy();
      copy.functions = std::make_unique<Nvrtc>(*copy.library);
    } catch (const Error& error) {
      log_info(fmt::format("fewer kernels are compiled at once: {}", error.what()));
    }
  });
  return copy.functions ? *copy.functions : shared_nvrtc();
}

}  // namespace tiercel::cuda
