#include "core/expr/expr.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>

#include "core/shape.h"
#include "tiercel/error.h"

namespace tiercel {
namespace {

struct Point {
  std::array<std::int64_t, 2> sizes;
  std::array<std::int64_t, 3> indices;
};

/// An expression beside its value at every point, which plain integer arithmetic gave.
struct Checked {
  Expr expr;
  std::vector<std::int64_t> values;
};

class RandomExpressions {
 public:
  explicit RandomExpressions(unsigned seed) : random_(seed) {
    for (std::int64_t n = 1; n <= 4; ++n) {
      for (std::int64_t m = 0; m <= 2; ++m) {
        for (std::int64_t flat = 0; flat < n * 24 * 4; flat += 1 + pick(3)) {
          points.push_back({{n, m}, {flat % n, flat / n % 24, flat / n / 24}});
        }
      }
    }
  }

  Checked any(int depth) {
    if (depth == 0) return leaf(pick(7));
    const Checked a = any(depth - 1);
    switch (pick(9)) {
      case 0: return zip(a, any(depth - 1), std::minus{});
      case 1: return zip(a, divisor(), std::multiplies{});
      case 2:
      case 3: return quotient(a, divisor());
      case 4:
      case 5: return remainder(a, divisor());
      case 6: return extreme(a, any(depth - 1));
      case 7: {
        const Checked d = divisor();
        const Checked high = pick(2) == 0 ? quotient(a, d) : remainder(quotient(a, d), divisor());
        return zip(zip(high, d, std::multiplies{}), remainder(a, d), std::plus{});
      }
      default: return zip(zip(a, divisor(), std::multiplies{}), any(pick(depth)), std::plus{});
    }
  }

  std::vector<Point> points;

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }

  Checked constant(std::int64_t value) { return {value, std::vector(points.size(), value)}; }

  Checked leaf(int which) {
    const Expr n = Expr::size(0, 1);
    const std::array leaves{n, Expr::size(1, 0, 2), Expr::index(0, n), Expr::index(1, 24), Expr::index(2, 4)};
    if (which >= std::ssize(leaves)) return constant(pick(19) - 6);
    Checked result{leaves[which], {}};
    for (const Point& point : points)
      result.values.push_back(which < 2 ? point.sizes[which] : point.indices[which - 2]);
    return result;
  }

  Checked divisor() {
    const Checked number = constant(std::array{1, 2, 3, 4, 6, 8, 12}[pick(7)]);
    if (pick(3) != 0) return number;
    return pick(3) == 0 ? zip(leaf(0), number, std::plus{}) : zip(leaf(0), number, std::multiplies{});
  }

  template <typename OnValues>
  static Checked zip(const Checked& a, const Checked& b, const Expr& expr, OnValues on_values) {
    Checked result{expr, a.values};
    std::ranges::transform(a.values, b.values, result.values.begin(), on_values);
    return result;
  }
  template <typename Op>
  static Checked zip(const Checked& a, const Checked& b, Op op) {
    return zip(a, b, op(a.expr, b.expr), op);
  }

  static std::int64_t modulo(std::int64_t x, std::int64_t y) { return ((x % y) + y) % y; }
  static Checked remainder(const Checked& a, const Checked& b) { return zip(a, b, a.expr % b.expr, modulo); }
  static Checked quotient(const Checked& a, const Checked& b) {
    return zip(a, b, a.expr / b.expr, [](std::int64_t x, std::int64_t y) { return (x - modulo(x, y)) / y; });
  }
  Checked extreme(const Checked& a, const Checked& b) {
    if (pick(2) == 0) return zip(a, b, min(a.expr, b.expr), std::ranges::min);
    return zip(a, b, max(a.expr, b.expr), std::ranges::max);
  }

  std::mt19937 random_;
};

TEST(Expr, SimplifiesAsBruteForceComputes) {
  const char* asked = std::getenv("TIERCEL_FUZZ_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 3000;
  for (int seed = 0; seed < rounds; ++seed) {
    RandomExpressions generator(seed);
    const auto [expr, values] = generator.any(1 + (seed % 4));
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + expr.to_string());
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(expr.evaluate(generator.points[i].sizes, generator.points[i].indices), values[i]);
    }
    const auto [least, most] = std::ranges::minmax(values);
    ASSERT_LE(expr.lower(), least);
    ASSERT_GE(expr.upper(), most);
    ASSERT_FALSE((expr - least - 1).is_non_negative());
    ASSERT_FALSE((most - 1 - expr).is_non_negative());
    ASSERT_EQ(decode_expr(encode_expr(expr)), expr);
    const Point& last = generator.points.back();
    ASSERT_EQ(expr.with_sizes(last.sizes).with_indices(to_shape(last.indices)), Expr(values.back()));
  }
}

TEST(Expr, FlatteningAndUnflatteningCancel) {
  const Expr n = Expr::size(0);
  const Expr m = Expr::size(1, 1, 100);
  for (const Shape& shape : {Shape{5, 14, 3, 96}, Shape{2, n, 4, 64}, Shape{n, m, 8}, Shape{3, n + 1, 2}}) {
    EXPECT_EQ(unflatten(flatten(indices_of(shape), shape), shape), indices_of(shape)) << to_string(shape);
    const Expr position = Expr::index(0, product(shape));
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position) << to_string(shape);
  }
}

TEST(Expr, FindsStrides) {
  const Expr n = Expr::size(0);
  const auto affine = as_affine((Expr::index(0, 4) * n * 2) + Expr::index(1, n) + n, 2).value_or(Affine{});
  EXPECT_EQ(affine.base, n);
  EXPECT_EQ(affine.strides, (Shape{n * 2, 1}));
  EXPECT_FALSE(as_affine(Expr::index(0, 9) / 2, 1));
}

TEST(Expr, RefusesOverflowAndDamage) {
  EXPECT_THROW(Expr(std::int64_t{1} << 40U) * Expr(std::int64_t{1} << 40U), Error);
  std::vector<std::int64_t> code = encode_expr(Expr::size(0) / 3);
  code.pop_back();
  EXPECT_THROW(decode_expr(code), Error);
}

}  // namespace
}  // namespace tiercel
