#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/run/runner.h"

namespace tiercel::detail {

/// One context's memory for an If or a Loop.
class ControlRunner {
 public:
  virtual ~ControlRunner() = default;

  /// Sets the sizes that the results define, and gives the results' addresses, which hold until the next run.
  /// The host reads each condition, and so waits for the device.
  virtual std::vector<const void*> run(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream) = 0;
  /// The same for a step that `stays_on_device`, which runs when the recording does.
  virtual std::vector<const void*> record(std::span<const void* const> operands, Sizes& sizes, StreamHandle stream,
                                          plan::Recording& recording) = 0;
  /// Adds the memory that a recording may use.
  virtual void list_memory(std::vector<std::shared_ptr<const void>>& memory) const = 0;
};

/// `program` is the one that holds `step`. All three must outlive the result.
std::unique_ptr<ControlRunner> make_control_runner(const RunControl& step, const Program& program,
                                                   const Platform& platform, plan::FaultWord* faults,
                                                   const Arenas& arenas);

}  // namespace tiercel::detail
