#pragma once

#include "cpu/steps/step.h"

namespace tiercel::cpu {

// The kernels of the built-in plugins, each in the file of its name.
Tactic warp_tactic();

}  // namespace tiercel::cpu
