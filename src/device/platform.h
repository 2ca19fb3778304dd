#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tiercel/device.h"
#include "tiercel/stream.h"
#include "tiercel/types.h"

namespace tiercel::detail {

class Signal;

/// Something to do in a stream's order. It holds all the memory that it touches.
class Work {
 public:
  virtual ~Work() = default;
  /// A GPU calls this at once, to queue commands. The CPU calls it on the stream's thread, when its turn has come.
  virtual void run(StreamHandle stream) = 0;
  /// What its latest run used that a later one might replace. A graph that has captured the run keeps this.
  [[nodiscard]] virtual std::vector<std::shared_ptr<const void>> replaceable_memory() const { return {}; }
};

/// A sequence of Work that runs in order, whatever its streams, and is kept alive until it has ended, even if the lane
/// is dropped. It has one user at a time.
class Lane {
 public:
  virtual ~Lane() = default;
  virtual std::shared_ptr<Signal> submit(StreamHandle stream, const std::shared_ptr<Work>& work) = 0;
  /// Waits for all of it, and leaves failures to its signals.
  virtual void drain() = 0;
  /// Calls `body` on this thread, with the device current. The lane must be drained.
  virtual void run_now(const std::function<void()>& body) = 0;
  /// Lets go of the Work that has ended.
  virtual void release_ended() = 0;
};

struct OwnedStream {
  StreamHandle handle = 0;
  std::shared_ptr<const void> owner;
};

/// What a GPU's kernels need of the address of an input or an output.
constexpr std::size_t kDeviceAlignment = 16;
constexpr std::size_t kUnknownSize = std::numeric_limits<std::size_t>::max();

/// One device's memory and streams. Any thread may use it.
class Platform {
 public:
  virtual ~Platform() = default;

  [[nodiscard]] virtual Device device() const = 0;
  /// The chip's name, which is what timings hold for.
  [[nodiscard]] virtual std::string processor() const = 0;
  /// 90 for sm_90, and 0 for the CPU.
  [[nodiscard]] virtual int architecture() const = 0;

  /// Never null, even for no bytes.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) const = 0;
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) const = 0;
  /// What the back end's kernels need of an address.
  [[nodiscard]] virtual std::size_t alignment(DType dtype) const = 0;
  /// How many bytes at most follow `address`. One that kernels cannot reach is an error that names `tensor`.
  [[nodiscard]] virtual std::size_t check_address(const void* address, std::string_view tensor) const = 0;
  /// Whether `copy` can use this host memory without blocking.
  [[nodiscard]] virtual bool is_pinned(const void* address) const = 0;
  /// Whether it is a GPU that shares the host's memory, as a Jetson's does. Its kernels use pinned memory where it
  /// lies.
  [[nodiscard]] virtual bool is_integrated() const { return false; }
  /// On such a GPU, the address by which kernels know this pinned memory. Otherwise null.
  [[nodiscard]] virtual void* shared_address(const void* /*address*/) const { return nullptr; }

  [[nodiscard]] virtual OwnedStream create_stream() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Lane> create_lane() const = 0;
  /// Whether work on the stream goes into a CUDA graph, instead of running.
  [[nodiscard]] virtual bool is_capturing(StreamHandle /*stream*/) const { return false; }
  /// As `Stream::record` and `Stream::wait_for`.
  [[nodiscard]] virtual std::shared_ptr<Signal> record(StreamHandle stream) const = 0;
  virtual void wait_for(StreamHandle stream, const std::shared_ptr<Signal>& signal) const = 0;

  /// For Work that is running: copies in the stream's order, and lets the host see all that it has done so far.
  virtual void copy(void* to, const void* from, std::size_t bytes, StreamHandle stream) const = 0;
  struct Rows {
    std::size_t count;
    std::size_t bytes;
    std::size_t pitch;  ///< From one's start to the next's, on both sides.
  };
  virtual void copy_rows(void* to, const void* from, Rows rows, StreamHandle stream) const = 0;
  virtual void finish(StreamHandle stream) const = 0;
};

std::shared_ptr<const Platform> open_platform(Device device);
std::shared_ptr<const Platform> cpu_platform();

/// In a build for the CPU alone this is an `unavailable` error. A negative index is as in `cuda::Device::open`.
std::shared_ptr<const Platform> open_cuda_platform(int index);
/// The current context's GPU or else the first, passing over any that is too old or cannot be opened.
std::shared_ptr<const Platform> open_usable_gpu();

/// Device memory that grows and is never given back, so that a steady run allocates nothing.
class GrowingBuffer {
 public:
  /// Room for `bytes`, with no contents kept. It grows to `reserve` where that is more.
  /// Every run that used the buffer must come before this point of `stream`.
  std::byte* fit(const Platform& platform, StreamHandle stream, std::size_t bytes, std::size_t reserve = 0);
  [[nodiscard]] const std::shared_ptr<std::byte>& memory() const { return memory_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t capacity_ = 0;
};

}  // namespace tiercel::detail
