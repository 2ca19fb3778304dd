#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <span>
#include <string>

#include "cuda/tactics/tactic.h"
#include "device/cuda/capture.h"

namespace tiercel::cuda {

/// A library call for which the library has chosen its kernels.
class PreparedCall {
 public:
  virtual ~PreparedCall() = default;
  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  /// The library's own. It never sees a caller's, since cuDNN goes on using the one that it had last, whether that
  /// still exists or not.
  [[nodiscard]] virtual CUstream stream() const = 0;
  /// Queues its kernels on that stream, which no other thread may be using. `pointers` is by slot.
  virtual void launch(std::span<std::byte* const> pointers) const = 0;
  /// Its kernels as a graph. For a library that takes a stream capture, during which CUDA refuses any thread's wait for
  /// the whole GPU. So a build, which may run behind the program's back, never records a library's call.
  [[nodiscard]] virtual GraphOwner record(std::span<std::byte* const> pointers) const = 0;
};

/// One of NVIDIA's libraries, started in the current context.
class Library {
 public:
  virtual ~Library() = default;
  /// Its name and version.
  [[nodiscard]] virtual std::string description() const = 0;
  /// Null where it has no such choice for the call. The library must outlive the result.
  [[nodiscard]] virtual std::unique_ptr<PreparedCall> prepare(const LibraryCall& call, std::size_t most_workspace) = 0;
};

/// An `unavailable` error says what to install.
std::unique_ptr<Library> open_cublaslt(std::shared_ptr<Device> device);
std::unique_ptr<Library> open_cudnn(std::shared_ptr<Device> device);

/// Opens each library when it is first needed, since most plans need neither.
class Libraries {
 public:
  explicit Libraries(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  Libraries(const Libraries&) = delete;
  Libraries& operator=(const Libraries&) = delete;
  ~Libraries();

  Library& library_for(const LibraryCall& call);

 private:
  std::shared_ptr<Device> device_;
  std::array<std::unique_ptr<Library>, 2> opened_;
};

inline std::byte* address_of(const LibraryTensor& tensor, std::span<std::byte* const> pointers) {
  return pointers[tensor.slot] + (tensor.offset * item_size(tensor.dtype));
}

/// What the tensor's address is a multiple of. A caller's buffer is aligned to 16 bytes, and no more.
inline std::uint32_t alignment_of(const LibraryTensor& tensor) {
  const std::uint64_t bytes = (tensor.offset * item_size(tensor.dtype)) | 16U;
  return bytes & -bytes;
}

}  // namespace tiercel::cuda
