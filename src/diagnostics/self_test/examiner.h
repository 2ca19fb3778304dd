#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "device/platform.h"
#include "diagnostics/self_test/specimens.h"
#include "plan/backend.h"

namespace tiercel::detail {

struct NamedTactic {
  std::string kind;  ///< Of its kernel.
  std::string name;
  auto operator<=>(const NamedTactic&) const = default;
};

/// One specimen in one precision, with each kernel forced to its tactic of one number.
struct Trial {
  const Specimen* specimen = nullptr;
  Precision precision = Precision::fp32;
  int number = 0;
  /// Those that it should try, and once it is done, those that it did. A library may be missing, or decline.
  std::vector<NamedTactic> tactics;
  bool is_default = false;  ///< Whether it has a tactic that is taken where nothing is timed.
  bool is_done = false;
  std::optional<std::string> problem;
};

/// Compiles and runs specimens, and compares their results with the reference's. Any thread may use it.
class Examiner {
 public:
  explicit Examiner(std::shared_ptr<const Platform> platform);

  /// Enough to try every tactic on offer. It compiles nothing for a GPU.
  [[nodiscard]] std::vector<Trial> trials_for(const Specimen& specimen, Precision precision) const;
  /// Once a kernel has crashed, which ends a GPU's context, it leaves trials undone.
  void carry_out(Trial& trial);
  [[nodiscard]] bool has_crashed() const { return has_crashed_; }

 private:
  struct Answer {
    std::once_flag once;
    std::vector<Array> outputs;
  };

  [[nodiscard]] std::unique_ptr<plan::Executable> compile(const Trial& trial, plan::CompileOptions options = {}) const;
  const std::vector<Array>& answer_for(const Specimen& specimen);
  [[nodiscard]] std::vector<Array> run(const plan::Executable& executable, const Specimen& specimen,
                                       const std::vector<Array>& like) const;

  std::shared_ptr<const Platform> platform_;
  std::string cache_directory_;
  std::mutex answers_mutex_;
  std::map<const Specimen*, Answer> answers_;
  /// One trial runs at a time, so that a crash is laid at the right door.
  std::mutex device_mutex_;
  std::atomic<bool> has_crashed_ = false;
};

}  // namespace tiercel::detail
