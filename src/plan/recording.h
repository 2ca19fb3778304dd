#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace tiercel::plan {

class FaultWord;

struct DeviceCopy {
  void* to;
  const void* from;
  std::size_t bytes;
};

/// A loop's memory on the device, as in `ir::Loop`.
struct LoopFrame {
  const void* most_steps = nullptr;
  const void* starts = nullptr;
  const void* goes_on = nullptr;  ///< As each step leaves it.
  void* step = nullptr;           ///< The int64 number of the step that is running.
  std::vector<DeviceCopy> first_states;
  /// After each step. A row goes to its place in the stack that begins at `to`.
  std::vector<DeviceCopy> next_states;
  std::vector<DeviceCopy> rows;
  /// A fault ends the loop, whose condition means nothing after one.
  FaultWord* faults = nullptr;
};

/// Runs, copies, branches and loops in a row, at fixed addresses and sizes, which the device goes through by itself.
/// An instance adds its run through `RunArguments::recording`.
class Recording {
 public:
  /// Adds the work of a branch or of a step.
  using Body = std::function<void()>;

  virtual ~Recording() = default;
  virtual void add_copy(const DeviceCopy& copy) = 0;
  virtual void add_branch(const void* condition, const Body& then_branch, const Body& else_branch) = 0;
  /// `body` may fill in what the frame says of the end of a step.
  virtual void add_loop(LoopFrame& frame, const Body& body) = 0;

  /// Queues all of it. Where the stream was being captured at the start, this may be called only once.
  virtual void launch(std::uintptr_t stream) = 0;
};

}  // namespace tiercel::plan
