#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/recent.h"
#include "engine/run/request.h"
#include "engine/run/runner.h"
#include "engine/run/shape_learner.h"
#include "plan/fault_word.h"

namespace tiercel::detail {

/// The part of a context that runs: it fits a request's memory to what the kernels need, and takes the program's steps.
/// Its runs must be in order. On the CPU they are on the stream's thread, while the caller goes on binding.
class Executor {
 public:
  explicit Executor(std::shared_ptr<Model> model, Arenas arenas = {});

  /// Running the same request again allocates nothing, and goes straight to the back end.
  void run(Request& request, StreamHandle stream) {
    if (request.id == repeatable_request_) {
      make(copies_in_, stream);
    } else {
      prepare(request, stream);
    }
    if (workspace_->rooms.empty()) {
      workspace_->runner.finish(outputs_, sizes_, stream);
    } else {
      finish_with_rooms(request, stream);
    }
    learner_.count_run(model_);
    if (request.guards_states) {
      platform_.finish(stream);
      if (faults_->is_set()) return trim(request);
    }
    if (request.waited_for_counts) deliver_lists(request, stream);
    make(copies_out_, stream);
  }

  /// Waits for a run whose loops the GPU takes by itself. An interruption ends those, and leaves a fault in the word.
  void wait_for_loops(StreamHandle stream);

  /// Gives the results of the latest run, which must have ended, their real shapes.
  void trim(Request& request);

  /// After a list has exceeded its room: the next run waits, and grows what is too small. Any thread may call these.
  void note_excess() { has_excess_ = true; }
  [[nodiscard]] bool has_excess() const { return has_excess_; }

  [[nodiscard]] const std::shared_ptr<plan::FaultWord>& faults() const { return faults_; }
  /// As in `Work`.
  [[nodiscard]] std::vector<std::shared_ptr<const void>> replaceable_memory() const;

  /// Whether the latest run changed that input.
  [[nodiscard]] bool updated(std::size_t input) const {
    return workspace_ && workspace_->variant->program.updates_input(input);
  }

 private:
  struct Copy {
    void* to;
    const void* from;
    std::size_t bytes;
  };

  struct Workspace {
    Workspace(std::shared_ptr<const Variant> compiled, const Platform& platform, plan::FaultWord* faults,
              const Arenas& arenas);

    std::shared_ptr<const Variant> variant;
    Runner runner;
    /// The variant's, `kDeviceAlignment` apart. Kernels write them straight to the host's memory.
    std::shared_ptr<std::byte> counts;
    /// The capacity that is wanted for each of the variant's rooms, and whether some are guesses that no run has tried.
    Sizes rooms;
    bool is_untried = false;

    [[nodiscard]] std::int64_t count(std::size_t position) const;
  };

  void make(const std::vector<Copy>& copies, StreamHandle stream) const {
    for (const Copy& copy : copies) platform_.copy(copy.to, copy.from, copy.bytes, stream);
  }

  void prepare(Request& request, StreamHandle stream);
  void finish_with_rooms(Request& request, StreamHandle stream);
  /// From the counts of the latest run. False where every list has room enough.
  bool grow_rooms();
  Array read_input(const Request& request, std::size_t position, StreamHandle stream) const;
  void use_workspace_for(const std::shared_ptr<const Variant>& variant);
  void place_inputs(const Request& request, const Variant& variant, StreamHandle stream);
  void place_outputs(Request& request, const Variant& variant, StreamHandle stream);
  /// Waits for the counts, and queues the copy of each list's real entries to the memory that is bound for it.
  void deliver_lists(Request& request, StreamHandle stream);
  [[nodiscard]] bool is_aligned(const void* address, DType dtype) const;

  std::shared_ptr<Model> model_;
  const Platform& platform_;
  std::shared_ptr<plan::FaultWord> faults_;
  Arenas arenas_;
  ShapeLearner learner_;
  Recent<std::shared_ptr<Workspace>> workspaces_{4};
  int edition_ = 0;                             ///< Of the model, for the workspaces.
  std::vector<GrowingBuffer> input_buffers_;    ///< For inputs that the kernels cannot read where they lie.
  std::vector<GrowingBuffer> output_buffers_;   ///< For outputs that are not bound.
  std::vector<GrowingBuffer> staging_buffers_;  ///< For outputs that the kernels cannot write where they lie.

  std::atomic<bool> has_excess_ = false;
  std::uint64_t repeatable_request_ = 0;
  std::shared_ptr<Workspace> workspace_;
  Sizes sizes_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<Copy> copies_in_;
  std::vector<Copy> copies_out_;
};

}  // namespace tiercel::detail
