#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/recent.h"
#include "device/platform.h"
#include "engine/build/program.h"
#include "engine/run/arenas.h"
#include "plan/recording.h"

namespace tiercel::detail {

/// The values of the run-time sizes, by number.
using Sizes = std::vector<std::int64_t>;

/// One that does not hold is an `invalid_argument` error with its message.
void check_requirements(std::span<const ir::Requirement> requirements, const Sizes& sizes);

class ControlRunner;

/// One context's memory for running a Program. A run has two parts, because the outputs can be given memory only once
/// their sizes are known.
class Runner {
 public:
  /// The program and the platform must outlive the runner, and `faults` its runs.
  Runner(const Program& program, const Platform& platform, plan::FaultWord* faults, const Arenas& arenas = {});
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// Takes the program's steps, which set the sizes that depend on data. Its first requirements must hold.
  /// With a `recording`, they go into that instead, and so does the last segment.
  void begin(std::span<const void* const> inputs, Sizes& sizes, StreamHandle stream,
             plan::Recording* recording = nullptr);
  /// Runs the last segment. With no steps, it may be called again and again on the inputs that `begin` was given.
  void finish(std::span<void* const> outputs, const Sizes& sizes, StreamHandle stream) {
    if (!program_.updates.empty() || !program_.counters.empty()) return finish_and_update(outputs, sizes, stream);
    last_->run({last_inputs_, outputs, sizes, stream, faults_, recording_});
  }

  [[nodiscard]] bool may_leave_decisions_to_device() const { return !stretches_.empty(); }

  /// Adds the memory that passes between its steps.
  void list_memory(std::vector<std::shared_ptr<const void>>& memory) const;

 private:
  /// Steps in a row that the device can take by itself, from one If or Loop to another or the same.
  struct Stretch {
    struct Recorded {
      std::vector<const void*> reads;
      std::vector<const void*> writes;
      std::unique_ptr<plan::Recording> recording;
    };

    std::span<const ProgramStep> steps;
    std::vector<int> reads;  ///< The slots that it takes from before.
    std::vector<int> writes;
    Sizes sizes;  ///< At other sizes its own memory may move, so all the recordings are for these.
    Recent<Recorded> recorded{8};
  };

  void find_stretches();
  void start_counters();
  void take_all(std::span<const ProgramStep> steps, Sizes& sizes, StreamHandle stream);
  /// False where the host must take the steps.
  bool leave_to_device(Stretch& stretch, Sizes& sizes, StreamHandle stream);
  void take(const RunSegment& segment, Sizes& sizes, StreamHandle stream);
  void take(const ReadSize& step, Sizes& sizes, StreamHandle stream);
  void take(const RunControl& step, Sizes& sizes, StreamHandle stream);
  void take(const RunPlugin& step, Sizes& sizes, StreamHandle stream);
  void finish_and_update(std::span<void* const> outputs, const Sizes& sizes, StreamHandle stream);
  [[nodiscard]] std::size_t bytes_of(int slot, const Sizes& sizes) const;
  [[nodiscard]] std::vector<const void*> addresses_of(std::span<const int> slots) const;
  /// Gives a slot memory of its own, for its shape under `sizes`.
  void* place(int slot, const Sizes& sizes, StreamHandle stream);

  const Program& program_;
  const Platform& platform_;
  plan::FaultWord* faults_;
  Arenas arenas_;
  std::vector<const void*> addresses_;  ///< By slot.
  std::vector<GrowingBuffer> buffers_;  ///< By slot.
  std::unordered_map<const RunSegment*, std::unique_ptr<plan::Instance>> instances_;
  std::unordered_map<const RunControl*, std::unique_ptr<ControlRunner>> controls_;
  std::unordered_map<const ProgramStep*, Stretch> stretches_;  ///< By their first step.
  plan::Recording* recording_ = nullptr;
  std::unique_ptr<plan::Instance> last_;
  std::vector<const void*> last_inputs_;
  std::vector<void*> all_outputs_;
  std::shared_ptr<std::byte> pinned_scalar_;
};

}  // namespace tiercel::detail
