#pragma once

#include <functional>

#include "plan/kernel.h"

namespace tiercel::cpu {

/// Calls `visit` with every atom of the expression, nested ones and the extents of indices included.
void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit);

/// Calls `visit` with each address, loads before stores.
void for_each_address(const plan::ScalarProgram& program, const std::function<void(const plan::Address&)>& visit);

void for_each_expr(const plan::Address& address, const std::function<void(const Expr&)>& visit);
void for_each_expr(const plan::ScalarProgram& program, const std::function<void(const Expr&)>& visit);
void for_each_expr(const plan::Kernel& kernel, const std::function<void(const Expr&)>& visit);

/// The instruction that uses `value`, where it is an Apply and nothing else does.
std::optional<int> sole_user(const plan::ScalarProgram& program, int value);

bool uses_axis(const plan::Address& address, int axis);
/// Whether a step along `axis` moves to the next element in memory, and never changes whether the guards hold.
bool is_contiguous_along(const plan::Address& address, const Shape& space, int axis);

}  // namespace tiercel::cpu
