#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/math-inl.h"
#include "cpu/simd/register_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tiercel::cpu::HWY_NAMESPACE {
namespace {

struct State {
  float* queries;
  float* weighted;
  float* greatest;
  float* sums;
  Index columns;

  explicit State(const QueryPanel& panel)
      : queries(panel.state),
        weighted(queries + panel.depth * kPanelWidth),
        greatest(weighted + panel.width * kPanelWidth),
        sums(greatest + kPanelWidth),
        columns(round_up(panel.queries, kLanes)) {}
};

/// `c[r] = sum over k of a[r * row_stride + k * step] * b[k]`, where `b` and `c` are panels. One of the strides is 1.
struct PanelProduct {
  const float* a;
  Index stride;
  Index depth;
  const float* b;
  float* c;
  bool accumulates;
};

template <int kRows, int kVectors, bool kTransposed>
void multiply_strips(const PanelProduct& product, Index first, Index strips) {
  const Index row_stride = kTransposed ? 1 : product.stride;
  const Index step = kTransposed ? product.stride : 1;
  const Index depth = product.depth;
  for (Index row = first; row < first + strips * kRows; row += kRows) {
    float* const c = product.c + row * kPanelWidth;
    RegisterTile<kRows, kVectors> tile;
    if (product.accumulates) {
      tile.for_each([&](Vector& sum, int r, Index at) HWY_ATTR { sum = load(c + r * kPanelWidth + at); });
    } else {
      tile.clear();
    }
    const float* a[kRows];
    TIERCEL_UNROLLED
    for (int r = 0; r < kRows; ++r) a[r] = product.a + (row + r) * row_stride;
    const float* b = product.b;
#pragma GCC unroll 2
    for (Index k = 0; k < depth; ++k, b += kPanelWidth) tile.add_outer_product(a, k * step, b);
    tile.for_each([&](Vector& sum, int r, Index at) HWY_ATTR { store(sum, c + r * kPanelWidth + at); });
  }
}

template <bool kTransposed, int... kShapes>
void multiply(const PanelProduct& product, Index rows, Index columns, std::integer_sequence<int, kShapes...> /*all*/) {
  static constexpr std::array kRoutines = {
      &multiply_strips<kShapes / kPanelVectors + 1, kShapes % kPanelVectors + 1, kTransposed>...};
  for (Index row = 0; row < rows;) {
    const auto [height, strips] = next_strips(rows - row, rows);
    kRoutines[(height - 1) * kPanelVectors + columns / kLanes - 1](product, row, strips);
    row += height * strips;
  }
}

/// Turns scores into weights against the greatest score so far, and rescales what earlier keys have given.
void weigh(const State& state, Index column, float* scores, Index keys, Index earlier_rows) {
  const Vector old_best = load(state.greatest + column);
  Vector bests[4] = {old_best, old_best, old_best, old_best};
  Index key = 0;
  for (; key + 4 <= keys; key += 4) {
    TIERCEL_UNROLLED
    for (int i = 0; i < 4; ++i) bests[i] = hn::Max(bests[i], load(scores + (key + i) * kPanelWidth));
  }
  for (; key < keys; ++key) bests[0] = hn::Max(bests[0], load(scores + key * kPanelWidth));
  const Vector best = hn::Max(hn::Max(bests[0], bests[1]), hn::Max(bests[2], bests[3]));
  store(best, state.greatest + column);

  // While every key so far is masked out, the weights must be zero rather than NaN.
  const Vector shift = hn::IfThenZeroElse(hn::Eq(best, splat(-kInfinity)), best);
  Vector sum = zero();
  for (key = 0; key < keys; ++key) {
    const Vector weight = weight_of(hn::Sub(load(scores + key * kPanelWidth), shift));
    store(weight, scores + key * kPanelWidth);
    sum = hn::Add(sum, weight);
  }
  const Vector rescale = weight_of(hn::Sub(old_best, shift));
  store(hn::MulAdd(load(state.sums + column), rescale, sum), state.sums + column);
  if (hn::AllTrue(Floats(), hn::Eq(best, old_best))) return;
  for (Index row = 0; row < earlier_rows; ++row) {
    float* const at = state.weighted + row * kPanelWidth + column;
    store(hn::Mul(load(at), rescale), at);
  }
}

/// Columns beyond the last query hold zeros, which keep the arithmetic on them quick.
void transpose_into_panel(const float* in, Index stride, Index queries, Index rows, float* panel) {
  for (Index row = 0; queries % kLanes != 0 && row < rows; ++row)
    store(zero(), panel + row * kPanelWidth + queries / kLanes * kLanes);
  transpose_matrix(in, stride, queries, rows, panel, kPanelWidth);
}

void scale_column(float* column, Index rows, Vector scale) {
  for (Index row = 0; row < rows; ++row)
    store(hn::Mul(load(column + row * kPanelWidth), scale), column + row * kPanelWidth);
}

void start(const QueryPanel& panel, const float* queries, Index stride, float scale) {
  const State state(panel);
  transpose_into_panel(queries, stride, panel.queries, panel.depth, state.queries);
  for (Index column = 0; column < state.columns; column += kLanes) {
    scale_column(state.queries + column, panel.depth, splat(scale));
    store(splat(-kInfinity), state.greatest + column);
    store(zero(), state.sums + column);
  }
}

void hide_scores(const KeyBlock& block, const float* bias, Index columns) {
  for (Index key = 0; key < block.count; ++key) {
    for (Index at = key * kPanelWidth; at < key * kPanelWidth + columns; at += kLanes) {
      const auto is_hidden = hn::Eq(load(bias + at), splat(-kInfinity));
      store(hn::IfThenElse(is_hidden, splat(*block.hidden_score), load(block.scores + at)), block.scores + at);
    }
  }
}

void advance(const QueryPanel& panel, const KeyBlock& block) {
  constexpr auto kShapes = std::make_integer_sequence<int, kStripRows * kPanelVectors>();
  const State state(panel);
  if (block.bias) transpose_into_panel(block.bias, block.bias_stride, panel.queries, block.count, block.scores);
  float* const kept_bias = block.hidden_score ? block.scores + block.count * kPanelWidth : nullptr;
  if (kept_bias) std::copy_n(block.scores, block.count * kPanelWidth, kept_bias);
  multiply<false>({block.keys, block.key_stride, panel.depth, state.queries, block.scores, block.bias != nullptr},
                  block.count, state.columns, kShapes);
  if (kept_bias) hide_scores(block, kept_bias, state.columns);
  for (Index column = 0; column < state.columns; column += kLanes) {
    weigh(state, column, block.scores + column, block.count, block.is_first ? 0 : panel.width);
  }
  multiply<true>({block.values, block.value_stride, block.count, block.scores, state.weighted, !block.is_first},
                 panel.width, state.columns, kShapes);
}

const float* finish(const QueryPanel& panel, float* out, Index stride) {
  const State state(panel);
  for (Index column = 0; column < state.columns; column += kLanes) {
    scale_column(state.weighted + column, panel.width, hn::Div(splat(1.0F), load(state.sums + column)));
  }
  transpose_matrix(state.weighted, kPanelWidth, panel.width, panel.queries, out, stride);
  return state.sums;
}

}  // namespace

void add_attention_routines(Routines& routines) { routines.attention = {start, advance, finish}; }

}  // namespace tiercel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
