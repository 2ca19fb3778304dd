#include "cuda/run/nvtx.h"

// NVTX is all in its header, and does nothing until a profiler attaches.
#include <nvtx3/nvToolsExt.h>

namespace tiercel::cuda {

NvtxRange::NvtxRange(const plan::StepInfo& step) { nvtxRangePushA(step.name().c_str()); }
NvtxRange::~NvtxRange() { nvtxRangePop(); }

}  // namespace tiercel::cuda
