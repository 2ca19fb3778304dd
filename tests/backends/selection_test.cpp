#include "backends/suite.h"

namespace tiercel::test {
namespace {

/// About one flag in `rarity` is true.
Value* sparse_mask(Sample& g, const Expr& length, int rarity) {
  return g.apply(ScalarOp::equal, g.input({length}, DType::int32, Values::integers(1, rarity)), 1);
}

TEST_P(Backends, Compact) {
  Sample g;
  std::vector<Value*> outputs;
  for (const auto& [length, rarity] : {std::pair{0, 1}, {1, 1}, {77, 2}, {20'001, 3}, {40'000, 1}, {150'003, 500}}) {
    const DType dtype = rarity == 2 ? DType::int64 : DType::int32;
    for (Value* result : g.add_multiple(ir::Compact{dtype}, {sparse_mask(g, length, rarity)}))
      outputs.push_back(result);
  }
  check_exactly(g, outputs);
}

TEST_P(Backends, CompactOfAnyLength) {
  Sample g;
  const Expr length = g.size(0);
  const std::vector<Value*> some =
      g.add_multiple(ir::Compact{DType::int64}, {g.input({length}, DType::boolean, Values::integers(0, 1))});
  const std::vector<Value*> none =
      g.add_multiple(ir::Compact{DType::int64}, {g.input({length}, DType::boolean, Values::integers(0, 0))});
  check_exactly(g, {some[0], some[1], none[1]}, {{300}, {0}, {15}, {4096}, {4097}, {70'001}});
}

struct Scene {
  Shape scores;
  bool shares_boxes = true;
  double extent = 100;  ///< Of the picture. Boxes are up to 24 wide, and some are empty or inside out.
  Values score_values = Values::between(0, 1);
  std::optional<double> threshold = 0.5;
  int64_t most_kept = ir::Nms::kMostBoxes;
  double most_overlap = 0.4;
  ir::Nms op;
};

std::vector<Value*> suppressed(Sample& g, const Scene& scene) {
  const Shape corner{scene.scores[0], scene.shares_boxes ? 1 : scene.scores[1], scene.scores[2], 2};
  Value* low = g.input(corner, Values::integers(0, scene.extent));
  Value* boxes = g.add(ir::Concat{3}, {low, g.plus(low, g.input(corner, Values::integers(-2, 24)))});
  std::vector operands{g.input(scene.scores, scene.score_values), boxes,
                       g.input({}, DType::int64, Values::of({scene.most_kept})),
                       g.scalar(DType::float32, scene.most_overlap)};
  if (scene.threshold) operands.push_back(g.scalar(DType::float32, *scene.threshold));
  return g.add_multiple(scene.op, operands);
}

std::vector<Value*> all_suppressed(Sample& g, const std::vector<Scene>& scenes) {
  std::vector<Value*> outputs;
  for (const Scene& scene : scenes) {
    for (Value* result : suppressed(g, scene)) outputs.push_back(result);
  }
  return outputs;
}

TEST_P(Backends, NmsWithEachLimit) {
  Sample g;
  check_exactly(
      g, all_suppressed(g, {{.scores = {2, 3, 301}},
                            {.scores = {2, 3, 301}, .shares_boxes = false, .op = {.room = 20, .orders_corners = true}},
                            {.scores = {1, 2, 301}, .op = {.most_candidates = 70}},
                            {.scores = {1, 2, 301}, .most_overlap = 0, .op = {.enough = 33}},
                            {.scores = {2, 3, 301}, .most_kept = 7},
                            {.scores = {2, 3, 301}, .most_kept = -1},
                            {.scores = {2, 3, 301}, .threshold = 1},
                            {.scores = {3, 100, 40}, .extent = 20}}));
}

TEST_P(Backends, NmsRanksTiesAndSpecialScores) {
  Sample g;
  const Values special = Values::of({2.0, kNan, -0.0, -kInfinity, 0.0, -7.0, kInfinity});
  check_exactly(g, all_suppressed(g, {{.scores = {1, 1, 3000}, .score_values = special, .threshold = std::nullopt},
                                      {.scores = {1, 1, 3000}, .score_values = special, .threshold = -kInfinity},
                                      {.scores = {1, 1, 3000}, .score_values = special, .threshold = 0}}));
}

TEST_P(Backends, NmsOfManyCandidates) {
  Sample g;
  // The first keeps more than a batch, and the second looks at more than a pool.
  check_exactly(
      g, all_suppressed(
             g, {{.scores = {1, 1, 2600}, .extent = 400, .threshold = 0},
                 {.scores = {1, 2, 20'000}, .extent = 10, .threshold = 0, .most_overlap = 0.1, .op = {.room = 2000}},
                 {.scores = {1, 1, 20'000}, .op = {.room = 100, .most_candidates = 1500}}}));
}

TEST_P(Backends, NmsOfAnySize) {
  Sample g;
  const Shape scores{g.size(0), g.size(0), g.size(0)};
  check_exactly(g,
                all_suppressed(g, {{.scores = scores, .op = {.room = 50}}, {.scores = scores, .shares_boxes = false}}),
                {{2, 3, 100}, {0, 3, 9}, {2, 0, 9}, {2, 3, 0}, {1, 1, 1}, {1, 2, 1025}});
}

}  // namespace
}  // namespace tiercel::test
