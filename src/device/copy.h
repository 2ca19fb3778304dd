#pragma once

#include <memory>

#include "device/platform.h"
#include "tiercel/tensor.h"

namespace tiercel::detail {

/// A copy that a user asked for, checked when it is made.
class CopyWork final : public Work {
 public:
  CopyWork(std::shared_ptr<const Platform> platform, TensorView to, TensorView from);
  /// Leaves out the other columns of two matrices.
  void keep_columns(std::int64_t first, std::int64_t count);
  void run(StreamHandle stream) override;

 private:
  std::shared_ptr<const Platform> platform_;
  TensorView to_;
  TensorView from_;
  std::optional<Platform::Rows> rows_;
};

}  // namespace tiercel::detail
