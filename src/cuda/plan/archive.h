#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "cuda/plan/plan.h"

/// Plans and tactics as bytes. The form is private to one release: a plan is only a cache of the portable model.
namespace tiercel::cuda {

void append_bytes(std::vector<std::byte>& out, const PlanSet& plans);
void append_bytes(std::vector<std::byte>& out, const Tactic& tactic);

/// Reads from the front of `bytes`, and leaves the rest. The engine has checked that this build wrote them.
PlanSet read_plans(std::span<const std::byte>& bytes);

}  // namespace tiercel::cuda
