#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "engine/build/variant.h"
#include "plan/fault_word.h"

namespace tiercel::detail {

/// Runs the front of a model, as far as a small tensor that decides the structure of the rest. Threads may share it.
class Probe {
 public:
  /// `variant` is the same in every call, and its program gives that tensor. The device must be current.
  Array run(const Variant& variant, const std::shared_ptr<const Platform>& platform, std::span<const Dims> shapes,
            const std::function<Array(std::size_t position)>& read_input);

 private:
  std::mutex mutex_;
  std::shared_ptr<const Platform> platform_;
  OwnedStream stream_;
  std::vector<GrowingBuffer> inputs_;
  GrowingBuffer output_;
  std::optional<plan::FaultWord> faults_;
  std::optional<Runner> runner_;
};

}  // namespace tiercel::detail
