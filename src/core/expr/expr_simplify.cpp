// The rules for division, remainder, min and max, and the proofs that they need.
#include <algorithm>
#include <numeric>

#include "core/expr/expr_internal.h"

namespace tiercel {
namespace {

using Kind = Atom::Kind;

Expr expr_of(const std::shared_ptr<const Atom>& atom) { return Expr::of(Term{1, {atom}}); }

std::optional<Expr> index_free_bound(const Expr& expr, bool upper);

std::optional<Expr> index_free_bound(const std::shared_ptr<const Atom>& atom, bool upper) {
  const Expr self = expr_of(atom);
  if (!self.uses_indices()) return self;
  if (upper && atom->kind == Kind::index) return atom->left - 1;
  if (upper && !atom->right.uses_indices()) {
    if (atom->kind == Kind::remainder) return atom->right - 1;
    if (const auto left = index_free_bound(atom->left, true)) {
      if (atom->kind == Kind::quotient) return *left / atom->right;
      return atom->kind == Kind::minimum ? min(*left, atom->right) : max(*left, atom->right);
    }
  }
  const std::int64_t bound = upper ? atom->upper : atom->lower;
  return is_bounded(bound) ? std::optional<Expr>(bound) : std::nullopt;
}

/// A bound over all values of the indices, in terms of the sizes.
std::optional<Expr> index_free_bound(const Expr& expr, bool upper) {
  Expr total = expr.offset();
  for (const Term& term : expr.terms()) {
    Expr value = term.coefficient;
    for (const auto& atom : term.factors) {
      if (term.factors.size() > 1 && atom->lower < 0) return std::nullopt;
      const auto bound = index_free_bound(atom, upper == (term.coefficient > 0));
      if (!bound) return std::nullopt;
      value = value * *bound;
    }
    total = total + value;
  }
  return total;
}

/// Proves `expr >= 0` by putting an operand in the place of a min or a max.
bool non_negative_by_cases(const Expr& expr, int depth) {
  if (expr.lower() >= 0) return true;
  if (depth == 0 || expr.upper() < 0) return false;
  for (const Term& term : expr.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || (atom.kind != Kind::minimum && atom.kind != Kind::maximum)) continue;
    const Expr rest = expr - Expr::of(term);
    const auto holds_with = [&](const Expr& operand) {
      return non_negative_by_cases(rest + operand * term.coefficient, depth - 1);
    };
    const bool either_suffices = (atom.kind == Kind::maximum) == (term.coefficient > 0);
    return either_suffices ? holds_with(atom.left) || holds_with(atom.right)
                           : holds_with(atom.left) && holds_with(atom.right);
  }
  return false;
}

std::optional<Term> divide_exactly(const Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  Term result{term.coefficient / divisor.coefficient, term.factors};
  for (const auto& factor : divisor.factors) {
    const auto found = std::ranges::find_if(result.factors, [&](const auto& f) { return compare(*f, *factor) == 0; });
    if (found == result.factors.end()) return std::nullopt;
    result.factors.erase(found);
  }
  return result;
}

/// `x == whole * divisor + rest`.
struct Split {
  Expr whole;
  Expr rest;
};

Split split(const Expr& x, const Expr& divisor) {
  const Term leading = divisor.is_constant() ? Term{divisor.constant(), {}} : divisor.terms().back();
  if (leading.coefficient <= 0) return {0, x};
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : x.terms()) {
    if (auto quotient = divide_exactly(term, leading)) {
      whole.push_back(std::move(*quotient));
    } else {
      rest.push_back(term);
    }
  }
  if (divisor.is_constant()) {
    return {ExprAccess::polynomial(floor_divide(x.offset(), leading.coefficient), std::move(whole)),
            ExprAccess::polynomial(floor_remainder(x.offset(), leading.coefficient), std::move(rest))};
  }
  const Expr quotient = ExprAccess::polynomial(0, std::move(whole));
  const Expr remainder = x - quotient * divisor;
  const bool is_monomial = divisor.terms().size() == 1 && divisor.offset() == 0;
  return is_monomial || remainder.is_non_negative() ? Split{quotient, remainder} : Split{0, x};
}

bool is_below(const Expr& x, const Expr& limit) { return x.is_non_negative() && (limit - 1 - x).is_non_negative(); }

/// `x == high * unit + low`, where `0 <= low < unit` and `divisor == radix * unit`.
struct Digits {
  Expr high, low, unit, radix;
};

std::optional<Digits> split_digits(const Expr& x, const Expr& divisor) {
  std::int64_t content = divisor.offset();
  for (const Term& term : divisor.terms()) content = std::gcd(content, term.coefficient);
  std::vector<Expr> units;
  for (const Term& term : x.terms()) {
    Term unit{std::gcd(content, term.coefficient), {}};
    if (divisor.terms().size() == 1 && divisor.offset() == 0) {
      for (const auto& factor : divisor.terms()[0].factors) {
        if (divide_exactly(term, Term{1, std::vector(1, factor)})) unit.factors.push_back(factor);
      }
    }
    units.push_back(Expr::of(unit));
  }
  std::ranges::stable_sort(units, std::greater{}, &Expr::upper);
  for (const Expr& unit : units) {
    if (unit == 1 || unit == divisor) continue;
    const Split parts = split(x, unit);
    const Split radix = split(divisor, unit);
    if (radix.rest == 0 && is_below(parts.rest, unit)) return Digits{parts.whole, parts.rest, unit, radix.whole};
  }
  return std::nullopt;
}

/// The quotient, where it is the same for every value of `x`.
std::optional<std::int64_t> fixed_quotient(const Expr& x, const Expr& divisor) {
  if (divisor.is_constant() && is_bounded(x.lower()) && is_bounded(x.upper())) {
    const std::int64_t quotient = floor_divide(x.lower(), divisor.constant());
    if (quotient == floor_divide(x.upper(), divisor.constant())) return quotient;
  }
  if (x == 0 || is_below(x, divisor)) return 0;
  if (!divisor.is_constant() && is_below(x + divisor, divisor)) return -1;
  return std::nullopt;
}

Expr quotient_atom(const Expr& x, const Expr& divisor) {
  const std::int64_t least = std::max<std::int64_t>(divisor.lower(), 1);
  const std::int64_t most = std::max(divisor.upper(), least);
  const std::int64_t lower =
      is_bounded(x.lower()) ? floor_divide(x.lower(), x.lower() < 0 ? least : most) : -Expr::kUnbounded;
  const std::int64_t upper =
      is_bounded(x.upper()) ? floor_divide(x.upper(), x.upper() < 0 ? most : least) : Expr::kUnbounded;
  return ExprAccess::atom(Kind::quotient, 0, x, divisor, lower, upper);
}

bool contains(const Expr& sum, const Expr& part) {
  return !part.is_constant() && std::ranges::all_of(part.terms(), [&](const Term& wanted) {
    return std::ranges::any_of(sum.terms(), [&](const Term& term) {
      return term.coefficient == wanted.coefficient && same_factors(term, wanted);
    });
  });
}

/// `sum - old_part + new_part`, without joining digits on the way.
Expr replace(const Expr& sum, const Expr& old_part, const Expr& new_part) {
  std::vector<Term> terms(sum.terms().begin(), sum.terms().end());
  for (const Term& term : old_part.terms()) terms.push_back({-term.coefficient, term.factors});
  terms.insert(terms.end(), new_part.terms().begin(), new_part.terms().end());
  return ExprAccess::polynomial(checked_add(checked_add(sum.offset(), -old_part.offset()), new_part.offset()),
                                std::move(terms));
}

/// Joins the digit `weight * (x % d)`, which is `term`, with the digit above it.
std::optional<Expr> join_digit(const Expr& sum, const Term& term, const Atom& digit, const Expr& weight) {
  const Expr above = digit.left / digit.right;
  const Expr step = weight * digit.right;
  if (const Expr rest = step * above; contains(sum, rest)) {
    return replace(replace(sum, rest, 0), Expr::of(term), weight * digit.left);
  }
  for (const Term& other : sum.terms()) {
    for (const auto& next : other.factors) {
      if (&other == &term || next->kind != Kind::remainder) continue;
      const Expr rest = step * expr_of(next);
      if (contains(sum, rest) && above % next->right == expr_of(next)) {
        const Expr joined = digit.left % (digit.right * next->right);
        // A remainder that splits into the same digits again would never settle.
        if (joined.terms().size() == 1) return replace(replace(sum, rest, 0), Expr::of(term), weight * joined);
      }
    }
  }
  return std::nullopt;
}

Expr extreme(Kind kind, const Expr& a, const Expr& b) {
  const bool is_max = kind == Kind::maximum;
  if (a.lower() >= b.upper() && is_bounded(a.lower())) return is_max ? a : b;
  if (b.lower() >= a.upper() && is_bounded(b.lower())) return is_max ? b : a;
  if (a.is_constant() && b.is_constant()) return (a.constant() > b.constant()) == is_max ? a : b;
  // The limits of int64 stand for "no limit" in models, and would overflow in a difference.
  if (a.is_constant() && !is_bounded(a.constant())) return (a.constant() > 0) == is_max ? a : b;
  if (b.is_constant() && !is_bounded(b.constant())) return (b.constant() > 0) == is_max ? b : a;
  const Expr difference = a - b;
  if (difference.is_non_negative()) return is_max ? a : b;
  if ((-difference).is_non_negative()) return is_max ? b : a;
  const auto pick = [&](std::int64_t x, std::int64_t y) { return is_max ? std::max(x, y) : std::min(x, y); };
  const bool swap = a.uses_indices() != b.uses_indices() ? b.uses_indices() : a.hash() > b.hash();
  return ExprAccess::atom(kind, 0, swap ? b : a, swap ? a : b, pick(a.lower(), b.lower()), pick(a.upper(), b.upper()));
}

}  // namespace

bool Expr::is_non_negative() const {
  if (lower() >= 0) return true;
  if (upper() < 0 || !uses_sizes()) return false;
  constexpr int kCaseDepth = 3;
  const std::optional<Expr> bound = uses_indices() ? index_free_bound(*this, false) : *this;
  return bound && non_negative_by_cases(*bound, kCaseDepth);
}

Expr join_digits(const Expr& sum) {
  if (sum.terms().size() < 2) return sum;
  for (const Term& term : sum.terms()) {
    for (const auto& digit : term.factors) {
      if (digit->kind != Kind::remainder) continue;
      const auto weight = divide_exactly(term, Term{1, {digit}});
      if (!weight) continue;
      if (const auto joined = join_digit(sum, term, *digit, Expr::of(*weight))) return join_digits(*joined);
    }
  }
  return sum;
}

Expr operator/(const Expr& a, const Expr& b) {
  if (b.upper() <= 0) return 0;
  if (a.is_constant() && b.is_constant()) return floor_divide(a.constant(), b.constant());
  if (b == 1) return a;
  const auto [whole, rest] = split(a, b);
  if (const auto quotient = fixed_quotient(rest, b)) return whole + *quotient;
  if (const auto digits = split_digits(rest, b)) return whole + digits->high / digits->radix;
  if (const Atom* inner = lone_atom(rest)) {
    if (inner->kind == Kind::quotient) return whole + (inner->left + inner->right * rest.offset()) / (inner->right * b);
    if (inner->kind == Kind::remainder && rest.offset() == 0) {
      if (const Split radix = split(inner->right, b); radix.rest == 0) return whole + (inner->left / b) % radix.whole;
    }
  }
  return whole + quotient_atom(rest, b);
}

Expr operator%(const Expr& a, const Expr& b) {
  if (b.upper() <= 1) return 0;
  if (a.is_constant() && b.is_constant()) return floor_remainder(a.constant(), b.constant());
  const Expr rest = split(a, b).rest;
  if (const auto quotient = fixed_quotient(rest, b)) return rest - b * *quotient;
  if (const auto digits = split_digits(rest, b)) {
    return replace(digits->low, 0, (digits->high % digits->radix) * digits->unit);
  }
  if (const Atom* inner = lone_atom(rest); inner != nullptr && inner->kind == Kind::remainder) {
    if (split(inner->right, b).rest == 0) return (inner->left + rest.offset()) % b;
  }
  std::int64_t upper = is_bounded(b.upper()) ? b.upper() - 1 : Expr::kUnbounded;
  if (rest.lower() >= 0) upper = std::min(upper, rest.upper());
  return ExprAccess::atom(Kind::remainder, 0, rest, b, 0, upper);
}

Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
Expr min(const Expr& a, const Expr& b) { return extreme(Kind::minimum, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(Kind::maximum, a, b); }

}  // namespace tiercel
