#include <gtest/gtest.h>

#include <random>

#include "ir/reference/reference.h"
#include "onnx/lang/control.h"

namespace tiercel::onnx {
namespace {

/// Random arithmetic on small vectors of sizes, of the kinds that exporters write.
class ShapeProgram {
 public:
  ShapeProgram(ImportContext& context, unsigned seed) : random_(seed) {
    const Expr a = context.new_size({});
    const Expr b = context.new_size({.lower = 1, .upper = 20});
    values_ = {from_sizes(context, {a, b, 3}), from_sizes(context, {-1, a + 2, 0}), from_sizes(context, {4, 2, 7})};
  }

  Traced next() { return values_.emplace_back(step(pick(), pick())); }

 private:
  Traced pick() { return values_[random_() % values_.size()]; }

  Traced step(const Traced& x, const Traced& y) {
    const auto real = [](const Traced& value) { return cast(value, DType::float32); };
    switch (random_() % 12) {
      case 0: return x + y;
      case 1: return x - y;
      case 2: return x * values_[random_() % 3];
      case 3: return x / values_[2];
      case 4: return apply(ScalarOp::rem, x, values_[2]);
      case 5: return select(less(x, y), maximum(x, 1), abs(y));
      case 6: return select(equal(x, y) | ~less_equal(x, 2), x, -y);
      case 7: return cast(real(x) * 0.75, DType::int64);
      case 8: return cast(apply(ScalarOp::ceil, real(x) / 3), DType::int64);
      case 9: return concat({slice(flip(x, 0), 0, 0, 2), sum(y, {0})}, 0);
      case 10: return gather(x, {3}, {from_sizes(x.context(), {2, 0, 0})});
      default: return scatter(pad(x, 0, 1, -1, 5), slice(y, 0, 0, 1), {from_size(x.context(), 1)});
    }
  }

  std::mt19937 random_;
  TracedList values_;
};

TEST(Symbolic, AgreesWithTheReferenceAtEverySize) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    ImportContext context(false);
    std::vector<Shape> predictions;
    const Region region = context.build_region([&] {
      ShapeProgram program(context, seed);
      std::vector<ir::Value*> outputs;
      for (int step = 0; step < 5; ++step) {
        const Traced value = program.next();
        predictions.push_back(try_sizes(value).value());
        outputs.push_back(value.value());
      }
      return outputs;
    });
    const ir::Graph graph = context.outline(region, {});
    for (const Dims& sizes : {Dims{0, 1}, Dims{1, 1}, Dims{2, 20}, Dims{13, 6}}) {
      const std::vector<Array> results = ir::evaluate(graph, {}, sizes);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const auto* got = results[i].data<std::int64_t>();
        ASSERT_EQ(evaluate(predictions[i], sizes), Dims(got, got + 3)) << "seed " << seed << ", step " << i;
      }
    }
  }
}

TEST(Symbolic, OnlyWhatComesAtRunTimeBecomesANewSize) {
  ImportContext context(false);
  context.build_region([&] {
    const Expr n = context.new_size({});
    const Traced given(context, context.add_input(DType::int64, {1}));
    const Traced list = concat({from_sizes(context, {n * 2, 3}), given}, 0);
    EXPECT_EQ(to_sizes(list), (Shape{n * 2, 3, Expr::size(1)}));
    EXPECT_EQ(known_scalar(at(list, 0, 1), "an axis").integer(), 3);
    EXPECT_THROW(known(list, "axes"), Undecided);
    return std::vector<ir::Value*>();
  });
}

TEST(Regions, CaptureValuesButCopyConstants) {
  ImportContext context(false);
  const Region region = context.build_region([&] {
    const Traced condition(context, context.add_input(DType::boolean, {}));
    const Traced x(context, context.add_input(DType::float32, {2}));
    const Traced weights = sqrt(full(context, DType::float32, {2}, 9.0));
    return std::vector{
        branch(condition, [&] { return TracedList{x * weights}; }, [&] { return TracedList{weights}; })[0].value()};
  });
  const ir::Graph graph = context.outline(region, {});
  ASSERT_EQ(graph.nodes().size(), 3U) << graph.to_string();
  EXPECT_EQ(graph.nodes()[2]->operands, graph.inputs());
  const std::vector inputs{Array::scalar(DType::boolean, 1),
                           Array::of(DType::float32, {2}, std::vector<Scalar>{1.0, 2.0})};
  EXPECT_EQ(ir::evaluate(graph, inputs)[0].get(1).real(), 6);
}

}  // namespace
}  // namespace tiercel::onnx
