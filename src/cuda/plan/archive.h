#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "cuda/plan/plan.h"

/// Plans and tactics as bytes. The form is private to one release: a plan is only a cache of the portable model.
namespace tiercel::cuda {

void append_bytes(std::vector<std::byte>& out, const Plan& plan);
void append_bytes(std::vector<std::byte>& out, const Tactic& tactic);

/// Reads a plan from the front of `bytes`, and leaves the rest. Another release's plan is an `unsupported` error.
Plan read_plan(std::span<const std::byte>& bytes);

}  // namespace tiercel::cuda
