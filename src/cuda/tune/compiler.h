#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/system/disk_cache.h"
#include "cuda/tune/work_ahead.h"
#include "plan/backend.h"

namespace tiercel::cuda {

struct KernelLaunch;
struct Nvrtc;
struct Tactic;

/// Turns CUDA source into machine code through NVRTC, each distinct source once.
class Compiler {
 public:
  Compiler(int architecture, const plan::CompileOptions& options, bool optimizes = true);

  /// Changes with the source, the templates that it includes, the options and NVRTC's version.
  [[nodiscard]] std::string key_of(const std::string& source) const;
  /// The source with the text of each template in place of its `#include`.
  [[nodiscard]] static std::string expanded(const std::string& source);

  /// Queues a source for `start` or `finish`.
  void request(const std::string& source);
  void request(const Tactic& tactic);
  /// Compiles a plugin's kernel at once, if it is CUDA C++, and points the launch at the result and its real name.
  void adopt_plugin(KernelLaunch& launch);
  [[nodiscard]] std::size_t queued() const { return queue_.size(); }
  /// Begins to compile what is queued, in its order. A source's code is there once its job has been waited for.
  [[nodiscard]] WorkAhead start();
  /// Compiles what is queued, on all cores.
  void finish();
  /// The machine code for a source that has been compiled.
  [[nodiscard]] const std::string& code(const std::string& source) const { return code_.at(source); }

 private:
  [[nodiscard]] std::string compile(const Nvrtc& nvrtc, const std::string& source) const;
  /// The kernel's real name, a newline, and the machine code.
  [[nodiscard]] std::string compile_plugin(const KernelLaunch& launch) const;

  const plan::CompileOptions* options_;
  std::string architecture_option_;
  bool hurries_ = false;
  std::string fingerprint_;
  DiskCache cache_;
  std::map<std::string, std::string> code_;
  std::vector<std::pair<const std::string, std::string>*> queue_;
};

}  // namespace tiercel::cuda
