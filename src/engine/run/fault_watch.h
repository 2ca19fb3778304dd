#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "device/platform.h"
#include "device/signals.h"
#include "plan/fault_word.h"

namespace tiercel::detail {

/// Carries the faults of one context's queued runs to their completions, and to the context's next call.
/// The word does not say which run set it. So on a GPU, where runs follow each other unseen, a fault fails every run
/// that was queued before the context next looked, unless that run was seen to end with the word still clear.
class FaultWatch {
 public:
  struct Finding {
    ir::Fault fault;
    std::optional<Error> untold;  ///< The error, unless a completion has given it to the caller.
  };

  FaultWatch(std::shared_ptr<plan::FaultWord> word, DeviceKind device, bool has_state);

  std::shared_ptr<Signal> submit(Lane& lane, StreamHandle stream, const std::shared_ptr<Work>& run);

  [[nodiscard]] bool has_findings() const { return is_exact_ ? ended_->is_filled.load() : word_->is_set(); }
  /// Drains the lane, and starts afresh.
  std::vector<Finding> take_findings(Lane& lane);

 private:
  class Verdict;
  class JudgedRun;
  class JudgedSignal;

  /// Verdicts with a fault, which the CPU's stream leaves for the context.
  struct Ended {
    std::mutex mutex;
    std::vector<std::shared_ptr<Verdict>> verdicts;
    std::atomic<bool> is_filled = false;
  };

  std::shared_ptr<plan::FaultWord> word_;
  bool is_on_host_;
  bool has_state_;
  /// Whether each run gets a verdict of its own. With state, the runs after a fault are spoilt by it.
  bool is_exact_;
  std::shared_ptr<Ended> ended_ = std::make_shared<Ended>();
  std::shared_ptr<Verdict> open_;
  std::uint64_t runs_ = 0;
  std::weak_ptr<Signal> previous_;
  std::chrono::steady_clock::time_point previous_time_;
};

}  // namespace tiercel::detail
