#pragma once

#include <memory>
#include <mutex>

#include "device/platform.h"
#include "plan/backend.h"
#include "tiercel/tensor.h"

namespace tiercel::detail {

/// What stands behind a WorkingMemory. An arena holds nothing from one run to the next, so every instance has its own
/// at the start of the block, and they take turns.
class SharedBlock {
 public:
  explicit SharedBlock(TensorView memory);

  [[nodiscard]] const TensorView& memory() const { return memory_; }
  /// Null, with a warning, where the block is too small.
  std::shared_ptr<std::byte> lend(std::size_t bytes);
  /// Calls `launch` for work on `stream` that starts once all earlier turns have ended.
  void take_turn(const Platform& platform, StreamHandle stream, const std::function<void()>& launch);

 private:
  TensorView memory_;
  std::once_flag warned_;
  std::mutex mutex_;
  std::shared_ptr<Signal> last_turn_;
};

/// Decides where one context's arenas lie: in a shared block, in memory from the user's allocator, or wherever the back
/// end likes.
class Arenas {
 public:
  Arenas() = default;
  explicit Arenas(std::shared_ptr<SharedBlock> block) : block_(std::move(block)) {}

  /// The platform must outlive the instance.
  [[nodiscard]] std::unique_ptr<plan::Instance> instantiate(const plan::Executable& executable,
                                                            const Platform& platform) const;
  /// Calls `launch`, for work that uses its instances' arenas without running those.
  void take_turn(const Platform& platform, StreamHandle stream, const std::function<void()>& launch) const {
    block_ ? block_->take_turn(platform, stream, launch) : launch();
  }

 private:
  std::shared_ptr<SharedBlock> block_;
};

}  // namespace tiercel::detail
