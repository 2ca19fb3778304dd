#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include "device/cuda/capabilities.h"

namespace tiercel::cuda {

/// What planning needs to know of a GPU. It can be made up for an architecture that is not present.
struct DeviceDescription {
  std::string name;
  int architecture = 0;       ///< That kernels are planned for: 90 for sm_90.
  int real_architecture = 0;  ///< That they are compiled for. It differs under TIERCEL_PLAN_AS.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  ///< The most that a kernel can opt in to.
  bool is_integrated = false;      ///< Whether it shares the host's memory.

  [[nodiscard]] bool is_rehearsal() const { return architecture != real_architecture; }
  /// What timings hold for. GPUs of several sizes share one name.
  [[nodiscard]] std::string identity() const {
    return name + " with " + std::to_string(multiprocessors) + " multiprocessors";
  }
};

/// How many GPUs the driver sees, and what one is. Neither starts a context.
int device_count();
DeviceDescription describe_device(int ordinal);
/// A well-known GPU of an architecture that need not be present.
DeviceDescription describe_architecture(int architecture);
/// The GPU of the thread's current context, or -1 where there is none or it has ended.
int current_ordinal();
/// A GPU that is too old is an `unsupported` error.
void require_supported(const DeviceDescription& device);

/// While it lives, this thread may allocate, free and wait although some stream is being captured into a graph.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept;
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  CUstreamCaptureMode other_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// A GPU with the CUDA context that Tiercel uses on it.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Uses the thread's current context if it is on that GPU, and else the GPU's primary context.
  /// A negative ordinal means the current context's GPU, or the first. One context always gives the same object.
  static std::shared_ptr<Device> open(int ordinal);

  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] const DeviceDescription& description() const { return description_; }

  /// Device memory, aligned to 256 bytes, that keeps this device alive. Never null, even for no bytes.
  /// An instance calls it for its arena alone, since an ArenaScope may lend that.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes);
  /// The same for page-locked host memory, which copies can use without blocking.
  [[nodiscard]] std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes);

  /// Makes the context current for its lifetime.
  class Scope {
   public:
    explicit Scope(const Device& device);
    /// For destructors: `active()` is false where the context has ended first, taking its resources with it.
    Scope(const Device& device, std::nothrow_t) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    [[nodiscard]] bool active() const { return active_; }

   private:
    bool active_ = false;
    bool pushed_ = false;
  };

 private:
  Device() = default;

  int ordinal_ = 0;
  CUcontext context_ = nullptr;
  /// Unlike its address, a context's number is never used again.
  unsigned long long context_id_ = 0;
  DeviceDescription description_;
};

}  // namespace tiercel::cuda
