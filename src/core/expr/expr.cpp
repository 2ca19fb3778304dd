// Polynomials of atoms: their canonical form, bounds, substitution and evaluation.
#include "core/expr/expr.h"

#include <algorithm>
#include <array>

#include "core/expr/expr_internal.h"
#include "core/fail.h"

namespace tiercel {
namespace {

constexpr std::int64_t kUnbounded = Expr::kUnbounded;
constexpr int kMostAxes = 64;
using AtomPointer = std::shared_ptr<const Atom>;

std::size_t mix(std::size_t seed, std::size_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15ULL;
  return seed ^ (seed >> 29U);
}

std::int64_t bound_product(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  std::int64_t result = 0;
  if (!is_bounded(a) || !is_bounded(b) || __builtin_mul_overflow(a, b, &result)) {
    return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
  }
  return result;
}

std::int64_t bound_sum(std::int64_t a, std::int64_t b, std::int64_t unknown) {
  std::int64_t result = 0;
  if (!is_bounded(a) || !is_bounded(b) || __builtin_add_overflow(a, b, &result)) return unknown;
  return result;
}

std::pair<std::int64_t, std::int64_t> bounds_of(const Term& term) {
  std::int64_t lower = term.coefficient;
  std::int64_t upper = term.coefficient;
  for (const AtomPointer& atom : term.factors) {
    const std::array corners{bound_product(lower, atom->lower), bound_product(lower, atom->upper),
                             bound_product(upper, atom->lower), bound_product(upper, atom->upper)};
    lower = std::ranges::min(corners);
    upper = std::ranges::max(corners);
  }
  return {lower, upper};
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() <=> b.factors.size();
  for (std::size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto order = compare(*a.factors[i], *b.factors[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.offset() != b.offset()) return a.offset() <=> b.offset();
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.size() != right.size()) return left.size() <=> right.size();
  if (left.data() == right.data()) return std::strong_ordering::equal;
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (left[i].coefficient != right[i].coefficient) return left[i].coefficient <=> right[i].coefficient;
    if (const auto order = compare_factors(left[i], right[i]); order != 0) return order;
  }
  return std::strong_ordering::equal;
}

Expr combine(Atom::Kind kind, const Expr& left, const Expr& right) {
  switch (kind) {
    case Atom::Kind::quotient: return left / right;
    case Atom::Kind::remainder: return left % right;
    case Atom::Kind::minimum: return min(left, right);
    default: return max(left, right);
  }
}

/// Rebuilds `expr` with `leaf` applied to each size and index.
Expr rebuild(const Expr& expr, const std::function<Expr(const AtomPointer&)>& leaf) {
  std::int64_t offset = expr.offset();
  std::vector<Term> terms;
  for (const Term& term : expr.terms()) {
    Expr value = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      const bool is_leaf = atom->kind == Atom::Kind::size || atom->kind == Atom::Kind::index;
      value =
          value * (is_leaf ? leaf(atom) : combine(atom->kind, rebuild(atom->left, leaf), rebuild(atom->right, leaf)));
    }
    offset = checked_add(offset, value.offset());
    terms.insert(terms.end(), value.terms().begin(), value.terms().end());
  }
  return join_digits(ExprAccess::polynomial(offset, std::move(terms)));
}

template <typename T>
const T& element(std::span<const T> values, int id) {
  expect(static_cast<std::size_t>(id) < values.size(), "a value for every size and index of an expression");
  return values[id];
}

std::int64_t evaluate(const Atom& atom, std::span<const std::int64_t> sizes, std::span<const std::int64_t> indices) {
  if (atom.kind == Atom::Kind::size) return element(sizes, atom.id);
  if (atom.kind == Atom::Kind::index) return element(indices, atom.id);
  const std::int64_t left = atom.left.evaluate(sizes, indices);
  const std::int64_t right = atom.right.evaluate(sizes, indices);
  switch (atom.kind) {
    case Atom::Kind::quotient: return floor_divide(left, right);
    case Atom::Kind::remainder: return floor_remainder(left, right);
    case Atom::Kind::minimum: return std::min(left, right);
    default: return std::max(left, right);
  }
}

[[noreturn]] void overflow() { fail(ErrorCode::invalid_model, "a size or an index does not fit in 64 bits"); }

}  // namespace

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) overflow();
  return result;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) overflow();
  return result;
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.id != b.id) return a.id <=> b.id;
  if (a.hash != b.hash) return a.hash <=> b.hash;
  if (const auto order = compare(a.left, b.left); order != 0) return order;
  return compare(a.right, b.right);
}

bool same_factors(const Term& a, const Term& b) { return compare_factors(a, b) == 0; }

const Atom* lone_atom(const Expr& expr) {
  const auto terms = expr.terms();
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1) return nullptr;
  return terms[0].factors[0].get();
}

Expr ExprAccess::polynomial(std::int64_t offset, std::vector<Term> terms) {
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  Expr::Sum sum{};
  for (Term& term : terms) {
    if (term.factors.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!sum.terms.empty() && same_factors(sum.terms.back(), term)) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  Expr result = offset;
  if (sum.terms.empty()) return result;
  for (const Term& term : sum.terms) {
    const auto [lower, upper] = bounds_of(term);
    sum.lower = bound_sum(sum.lower, lower, -kUnbounded);
    sum.upper = bound_sum(sum.upper, upper, kUnbounded);
    sum.hash = mix(sum.hash, term.coefficient);
    for (const AtomPointer& atom : term.factors) {
      sum.hash = mix(sum.hash, atom->hash);
      sum.index_mask |= atom->kind == Atom::Kind::index ? std::uint64_t{1} << atom->id
                                                        : index_mask(atom->left) | index_mask(atom->right);
      sum.uses_sizes |= atom->kind == Atom::Kind::size || atom->left.uses_sizes() || atom->right.uses_sizes();
    }
  }
  result.sum_ = std::make_shared<const Expr::Sum>(std::move(sum));
  return result;
}

Expr ExprAccess::atom(Atom::Kind kind, int id, const Expr& left, const Expr& right, std::int64_t lower,
                      std::int64_t upper) {
  if (lower == upper) return lower;
  const std::size_t hash = mix(mix(mix(static_cast<std::size_t>(kind) + 1, id), left.hash()), right.hash());
  return Expr::of(Term{1, {std::make_shared<const Atom>(Atom{kind, id, left, right, lower, upper, hash})}});
}

Expr Expr::size(int id, std::int64_t lower, std::int64_t upper) {
  return ExprAccess::atom(Atom::Kind::size, id, 0, 0, lower, upper);
}

Expr Expr::index(int axis, const Expr& extent) {
  if (axis >= kMostAxes) fail(ErrorCode::unsupported, "a tensor has more than {} axes", kMostAxes);
  const std::int64_t most = extent.upper();
  if (most <= 1) return 0;
  return ExprAccess::atom(Atom::Kind::index, axis, extent, 0, 0, is_bounded(most) ? most - 1 : most);
}

Expr Expr::of(const Term& term) { return ExprAccess::polynomial(0, {term}); }

std::int64_t Expr::constant() const {
  expect(is_constant(), "a size that is known when the engine is built");
  return offset_;
}

std::optional<int> Expr::as_size() const {
  const Atom* atom = offset_ == 0 ? lone_atom(*this) : nullptr;
  return atom != nullptr && atom->kind == Atom::Kind::size ? std::optional(atom->id) : std::nullopt;
}

std::int64_t Expr::lower() const { return sum_ ? bound_sum(sum_->lower, offset_, -kUnbounded) : offset_; }
std::int64_t Expr::upper() const { return sum_ ? bound_sum(sum_->upper, offset_, kUnbounded) : offset_; }
std::span<const Term> Expr::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}
std::size_t Expr::hash() const { return mix(sum_ ? sum_->hash : 0, offset_); }
bool Expr::uses_index(int axis) const { return ((ExprAccess::index_mask(*this) >> axis) & 1U) != 0; }
bool Expr::uses_indices() const { return ExprAccess::index_mask(*this) != 0; }
bool Expr::uses_sizes() const { return sum_ && sum_->uses_sizes; }

bool Expr::is_multiple_of(std::int64_t divisor) const {
  return offset_ % divisor == 0 &&
         std::ranges::all_of(terms(), [&](const Term& term) { return term.coefficient % divisor == 0; });
}

void Expr::for_each_size(const std::function<void(int)>& visit) const {
  if (!uses_sizes()) return;
  for (const Term& term : terms()) {
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind == Atom::Kind::size) visit(atom->id);
      atom->left.for_each_size(visit);
      atom->right.for_each_size(visit);
    }
  }
}

Expr Expr::with_indices(std::span<const Expr> indices) const {
  if (!uses_indices()) return *this;
  return rebuild(*this, [&](const AtomPointer& atom) {
    return atom->kind == Atom::Kind::index ? element(indices, atom->id) : Expr::of(Term{1, {atom}});
  });
}

Expr Expr::with_sizes(std::span<const std::int64_t> sizes) const {
  if (!uses_sizes()) return *this;
  return rebuild(*this, [&](const AtomPointer& atom) {
    return atom->kind == Atom::Kind::size ? Expr(element(sizes, atom->id))
                                          : index(atom->id, atom->left.with_sizes(sizes));
  });
}

std::int64_t Expr::evaluate(std::span<const std::int64_t> sizes, std::span<const std::int64_t> indices) const {
  std::int64_t total = offset_;
  for (const Term& term : terms()) {
    std::int64_t value = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      value = checked_multiply(value, tiercel::evaluate(*atom, sizes, indices));
    }
    total = checked_add(total, value);
  }
  return total;
}

bool operator==(const Expr& a, const Expr& b) { return a.hash() == b.hash() && compare(a, b) == 0; }

Expr operator+(const Expr& a, const Expr& b) {
  const std::int64_t offset = checked_add(a.offset_, b.offset_);
  if (a.is_constant() || b.is_constant()) {
    Expr result = a.is_constant() ? b : a;
    result.offset_ = offset;
    return result;
  }
  std::vector<Term> terms = a.sum_->terms;
  terms.insert(terms.end(), b.sum_->terms.begin(), b.sum_->terms.end());
  return join_digits(ExprAccess::polynomial(offset, std::move(terms)));
}

Expr operator*(const Expr& a, const Expr& b) {
  const std::int64_t offset = checked_multiply(a.offset_, b.offset_);
  if (a.is_constant() && b.is_constant()) return offset;
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  for (const Term& term : a.terms()) terms.push_back({checked_multiply(term.coefficient, b.offset_), term.factors});
  for (const Term& right : b.terms()) {
    terms.push_back({checked_multiply(right.coefficient, a.offset_), right.factors});
    for (const Term& left : a.terms()) {
      Term both{checked_multiply(left.coefficient, right.coefficient), left.factors};
      both.factors.insert(both.factors.end(), right.factors.begin(), right.factors.end());
      std::ranges::sort(both.factors, [](const AtomPointer& x, const AtomPointer& y) { return compare(*x, *y) < 0; });
      terms.push_back(std::move(both));
    }
  }
  return ExprAccess::polynomial(offset, std::move(terms));
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

std::optional<Affine> as_affine(const Expr& expr, int rank) {
  Affine result{expr.offset(), std::vector<Expr>(rank)};
  for (const Term& term : expr.terms()) {
    Term stride{term.coefficient, {}};
    Expr* target = &result.base;
    for (const AtomPointer& atom : term.factors) {
      if (atom->kind != Atom::Kind::index) {
        if (atom->left.uses_indices() || atom->right.uses_indices()) return std::nullopt;
        stride.factors.push_back(atom);
      } else if (target == &result.base && atom->id < rank) {
        target = &result.strides[atom->id];
      } else {
        return std::nullopt;
      }
    }
    *target = *target + Expr::of(stride);
  }
  return result;
}

}  // namespace tiercel
