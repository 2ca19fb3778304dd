#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tiercel {

struct Atom;

/// A coefficient times a sorted product of atoms.
struct Term {
  std::int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

/// An immutable int64 expression over run-time sizes and loop indices: the type of both dimensions and index maps.
/// It is kept as a simplified polynomial of atoms, so equal expressions mostly compare equal. Overflow is an error.
class Expr {
 public:
  static constexpr std::int64_t kUnbounded = std::numeric_limits<std::int64_t>::max();

  Expr() = default;
  Expr(std::int64_t value) : offset_(value) {}
  Expr(int value) : offset_(value) {}

  /// The run-time size numbered `id`, known to lie in [lower, upper].
  static Expr size(int id, std::int64_t lower = 0, std::int64_t upper = kUnbounded);
  /// The loop index along `axis`, in [0, extent).
  static Expr index(int axis, const Expr& extent);
  /// A term of some expression, or a part of one.
  static Expr of(const Term& term);

  [[nodiscard]] bool is_constant() const { return !sum_; }
  /// The value of an expression that `is_constant`.
  [[nodiscard]] std::int64_t constant() const;
  /// The number of the size, where the expression is one size and nothing else.
  [[nodiscard]] std::optional<int> as_size() const;
  /// Inclusive bounds, ±kUnbounded where there is none.
  [[nodiscard]] std::int64_t lower() const;
  [[nodiscard]] std::int64_t upper() const;
  /// True only where that can be proved. Stronger than `lower() >= 0`: it knows that an index is below its extent.
  [[nodiscard]] bool is_non_negative() const;
  [[nodiscard]] bool is_multiple_of(std::int64_t divisor) const;

  [[nodiscard]] bool uses_index(int axis) const;
  [[nodiscard]] bool uses_indices() const;
  [[nodiscard]] bool uses_sizes() const;
  /// Calls `visit` with the number of each size used, the extents of indices included.
  void for_each_size(const std::function<void(int)>& visit) const;

  /// Replaces the index along each axis with `indices[axis]`, and simplifies.
  [[nodiscard]] Expr with_indices(std::span<const Expr> indices) const;
  /// Replaces each size with `sizes[id]`, and simplifies.
  [[nodiscard]] Expr with_sizes(std::span<const std::int64_t> sizes) const;
  [[nodiscard]] std::int64_t evaluate(std::span<const std::int64_t> sizes,
                                      std::span<const std::int64_t> indices = {}) const;

  /// The expression is `offset()` plus the sum of `terms()`.
  [[nodiscard]] std::int64_t offset() const { return offset_; }
  [[nodiscard]] std::span<const Term> terms() const;

  [[nodiscard]] std::size_t hash() const;
  [[nodiscard]] std::string to_string() const;

  /// Structural equality: true implies equal values, but not the reverse.
  friend bool operator==(const Expr& a, const Expr& b);
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);

 private:
  struct Sum;
  friend struct ExprAccess;

  std::int64_t offset_ = 0;
  std::shared_ptr<const Sum> sum_;
};

/// What a polynomial cannot express.
struct Atom {
  enum class Kind : std::uint8_t { size, index, quotient, remainder, minimum, maximum };

  Kind kind;
  int id;      ///< A size's number, or an index's axis.
  Expr left;   ///< The first operand, or an index's extent.
  Expr right;  ///< The second operand.
  std::int64_t lower;
  std::int64_t upper;
  std::size_t hash;
};

Expr operator-(const Expr& a);
Expr operator-(const Expr& a, const Expr& b);
/// Floor division and its remainder. The divisor must not be negative; zero gives an unspecified value, and no trap.
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

/// An expression that is `base + sum(strides[axis] * index(axis))`, with no index in `base` or `strides`.
struct Affine {
  Expr base;
  std::vector<Expr> strides;
};
std::optional<Affine> as_affine(const Expr& expr, int rank);

/// A flat form for files. `decode_expr` checks its input.
std::vector<std::int64_t> encode_expr(const Expr& expr);
Expr decode_expr(std::span<const std::int64_t> code);

}  // namespace tiercel
