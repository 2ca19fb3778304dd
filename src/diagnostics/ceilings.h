#pragma once

#include "plan/backend.h"

namespace tiercel::detail {

/// For a device that reports none: the best rates of a large product and a large copy, in about half a second.
plan::Ceilings measure_ceilings(plan::Backend& host_backend);

}  // namespace tiercel::detail
