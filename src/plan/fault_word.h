#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "ir/fault.h"

namespace tiercel::plan {

/// Where one context's kernels record a fault: host memory that the device can write, so that looking costs nothing.
/// Its first half takes the number of an overflow, and its second that of any other fault. Any thread may use it.
class FaultWord {
 public:
  static constexpr std::size_t kBytes = 8;

  explicit FaultWord(std::shared_ptr<std::byte> memory);

  [[nodiscard]] void* address() const { return memory_.get(); }
  /// Numbers the faults in a row, and gives the first number.
  std::uint32_t enrol(std::span<const ir::Fault> faults);
  /// For a kernel on the host.
  void report(const ir::Fault& fault);

  [[nodiscard]] bool is_set() const { return (half(0).load() | half(1).load()) != 0; }
  /// An overflow comes first, since it can cause the others.
  [[nodiscard]] std::optional<ir::Fault> read() const;
  /// No kernel may be running.
  void clear();

 private:
  [[nodiscard]] std::atomic_ref<std::uint32_t> half(int which) const {
    return std::atomic_ref(static_cast<std::uint32_t*>(address())[which]);
  }

  std::shared_ptr<std::byte> memory_;
  mutable std::mutex mutex_;
  std::vector<ir::Fault> faults_;  ///< By number, less one.
};

}  // namespace tiercel::plan
