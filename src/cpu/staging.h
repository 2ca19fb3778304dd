#pragma once

#include "passes/pipeline.h"
#include "plan/fusion.h"
#include "plan/kernel.h"

namespace tiercel::cpu {

/// Which views the products read through at full speed.
plan::FusionPolicy fusion_policy();
/// Which forms of a graph suit them.
passes::Capabilities capabilities();

/// Sliding windows read an element many times, so they take it from strided memory, in the type of its lanes.
/// Adds a kernel that writes the operand where that does not hold yet, and parts large pooling windows by axis.
plan::Schedule stage_windows(plan::Schedule schedule);

}  // namespace tiercel::cpu
