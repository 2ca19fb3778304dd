#pragma once

#include <vector>

#include "cpu/simd/routines.h"
#include "plan/kernel.h"

namespace tiercel::cpu {

/// What a kernel is planned against. Steps may keep a reference to it.
struct Environment {
  std::vector<plan::KernelBuffer> buffers;
  Routines routines;
  Index threads = 1;
};

}  // namespace tiercel::cpu
