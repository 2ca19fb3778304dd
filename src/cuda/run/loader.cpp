#include "cuda/run/loader.h"

#include <set>

#include "core/system/disk_cache.h"
#include "cuda/plan/archive.h"
#include "cuda/run/plugin_kernel.h"
#include "device/cuda/driver.h"

namespace tiercel::cuda {

int spreading_bytes(const DeviceDescription& gpu) {
  constexpr int kAllocationUnit = 128;
  return capabilities_of(gpu.architecture).shared_bytes_each(2) + kAllocationUnit;
}

bool can_be_spread(const KernelLaunch& kernel, const DeviceDescription& gpu) {
  // Those with tensor maps start ahead of time, and have no shared memory but what the launch gives.
  return !kernel.maps.empty() && kernel.shared_bytes < spreading_bytes(gpu);
}

Loader::~Loader() {
  const Device::Scope scope(*device_, std::nothrow);
  calls_.clear();
  if (!scope.active()) return;
  for (const auto& [code, module] : modules_) driver().cuModuleUnload(module);
}

CUfunction Loader::function(const std::string& code, const std::string& entry) {
  if (!modules_.contains(&code)) {
    CUmodule module = nullptr;
    check_code(driver().cuModuleLoadData(&module, code.data()), "cuModuleLoadData");
    modules_.emplace(&code, module);
  }
  CUfunction function = nullptr;
  // The driver may put off loading until here.
  check_code(driver().cuModuleGetFunction(&function, modules_.at(&code), entry.c_str()), "cuModuleGetFunction");
  return function;
}

std::optional<LoadedTactic> Loader::load(const Tactic& tactic,
                                         const std::function<const std::string&(const KernelLaunch&)>& code_of) {
  LoadedTactic loaded{&tactic, {}, {}};
  for (const Launch& launch : tactic.launches) {
    CUfunction& kernel = loaded.functions.emplace_back();
    std::shared_ptr<const PreparedCall>& prepared = loaded.calls.emplace_back();
    if (const auto* own = std::get_if<KernelLaunch>(&launch)) {
      if (own->is_plugin()) {
        const std::string& code = code_of(*own);
        if (!modules_.contains(&code)) modules_.emplace(&code, load_plugin_module(*own, code));
        kernel = load_plugin_function(*own, code, modules_.at(&code), device_->description());
        continue;
      }
      kernel = function(code_of(*own), own->entry);
      const DeviceDescription& gpu = device_->description();
      TIERCEL_CU(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 can_be_spread(*own, gpu) ? spreading_bytes(gpu) : own->shared_bytes);
      // Kernels overlap on a multiprocessor only where they agree on how its memory is divided.
      TIERCEL_CU(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                 CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
      continue;
    }
    const auto& call = std::get<LibraryCall>(launch);
    std::vector<std::byte> description;
    append_bytes(description, Tactic{"", {}, {call}});
    const auto [known, is_new] = calls_.try_emplace(digest(description));
    if (is_new) known->second = libraries_.library_for(call).prepare(call, LibraryCall::kMostWorkspaceBytes);
    prepared = known->second;
    if (!prepared) return std::nullopt;
  }
  return loaded;
}

std::string Loader::describe_libraries(std::span<const Tactic* const> tactics) {
  std::set<std::string> libraries;
  for (const Tactic* tactic : tactics) {
    for (const Launch& launch : tactic->launches) {
      if (const auto* call = std::get_if<LibraryCall>(&launch))
        libraries.insert(libraries_.library_for(*call).description());
    }
  }
  std::string text = libraries.empty() ? "" : device_->description().identity();
  for (const std::string& library : libraries) text += ", " + library;
  return text;
}

}  // namespace tiercel::cuda
