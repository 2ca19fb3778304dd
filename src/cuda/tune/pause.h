#pragma once

#include "cuda/run/loader.h"
#include "cuda/tune/compiler.h"

namespace tiercel::cuda {

/// A call that only takes time. As with a library's, no neighbour overlaps it.
class Pause final : public PreparedCall {
 public:
  /// It must have been compiled.
  static std::string source();

  Pause(const Compiler& compiler, Loader& loader, CUstream stream, double microseconds);

  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }
  [[nodiscard]] CUstream stream() const override { return stream_; }
  void launch(std::span<std::byte* const> pointers) const override;
  [[nodiscard]] GraphOwner record(std::span<std::byte* const> pointers) const override;

 private:
  CUfunction function_;
  CUstream stream_;
  std::uint64_t nanoseconds_;
};

}  // namespace tiercel::cuda
