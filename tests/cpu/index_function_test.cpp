#include "cpu/tile/index_function.h"

#include <gtest/gtest.h>

#include <random>

namespace tiercel::cpu {
namespace {

/// Linear terms, quotients and tables over a few axes, with the value at each position.
struct RandomSum {
  explicit RandomSum(int seed) : random(seed) {
    for (Index rank = 1 + draw(4); rank > 0; --rank) dims.push_back(2 + draw(draw(4) == 0 ? 40 : 4));
    values.resize(element_count(dims));
    for (Index count = 1 + draw(3); count > 0; --count) {
      const Expr index = draw_index();
      const Index form = draw(3);
      if (form == 0) add(index * (draw(9) - 4), nullptr);
      if (form == 1) add((index + draw_index() + draw(7)) / (2 + draw(3)), nullptr);
      if (form != 2) continue;
      auto table = std::make_shared<std::vector<Index>>(index.upper() + 1);
      for (Index& entry : *table) entry = draw(100);
      add(index, table);
    }
  }

  Index draw(Index count) { return static_cast<Index>(random() % count); }
  Expr draw_index() {
    const auto axis = static_cast<int>(draw(std::ssize(dims)));
    return Expr::index(axis, dims[axis]);
  }

  void add(const Expr& expr, const std::shared_ptr<const std::vector<Index>>& table) {
    for (const Term& term : expr.terms()) summands.push_back({{term}, 0, table});
    Dims place(dims.size());
    for (Index& value : values) {
      const Index plain = expr.evaluate({}, place) - expr.offset();
      value += table ? (*table)[plain] : plain;
      for (auto axis = std::ssize(dims) - 1; axis >= 0 && ++place[axis] == dims[axis]; --axis) place[axis] = 0;
    }
  }

  std::mt19937 random;
  Dims dims;
  std::vector<Summand> summands;
  std::vector<Index> values;
};

TEST(IndexFunction, EveryWayToAskAgreesWithBruteForce) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    RandomSum sum(seed);
    const IndexFunction function(sum.summands, sum.dims, 0, static_cast<int>(sum.dims.size()));
    for (int turn = 0; turn < 20; ++turn) {
      const Index first = turn < 2 ? turn : sum.draw(std::ssize(sum.values));
      const Index count = 1 + sum.draw(std::min<Index>(50, std::ssize(sum.values) - first));
      const std::vector<Index> wanted(sum.values.begin() + first, sum.values.begin() + first + count);
      std::vector<Index> found(count);
      function.add_to(first, count, found.data());
      ASSERT_EQ(found, wanted);
      ASSERT_EQ(function.at(first), wanted[0]);
      const std::optional<Index> step = function.step(first, count);
      for (Index i = 1; step && i < count; ++i) ASSERT_EQ(wanted[i] - wanted[i - 1], *step);
    }
  }
}

}  // namespace
}  // namespace tiercel::cpu
