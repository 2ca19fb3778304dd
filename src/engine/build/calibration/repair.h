#pragma once

#include <span>
#include <vector>

#include "engine/build/model.h"
#include "ir/fault.h"
#include "tiercel/context.h"

namespace tiercel::detail {

/// Widens the tensor that overflowed in `edition` of the model, and any other that would on `sample`, which has the
/// state too. Gives the new pins: none where another thread came first. If nothing can be widened, it throws the fault.
std::vector<Pin> repair(Model& model, int edition, const ir::Fault& overflow, const Inputs& sample);

/// Names the pins, if there are any, in one warning.
void announce_repair(const Model& model, std::span<const Pin> pins);

}  // namespace tiercel::detail
