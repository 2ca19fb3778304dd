#pragma once

#include "plan/backend.h"

namespace tiercel::cuda {

/// Names what is launched, or added to a graph, during its life, for NVIDIA's profilers.
class NvtxRange {
 public:
  explicit NvtxRange(const plan::StepInfo& step);
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange();
};

}  // namespace tiercel::cuda
