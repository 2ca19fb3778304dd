#pragma once

#include "plan/kernel.h"

namespace tiercel::cpu {

/// Moves a large tensor's last reader up beside the others, where it writes less than it reads, as the branch into a
/// decoder's skip connection does. The tensor is then read while it is in the cache, and need not outlive a chain.
plan::Schedule hoist_late_readers(plan::Schedule schedule);

}  // namespace tiercel::cpu
