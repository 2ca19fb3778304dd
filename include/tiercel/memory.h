#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "tiercel/device.h"
#include "tiercel/export.h"
#include "tiercel/tensor.h"

namespace tiercel {

namespace detail {
class SharedBlock;
}  // namespace detail

/// Any thread may call its functions, and several at once. For a GPU, its CUDA context is current in them.
struct Allocator {
  /// Null where there is no room, which fails the call that needed it with `out_of_memory`.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate;
  /// Tiercel's work on the memory has ended. It must not throw.
  std::function<void(void* memory, std::size_t bytes)> release;
};

/// From now on, this process takes that device's memory from `allocator`. An empty one restores the default.
/// Memory always goes back to the allocator that gave it. Pinned memory and the CPU's weights do not come from it.
TIERCEL_API void set_allocator(Device device, Allocator allocator);

/// Memory for the tensors between kernels, which contexts of any engines on its device can share. Their runs then take
/// turns, whatever their streams and threads. Copies are the same memory.
class TIERCEL_API WorkingMemory {
 public:
  /// Allocates it. `Engine::working_bytes` says how much an engine needs.
  WorkingMemory(std::size_t bytes, Device device);
  /// The caller's, of any type and alignment. Without an `owner`, it must last until its contexts' runs have ended.
  explicit WorkingMemory(const TensorView& memory);

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] Device device() const;

 private:
  friend class Engine;
  std::shared_ptr<detail::SharedBlock> block_;
};

}  // namespace tiercel
