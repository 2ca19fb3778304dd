#include "engine/run/arenas.h"

#include <limits>

#include "core/arena.h"
#include "core/errors.h"
#include "core/log.h"
#include "device/allocator.h"
#include "tiercel/memory.h"

namespace tiercel {
namespace detail {
namespace {

/// An instance whose arena is lent to it.
class Borrower final : public plan::Instance {
 public:
  Borrower(const plan::Executable& executable, const Platform& platform, std::shared_ptr<SharedBlock> block)
      : platform_(platform), block_(std::move(block)) {
    const ArenaScope scope(lender_);
    inner_ = executable.instantiate();
  }

  void run(const plan::RunArguments& arguments) override {
    const auto launch = [&] {
      const ArenaScope scope(lender_);
      inner_->run(arguments);
    };
    if (!block_) return launch();
    block_->take_turn(platform_, arguments.stream, launch);
  }

 private:
  const Platform& platform_;
  std::shared_ptr<SharedBlock> block_;
  ArenaScope::Lender lender_ = [this](std::size_t bytes) {
    std::shared_ptr<std::byte> arena = block_ ? block_->lend(bytes) : nullptr;
    if (arena || platform_.device().kind != DeviceKind::cpu) return arena;
    return allocate_from_user(platform_.device(), bytes);
  };
  std::unique_ptr<plan::Instance> inner_;
};

}  // namespace

SharedBlock::SharedBlock(TensorView memory) : memory_(std::move(memory)) {
  if (memory_.read_only) fail(ErrorCode::invalid_argument, "working memory cannot be read-only");
  if (memory_.bytes() == 0) return;
  if (memory_.data == nullptr) fail(ErrorCode::invalid_argument, "the address of the working memory is null");
  if (const std::size_t room = open_platform(memory_.device)->check_address(memory_.data, "the working memory");
      room < memory_.bytes()) {
    fail(ErrorCode::invalid_argument, "the working memory is said to have {} bytes, but only {} follow its address",
         memory_.bytes(), room);
  }
}

std::shared_ptr<std::byte> SharedBlock::lend(std::size_t bytes) {
  void* start = memory_.data;
  std::size_t room = memory_.bytes();
  if (std::align(allocation_alignment(memory_.device.kind), std::max<std::size_t>(bytes, 1), start, room) != nullptr) {
    return {static_cast<std::byte*>(start), [owner = memory_.owner](std::byte*) {}};
  }
  std::call_once(warned_, [&] {
    log_warning(
        fmt::format("a run needs {} bytes of working memory and {} were given, so its context allocates its own; "
                    "give more, or bound the engine's shapes with a profile",
                    bytes, memory_.bytes()));
  });
  return nullptr;
}

void SharedBlock::take_turn(const Platform& platform, StreamHandle stream, const std::function<void()>& launch) {
  const std::lock_guard lock(mutex_);
  if (platform.device().kind == DeviceKind::cpu) return launch();
  if (last_turn_) platform.wait_for(stream, last_turn_);
  launch();
  // When a captured graph runs is up to the caller.
  if (!platform.is_capturing(stream)) last_turn_ = platform.record(stream);
}

std::unique_ptr<plan::Instance> Arenas::instantiate(const plan::Executable& executable,
                                                    const Platform& platform) const {
  // A GPU's back end allocates through its device, and so from the user's allocator anyway.
  const bool is_users = platform.device().kind == DeviceKind::cpu && has_users_allocator(platform.device());
  if (!block_ && !is_users) return executable.instantiate();
  return std::make_unique<Borrower>(executable, platform, block_);
}

}  // namespace detail

WorkingMemory::WorkingMemory(std::size_t bytes, Device device)
    : WorkingMemory(
          Tensor(DType::uint8,
                 {static_cast<std::int64_t>(std::min<std::size_t>(bytes, std::numeric_limits<std::int64_t>::max()))},
                 device)) {}
WorkingMemory::WorkingMemory(const TensorView& memory) : block_(std::make_shared<detail::SharedBlock>(memory)) {}

std::size_t WorkingMemory::bytes() const { return block_->memory().bytes(); }
Device WorkingMemory::device() const { return block_->memory().device; }

}  // namespace tiercel
