#pragma once

#include <cstdint>
#include <memory>

#include "tiercel/completion.h"
#include "tiercel/device.h"
#include "tiercel/export.h"
#include "tiercel/tensor.h"

namespace tiercel {

/// A CUstream or cudaStream_t as a number, or a CPU Stream's `handle()`. Zero is the device's default stream.
using StreamHandle = std::uintptr_t;

/// The moment at which a stream reached some point.
class TIERCEL_API Event : public Completion {
 public:
  /// Waits for both events, which must be of one device.
  [[nodiscard]] double milliseconds_since(const Event& earlier) const;

 private:
  friend class Stream;
  explicit Event(const Completion& reached) : Completion(reached) {}
};

/// A queue of work that runs in order: a CUDA stream on a GPU, a thread on the CPU. Threads may share one.
/// Work that is queued still runs after the last copy of a Stream is gone.
class TIERCEL_API Stream {
 public:
  explicit Stream(Device device);
  /// Uses a stream that someone else made and keeps alive.
  Stream(Device device, StreamHandle handle);

  [[nodiscard]] Device device() const;
  [[nodiscard]] StreamHandle handle() const;

  /// Queues a copy between tensors of one type and shape. A GPU blocks the caller for host memory that is not pinned.
  Completion copy(const TensorView& to, const TensorView& from) const;
  /// The same for `count` columns of two matrices, from column `first` on. The other columns stay as they are.
  Completion copy_columns(const TensorView& to, const TensorView& from, std::int64_t first, std::int64_t count) const;
  /// Holds later work back until `other` has ended. A GPU's stream blocks the caller for work that is not a GPU's.
  void wait_for(const Completion& other) const;
  /// Ends when all that is queued now has, and fails if any of that failed since the last Event.
  [[nodiscard]] Event record() const;
  void synchronize() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tiercel
