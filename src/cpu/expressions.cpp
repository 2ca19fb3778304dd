#include "cpu/expressions.h"

#include <algorithm>

namespace tiercel::cpu {

void for_each_atom(const Expr& expr, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : expr.terms()) {
    for (const auto& atom : term.factors) {
      visit(*atom);
      for_each_atom(atom->left, visit);
      for_each_atom(atom->right, visit);
    }
  }
}

void for_each_address(const plan::ScalarProgram& program, const std::function<void(const plan::Address&)>& visit) {
  for (const plan::Instruction& instruction : program.instructions) {
    if (const auto* load = std::get_if<plan::Load>(&instruction.what)) visit(load->address);
  }
  for (const plan::Store& store : program.stores) visit(store.address);
}

void for_each_expr(const plan::Address& address, const std::function<void(const Expr&)>& visit) {
  visit(address.offset);
  std::ranges::for_each(address.guards, visit);
  for (const plan::Lookup& lookup : address.lookups) {
    visit(lookup.extent);
    visit(lookup.stride);
  }
}

void for_each_expr(const plan::ScalarProgram& program, const std::function<void(const Expr&)>& visit) {
  std::ranges::for_each(program.space, visit);
  for (const plan::Instruction& instruction : program.instructions) {
    if (const auto* index = std::get_if<plan::IndexValue>(&instruction.what)) visit(index->value);
    if (const auto* test = std::get_if<plan::GuardTest>(&instruction.what)) std::ranges::for_each(test->guards, visit);
    if (const auto* check = std::get_if<plan::Check>(&instruction.what)) std::ranges::for_each(check->guards, visit);
  }
  for_each_address(program, [&](const plan::Address& address) { for_each_expr(address, visit); });
}

void for_each_expr(const plan::Kernel& kernel, const std::function<void(const Expr&)>& visit) {
  for (const plan::ScalarProgram& operand : kernel.operands) for_each_expr(operand, visit);
  for_each_expr(kernel.epilogue, visit);
  const auto visit_windows = [&](const auto* anchor) {
    if (!anchor) return;
    for (const ir::Window& window : anchor->windows) visit(window.pad);
  };
  visit_windows(kernel.anchored_by<ir::Conv>());
  visit_windows(kernel.anchored_by<ir::WindowReduce>());
  if (const auto* resample = kernel.anchored_by<ir::Resample>()) {
    for (const std::optional<Expr>& address : resample->addressing) visit(address.value_or(0));
  }
}

std::optional<int> sole_user(const plan::ScalarProgram& program, int value) {
  auto uses = std::ranges::count(program.stores, value, &plan::Store::value);
  for_each_address(program, [&](const plan::Address& address) {
    uses += std::ranges::count(address.lookups, value, &plan::Lookup::value);
  });
  std::optional<int> user;
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    const auto* apply = std::get_if<plan::Apply>(&program.instructions[i].what);
    if (const auto count = apply ? std::ranges::count(apply->operands, value) : 0; count > 0) {
      uses += count;
      user = i;
    }
    const auto* check = std::get_if<plan::Check>(&program.instructions[i].what);
    if (check && check->value == value) ++uses;
  }
  return uses == 1 ? user : std::nullopt;
}

bool uses_axis(const plan::Address& address, int axis) {
  bool used = false;
  for_each_expr(address, [&](const Expr& expr) { used = used || expr.uses_index(axis); });
  return used;
}

bool is_contiguous_along(const plan::Address& address, const Shape& space, int axis) {
  plan::Address rest = address;
  rest.offset = rest.offset - Expr::index(axis, space[axis]);
  return space[axis] == 1 || !uses_axis(rest, axis);
}

}  // namespace tiercel::cpu
