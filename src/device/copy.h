#pragma once

#include <memory>

#include "device/platform.h"
#include "tiercel/tensor.h"

namespace tiercel::detail {

/// A copy that a user asked for, checked when it is made.
class CopyWork final : public Work {
 public:
  CopyWork(std::shared_ptr<const Platform> platform, TensorView to, TensorView from);
  void run(StreamHandle stream) override { platform_->copy(to_.data, from_.data, to_.bytes(), stream); }

 private:
  std::shared_ptr<const Platform> platform_;
  TensorView to_;
  TensorView from_;
};

}  // namespace tiercel::detail
