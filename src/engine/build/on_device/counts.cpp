#include "engine/build/on_device/counts.h"

#include <algorithm>

#include "core/fail.h"

namespace tiercel::detail {
namespace {

std::optional<Expr> finite_bound(std::int64_t bound) {
  return bound == Expr::kUnbounded || bound == -Expr::kUnbounded ? std::nullopt : std::optional<Expr>(bound);
}

}  // namespace

void Counts::add(int size, ir::Value* value, std::optional<Expr> capacity) {
  const bool is_in_range = capacity.has_value();
  const ir::Origins& origins = builder_.origins();
  counts_.emplace(size, Count{value, std::move(capacity), is_in_range, origins.empty() ? "" : *origins.front()});
}

bool Counts::are_in(const Atom& atom) const {
  if (atom.kind == Atom::Kind::size) return has(atom.id);
  return atom.kind != Atom::Kind::index && (are_in(atom.left) || are_in(atom.right));
}

bool Counts::are_in(const Expr& expr) const {
  return std::ranges::any_of(expr.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const auto& atom) { return are_in(*atom); });
  });
}

bool Counts::are_in(std::span<const Expr> expressions) const {
  return std::ranges::any_of(expressions, [&](const Expr& expr) { return are_in(expr); });
}

std::optional<Expr> Counts::bound(const std::shared_ptr<const Atom>& atom, bool is_upper) const {
  if (!are_in(*atom)) return Expr::of({1, {atom}});
  std::optional<Expr> plain = finite_bound(is_upper ? atom->upper : atom->lower);
  if (atom->kind == Atom::Kind::size)
    return is_upper && counts_.at(atom->id).capacity ? counts_.at(atom->id).capacity : plain;
  if (atom->kind == Atom::Kind::remainder) return plain;
  const std::optional<Expr> left = bound(atom->left, is_upper);
  if (atom->kind == Atom::Kind::quotient) return left && !are_in(atom->right) ? *left / atom->right : plain;
  const std::optional<Expr> right = bound(atom->right, is_upper);
  const bool is_minimum = atom->kind == Atom::Kind::minimum;
  if (left && right) return is_minimum ? min(*left, *right) : max(*left, *right);
  if (is_minimum != is_upper) return plain;
  return left ? left : right;
}

std::optional<Expr> Counts::bound(const Expr& expr, bool is_upper) const {
  std::optional<Expr> plain = finite_bound(is_upper ? expr.upper() : expr.lower());
  Expr sum = expr.offset();
  for (const Term& term : expr.terms()) {
    Expr part = term.coefficient;
    for (const auto& atom : term.factors) {
      const std::optional<Expr> factor = bound(atom, is_upper == (term.coefficient > 0));
      if (!factor || (term.factors.size() > 1 && atom->lower < 0)) return plain;
      part = part * *factor;
    }
    sum = sum + part;
  }
  if (is_upper && plain && sum.upper() > expr.upper()) return min(sum, *plain);
  return sum;
}

std::optional<Shape> Counts::capacity(Shape shape) const {
  for (Expr& dim : shape) {
    if (!are_in(dim)) continue;
    const std::optional<Expr> most = bound(dim, true);
    if (!most) return std::nullopt;
    dim = max(*most, 0);
  }
  return shape;
}

ir::Value* Counts::in_range(const Atom& size) {
  using enum ir::ScalarOp;
  Count& count = counts_.at(size.id);
  if (std::exchange(count.is_in_range, true)) return count.value;
  ir::Value* given = count.value;
  if (finite_bound(size.lower)) count.value = builder_.apply(max, count.value, size.lower);
  if (finite_bound(size.upper)) count.value = builder_.apply(min, count.value, size.upper);
  if (count.value != given) {
    conditions_.push_back({builder_.apply(equal, count.value, given),
                           fmt::format("they give node '{}' a size outside its range", count.node)});
  }
  return count.value;
}

ir::Value* Counts::computed(const std::shared_ptr<const Atom>& atom, const Shape& space) {
  using enum ir::ScalarOp;
  if (!are_in(*atom)) return computed(Expr::of({1, {atom}}), space);
  if (atom->kind == Atom::Kind::size) return builder_.broadcast(in_range(*atom), space);
  ir::Value* left = computed(atom->left, space);
  ir::Value* right = computed(atom->right, space);
  if (atom->kind == Atom::Kind::minimum) return builder_.apply(min, left, right);
  if (atom->kind == Atom::Kind::maximum) return builder_.apply(max, left, right);
  // An expression's division rounds down, and a tensor's towards zero.
  const bool may_be_negative = !atom->left.is_non_negative();
  ir::Value* rest = builder_.apply(rem, left, right);
  if (may_be_negative) rest = builder_.apply(rem, builder_.apply(ir::ScalarOp::add, rest, right), right);
  if (atom->kind == Atom::Kind::remainder) return rest;
  return builder_.apply(div, may_be_negative ? builder_.apply(sub, left, rest) : left, right);
}

ir::Value* Counts::computed(const Expr& expr, const Shape& space) {
  if (!are_in(expr)) return builder_.iota(space, expr.with_indices(indices_of(space)));
  const auto join = [&](ir::ScalarOp op, ir::Value* a, ir::Value* b) {
    return a != nullptr ? builder_.apply(op, a, b) : b;
  };
  Expr known = expr.offset();
  ir::Value* sum = nullptr;
  for (const Term& term : expr.terms()) {
    if (!are_in(Expr::of(term))) {
      known = known + Expr::of(term);
      continue;
    }
    ir::Value* part = term.coefficient != 1 ? builder_.full(DType::int64, space, term.coefficient) : nullptr;
    for (const auto& atom : term.factors) part = join(ir::ScalarOp::mul, part, computed(atom, space));
    sum = join(ir::ScalarOp::add, sum, part);
  }
  return known == 0 ? sum : builder_.apply(ir::ScalarOp::add, sum, computed(known, space));
}

void Counts::require(const Expr& non_negative, std::string complaint) {
  ir::Value* holds = builder_.apply(ir::ScalarOp::less_equal, Scalar(0), computed(non_negative));
  conditions_.push_back({holds, std::move(complaint)});
}

}  // namespace tiercel::detail
