#pragma once

#include "plan/backend.h"
#include "plan/fusion.h"

/// Imitates a GPU's 16-bit storage, for calibration and for tests where there is no GPU.
namespace tiercel::cpu {

plan::FusionPolicy rounding_policy(const plan::CompileOptions& options);

/// Makes each store of a float32 value as float16 report an overflow, as a GPU's does.
void check_narrowing_stores(plan::Schedule& schedule);

}  // namespace tiercel::cpu
