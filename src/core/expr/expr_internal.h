#pragma once

#include "core/expr/expr.h"

namespace tiercel {

struct Expr::Sum {
  std::vector<Term> terms;
  std::int64_t lower;  ///< The bounds leave the offset out.
  std::int64_t upper;
  std::size_t hash;
  std::uint64_t index_mask;  ///< Bit `i` is set where index `i` is used.
  bool uses_sizes;
};

/// What the files that implement Expr share.
struct ExprAccess {
  /// Sorts and merges the terms, and does nothing else.
  static Expr polynomial(std::int64_t offset, std::vector<Term> terms);
  /// An atom as it stands, with no simplification.
  static Expr atom(Atom::Kind kind, int id, const Expr& left, const Expr& right, std::int64_t lower,
                   std::int64_t upper);
  static std::uint64_t index_mask(const Expr& expr) { return expr.sum_ ? expr.sum_->index_mask : 0; }
};

std::strong_ordering compare(const Atom& a, const Atom& b);
bool same_factors(const Term& a, const Term& b);
/// The atom, where `expr` is one atom with coefficient 1 plus any offset.
const Atom* lone_atom(const Expr& expr);

/// Joins `d * (x / d) + x % d` into `x`, and adjacent digits likewise.
Expr join_digits(const Expr& sum);

std::int64_t checked_add(std::int64_t a, std::int64_t b);
std::int64_t checked_multiply(std::int64_t a, std::int64_t b);

constexpr std::int64_t floor_divide(std::int64_t a, std::int64_t b) {
  if (b <= 0) return 0;
  return (a / b) - (a % b < 0 ? 1 : 0);
}
constexpr std::int64_t floor_remainder(std::int64_t a, std::int64_t b) {
  if (b <= 0) return 0;
  return (a % b) + (a % b < 0 ? b : 0);
}
constexpr bool is_bounded(std::int64_t bound) { return bound > -Expr::kUnbounded && bound < Expr::kUnbounded; }

}  // namespace tiercel
