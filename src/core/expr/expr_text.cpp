// Expressions as text, and as integers for files.
#include "core/expr/expr_internal.h"
#include "core/fail.h"

namespace tiercel {
namespace {

std::string operand_text(const Expr& expr) {
  const bool is_simple = expr.is_constant() || (lone_atom(expr) != nullptr && expr.offset() == 0);
  return is_simple ? expr.to_string() : "(" + expr.to_string() + ")";
}

std::string text_of(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::size: return fmt::format("n{}", atom.id);
    case Atom::Kind::index: return fmt::format("i{}", atom.id);
    case Atom::Kind::quotient: return fmt::format("({}/{})", operand_text(atom.left), operand_text(atom.right));
    case Atom::Kind::remainder: return fmt::format("({}%{})", operand_text(atom.left), operand_text(atom.right));
    case Atom::Kind::minimum: return fmt::format("min({}, {})", atom.left.to_string(), atom.right.to_string());
    default: return fmt::format("max({}, {})", atom.left.to_string(), atom.right.to_string());
  }
}

/// Plugins keep this form in the portable part of engine files, so every later release must be able to decode it.
void encode(const Expr& expr, std::vector<std::int64_t>& code) {
  code.insert(code.end(), {expr.offset(), std::ssize(expr.terms())});
  for (const Term& term : expr.terms()) {
    code.insert(code.end(), {term.coefficient, std::ssize(term.factors)});
    for (const auto& atom : term.factors) {
      code.insert(code.end(), {static_cast<std::int64_t>(atom->kind), atom->id, atom->lower, atom->upper});
      encode(atom->left, code);
      encode(atom->right, code);
    }
  }
}

class Decoder {
 public:
  explicit Decoder(std::span<const std::int64_t> code) : code_(code) {}

  Expr whole() {
    Expr result = expression(0);
    check(code_.empty());
    return result;
  }

 private:
  static constexpr int kDeepest = 200;

  static void check(bool holds) {
    if (!holds) fail(ErrorCode::invalid_engine, "a stored size expression is damaged");
  }

  std::int64_t next(std::int64_t lower = std::numeric_limits<std::int64_t>::min(),
                    std::int64_t upper = Expr::kUnbounded) {
    check(!code_.empty() && code_.front() >= lower && code_.front() <= upper);
    const std::int64_t value = code_.front();
    code_ = code_.subspan(1);
    return value;
  }

  Expr atom(int depth) {
    const auto kind = static_cast<Atom::Kind>(next(0, static_cast<int>(Atom::Kind::maximum)));
    const auto id = static_cast<int>(next(0, kind == Atom::Kind::index ? 63 : std::numeric_limits<int>::max()));
    const std::int64_t lower = next();
    const std::int64_t upper = next(lower);
    const Expr left = expression(depth + 1);
    return ExprAccess::atom(kind, id, left, expression(depth + 1), lower, upper);
  }

  Expr expression(int depth) {
    check(depth < kDeepest);
    const std::int64_t offset = next();
    std::vector<Term> terms;
    for (std::int64_t count = next(0); count > 0; --count) {
      Expr value = next();
      for (std::int64_t factors = next(1); factors > 0; --factors) value = value * atom(depth);
      terms.insert(terms.end(), value.terms().begin(), value.terms().end());
    }
    return ExprAccess::polynomial(offset, std::move(terms));
  }

  std::span<const std::int64_t> code_;
};

}  // namespace

std::string Expr::to_string() const {
  std::string text;
  for (const Term& term : terms()) {
    if (!text.empty()) text += " + ";
    if (term.coefficient != 1) text += fmt::format("{}*", term.coefficient);
    for (const auto& atom : term.factors) text += text_of(*atom) + "*";
    text.pop_back();
  }
  if (text.empty()) return std::to_string(offset_);
  return offset_ == 0 ? text : fmt::format("{} + {}", text, offset_);
}

std::vector<std::int64_t> encode_expr(const Expr& expr) {
  std::vector<std::int64_t> code;
  encode(expr, code);
  return code;
}

Expr decode_expr(std::span<const std::int64_t> code) { return Decoder(code).whole(); }

}  // namespace tiercel
