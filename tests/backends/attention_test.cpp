#include "backends/suite.h"
#include "support/rotary.h"

namespace tiercel::test {
namespace {

struct AttentionProblem {
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width = depth;
};

Value* attend(Sample& g, const AttentionProblem& p, DType dtype = DType::float32, Value* bias = nullptr) {
  Value* q = g.input({1, p.heads, p.queries, p.depth}, dtype);
  Value* k = g.input({1, p.heads, p.keys, p.depth}, dtype);
  return g.attention(q, k, g.input({1, p.heads, p.keys, p.width}, dtype), bias);
}

TEST_P(Backends, AttentionWithUsualHeadSizes) {
  for (const AttentionProblem& problem :
       {AttentionProblem{3, 70, 130, 16}, {2, 65, 64, 32}, {2, 197, 197, 64}, {1, 130, 300, 96}, {2, 33, 129, 128}}) {
    Sample g;
    check(g, {attend(g, problem)});
  }
}

TEST_P(Backends, AttentionWithFewQueriesOrFewKeys) {
  for (const AttentionProblem& problem : {AttentionProblem{8, 8, 2100, 16},
                                          {2, 1, 1000, 64},
                                          {8, 1030, 7, 16},
                                          {40, 16, 16, 96},
                                          {30, 4, 16, 96},
                                          {8, 7, 7, 32}}) {
    Sample g;
    check(g, {attend(g, problem)});
  }
}

TEST_P(Backends, AttentionOfOddSizes) {
  for (const AttentionProblem& problem : {AttentionProblem{1, 1, 1, 1},
                                          {2, 19, 23, 5, 11},
                                          {1, 9, 40, 72, 40},
                                          {2, 5, 0, 16},
                                          {2, 0, 5, 16},
                                          {1, 6, 9, 200}}) {
    Sample g;
    check(g, {attend(g, problem)});
  }
}

TEST_P(Backends, AttentionWithABias) {
  constexpr AttentionProblem kProblem = {2, 50, 260, 32};
  Sample g;
  const Shape scores = {kProblem.queries, kProblem.keys};
  const std::vector<Expr> at = indices_of(scores);
  // The first keys are hidden from most queries, so a whole block of scores can be minus infinity.
  Value* masked = g.view(g.input(scores), scores, {at, {at[1] - 5 * at[0]}}, -kInfinity);
  Value* padding = g.select(g.input({kProblem.keys}, DType::boolean), g.scalar(DType::float32, 0.0),
                            g.scalar(DType::float32, -3e38));
  std::vector<Value*> outputs;
  for (Value* bias : {g.input({1, 2, 50, 260}), masked, padding})
    outputs.push_back(attend(g, kProblem, DType::float32, bias));
  check(g, outputs);
}

TEST_P(Backends, AttentionWithLargeHeads) {
  for (const AttentionProblem& problem : {AttentionProblem{1, 200, 700, 256, 64},
                                          {1, 130, 90, 256},
                                          {1, 70, 100, 512},
                                          {2, 70, 70, 40},
                                          {2, 70, 70, 20}}) {
    Sample g;
    check(g, {attend(g, problem)});
  }
}

TEST_P(Backends, AttentionOfMoreTilesThanMultiprocessors) {
  Sample g;
  check(g, {attend(g, {72, 140, 70, 16}), attend(g, {1, 140, 2100, 32})});
}

TEST_P(Backends, AttentionUnderACausalMask) {
  for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{300, 300}, {70, 1100}, {150, 90}}) {
    Sample g;
    const ir::Attention op{.scale = 0.2, .causal = keys - queries, .zeroes = ir::Attention::Zeroes::blind_rows};
    check(g, {g.add(op, {g.input({2, queries, 32}), g.input({2, keys, 32}), g.input({2, keys, 32})})});
  }
}

TEST_P(Backends, AttentionWithPaddedKeys) {
  Sample g;
  const Shape shape = {3, 140, 1500};
  Value* counts = g.input({3, 1, 1}, DType::int64, Values::of({1500, 300, 0}));
  Value* is_seen = g.apply(ScalarOp::less, g.iota({shape[2]}, Expr::index(0, shape[2])), counts);
  Value* bias =
      g.select(g.broadcast(is_seen, shape), g.scalar(DType::float32, 0.0), g.scalar(DType::float32, -kInfinity));
  const std::vector operands{g.input({3, 140, 16}), g.input({3, 1500, 16}), g.input({3, 1500, 16}), bias};
  check(g, {g.add(ir::Attention{.scale = 0.3, .zeroes = ir::Attention::Zeroes::blind_rows}, operands),
            g.add(ir::Attention{0.3}, operands), g.add(ir::Attention{.scale = 0.3, .hidden_score = -1e9}, operands)});
}

TEST_P(Backends, AttentionWrittenOutWithMasksCapsAndGuards) {
  const Shape shape = {2, 70, 90};
  const std::vector<Expr> at = indices_of(shape);
  for (const double fill : {-kInfinity, -3e38, -1e4, 0.5}) {
    Sample g;
    const auto attended = [&](Value* is_seen, bool caps, bool guards) {
      Value* scores = g.apply(ScalarOp::mul, g.matmul(g.input({2, 70, 32}), g.input({2, 32, 90})), 0.4);
      if (caps) scores = g.apply(ScalarOp::mul, g.apply(ScalarOp::tanh, g.apply(ScalarOp::div, scores, 1.5)), 1.5);
      Value* weights = g.add(ir::Softmax{2}, {g.select(is_seen, scores, g.scalar(DType::float32, fill))});
      if (guards) weights = g.select(g.apply(ScalarOp::is_nan, weights), g.scalar(DType::float32, 0.0), weights);
      return g.matmul(weights, g.input({2, 90, 32}));
    };
    Value* is_earlier = g.apply(ScalarOp::less_equal, g.iota(shape, at[2]), g.iota(shape, at[1]));
    check(g, {attended(is_earlier, true, false), attended(g.input({70, 90}, DType::boolean), false, false),
              attended(g.input({70, 1}, DType::boolean), false, true)});
  }
}

TEST_P(Backends, AttentionToValuesThatAreProjectedUp) {
  for (const int64_t heads : {1, 2}) {
    Sample g;
    Value* values =
        g.permute(g.reshape(g.linear(g.input({2, 100, 16}), heads * 48), {2, 100, heads, 48}), {0, 2, 1, 3});
    check(g, {g.attention(g.input({2, heads, 40, 32}), g.input({2, heads, 100, 32}), values)});
  }
}

TEST_P(Backends, AttentionWithLargeScores) {
  Sample g;
  const Values large = Values::integers(-12, 12);
  Value* q = g.input({2, 20, 16}, large);
  Value* k = g.input({2, 450, 16}, large);
  check(g, {g.add(ir::Attention{0.5}, {q, k, g.input({2, 450, 16})})});
}

TEST_P(Backends, AttentionOutOfOneProjection) {
  for (const auto& [heads, depth] : {std::pair<int64_t, int64_t>{3, 64}, {2, 96}, {4, 10}}) {
    Sample g;
    Value* x = g.input({2, 45, 64}, Values::between(-0.5, 0.5));
    Value* all = g.permute(g.reshape(g.linear(x, 3 * heads * depth), {2, 45, 3, heads, depth}), {2, 0, 3, 1, 4});
    const auto part = [&, shape = Shape{2, heads, 45, depth}](int which) {
      return g.reshape(g.slice(all, 0, which, 1), shape);
    };
    Value* mixed = g.permute(g.attention(part(0), part(1), part(2)), {0, 2, 1, 3});
    check(g, {g.plus(x, g.linear(g.reshape(mixed, {2, 45, heads * depth}), 64))});
  }
}

TEST_P(Backends, AttentionWithSharedAndTransposedOperands) {
  Sample g;
  const Shape shape = {2, 4, 30, 32};
  Value* q = g.input(shape);
  Value* shared = g.broadcast(g.input({2, 1, 30, 32}), shape);
  Value* transposed = g.permute(g.input({2, 4, 32, 30}), {0, 1, 3, 2});
  check(g, {g.attention(q, shared, shared), g.attention(transposed, transposed, g.slice(q, 0, 1, 2, -1)),
            g.attention(q, g.random({2, 4, 30, 32}), transposed)});
}

TEST_P(Backends, AttentionWrittenOut) {
  Sample g;
  Value* q = g.input({2, 3, 40, 32});
  Value* scores = g.apply(ScalarOp::mul, g.matmul(q, g.permute(g.input({2, 3, 56, 32}), {0, 1, 3, 2})), 0.4);
  check(g, {g.matmul(g.add(ir::Softmax{3}, {g.plus(scores, g.input({40, 56}))}), g.input({2, 3, 56, 32}))});
}

TEST_P(Backends, AttentionAfterRotaryEmbeddings) {
  for (const Rotary spelling : kRotarySpellings) {
    for (const bool has_one_projection : {true, false}) {
      Sample g;
      check(g, {rotary_attention(g, spelling, has_one_projection)});
    }
  }
}

TEST_P(Backends, AttentionOfOtherTypes) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float64}) {
    Sample g;
    check(g, {attend(g, {2, 20, 35, 32}, dtype), attend(g, {1, 5, 6, 8}, dtype, g.input({5, 6}, dtype))});
  }
}

TEST_P(Backends, AttentionAtRunTimeSizes) {
  Sample g;
  const Expr queries = g.size(0, 512);
  const Expr keys = g.size(0, 512);
  const auto heads_of = [&](const Expr& tokens) { return g.permute(g.input({1, tokens, 2, 64}), {0, 2, 1, 3}); };
  Value* q = heads_of(queries);
  Value* k = heads_of(keys);
  check(g, {g.permute(g.attention(q, k, heads_of(keys)), {0, 2, 1, 3})},
        {{100, 77}, {0, 9}, {9, 0}, {1, 1}, {333, 512}});
}

}  // namespace
}  // namespace tiercel::test
