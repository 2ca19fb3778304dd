#pragma once

#include <span>

#include "cuda/plan/decision.h"
#include "plan/backend.h"

namespace tiercel::cuda {

/// Gives each decision the tactic that its kernel had in an earlier plan. A kernel that is new takes that of a like
/// one, or else keeps the untuned choice. A pair that the plan lacked gets its plain tactic, and so is not selected.
void follow_earlier_tactics(std::span<Decision> decisions, std::span<const plan::StepInfo> steps);

/// Gives each decision that no size bears on the choice and the time that it has in `general`.
void inherit_static_choices(std::span<Decision> decisions, std::span<const Decision> general);

}  // namespace tiercel::cuda
