#pragma once

#include <cuda.h>

#include <map>
#include <memory>

#include "cuda/libraries/libraries.h"

namespace tiercel::cuda {

/// A tactic that is ready to launch. Each launch has a function or a prepared call.
struct LoadedTactic {
  const Tactic* tactic = nullptr;
  std::vector<CUfunction> functions;
  std::vector<std::shared_ptr<const PreparedCall>> calls;
  bool is_backwards = false;
  std::uint32_t first_fault = 0;  ///< Where its faults begin among the plan's.
  /// See `neighbours.h`.
  std::span<const std::byte> later_weights = {};
  std::int64_t most_spread_blocks = 0;  ///< Up to so many, each asks for `spreading_bytes`.
};

/// So much shared memory that a multiprocessor has room for only one such block.
int spreading_bytes(const DeviceDescription& gpu);
bool can_be_spread(const KernelLaunch& kernel, const DeviceDescription& gpu);

/// Puts machine code and library plans on the device, and keeps them there. The context must be current.
class Loader {
 public:
  explicit Loader(const std::shared_ptr<Device>& device) : device_(device), libraries_(device) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// `code` stays at its address for the loader's lifetime.
  CUfunction function(const std::string& code, const std::string& entry);
  /// Gives nothing where a library declines its call.
  std::optional<LoadedTactic> load(const Tactic& tactic,
                                   const std::function<const std::string&(const KernelLaunch&)>& code_of);
  /// The GPU and the versions of the libraries that the tactics call: what a choice among their kernels depends on.
  std::string describe_libraries(std::span<const Tactic* const> tactics);

 private:
  std::shared_ptr<Device> device_;
  Libraries libraries_;
  std::map<const std::string*, CUmodule> modules_;
  std::map<std::string, std::shared_ptr<const PreparedCall>> calls_;
};

}  // namespace tiercel::cuda
