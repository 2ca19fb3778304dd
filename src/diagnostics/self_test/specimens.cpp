#include "diagnostics/self_test/specimens.h"

#include <array>
#include <cmath>
#include <random>

#include "ir/builder.h"
#include "plugin/builtins/warp.h"

namespace tiercel::detail {
namespace {

using ir::ScalarOp;
using ir::Value;
using Results = std::vector<Value*>;

/// The length of an axis for which a GPU plans as if it were full.
constexpr std::int64_t kLong = 1 << 16;

class Sketch : public ir::Builder {
 public:
  explicit Sketch(Specimen& specimen) : Builder(specimen.graph), specimen_(&specimen) {}

  Expr size(std::int64_t actual, std::int64_t typical) {
    specimen_->sizes.push_back(actual);
    specimen_->typical_sizes.push_back(typical);
    return Expr::size(static_cast<int>(specimen_->sizes.size()) - 1, 1, typical);
  }

  Value* input(Array values, const Shape& shape) {
    return graph().add_input(specimen_->inputs.emplace_back(std::move(values)).dtype(), shape);
  }
  Value* input(const Shape& shape) { return input(reals(evaluate(shape, specimen_->sizes), 1), shape); }
  /// From 0 to `most`. Up to 256, every precision holds them exactly.
  Value* whole_input(const Shape& shape, DType dtype, int most) {
    Array values(DType::int64, evaluate(shape, specimen_->sizes));
    for (std::int64_t i = 0; i < values.size(); ++i)
      values.data<std::int64_t>()[i] = static_cast<std::int64_t>(bits_() % (most + 1));
    return input(values.converted(dtype), shape);
  }

  /// Scaled so that a sum over all but the first axis keeps its operand's size.
  Value* weights(const Dims& dims) {
    return constant(reals(dims, std::sqrt(3 / static_cast<double>(element_count(std::span(dims).subspan(1))))));
  }
  Value* with_bias(Value* x) { return apply(ScalarOp::add, x, constant(reals({x->shape.back().constant()}, 1))); }
  Value* relu(Value* x) { return apply(ScalarOp::max, x, 0.0); }
  Value* linear(Value* x, std::int64_t outputs) {
    return with_bias(add(ir::MatMul{}, {x, weights({outputs, x->shape.back().constant()})}));
  }
  Value* norm(Value* x) { return with_bias(add(ir::Norm{{x->rank() - 1}, 1e-5}, {x})); }

  /// Floats that are made from 8-bit codes, which a back end may multiply as they are.
  Value* coded(const Dims& dims, DType code, bool is_constant) {
    const Array codes = reals(dims, 15).converted(DType::int8).converted(code);
    Value* source = is_constant ? constant(codes) : input(codes, to_shape(dims));
    return convert(ScalarOp::dequantize, DType::float32,
                   {source, scalar(DType::float32, 0x1p-5), scalar(DType::float32, 0.0)});
  }

  /// Images have their channels last.
  Value* conv(Value* x, std::int64_t outputs, std::int64_t side, std::int64_t stride = 1, std::int64_t groups = 1) {
    const ir::Conv op{{window(x->shape[1], side, stride), window(x->shape[2], side, stride)}, groups};
    return relu(with_bias(add(op, {x, weights({outputs, side, side, x->shape[3].constant() / groups})})));
  }
  Value* max_pool(Value* x, std::int64_t side, std::int64_t stride) {
    const Shape& shape = x->shape;
    return add(ir::WindowReduce{ScalarOp::max,
                                {{.output = shape[0]},
                                 window(shape[1], side, stride),
                                 window(shape[2], side, stride),
                                 {.output = shape[3]}}},
               {x});
  }

  Value* attention(const Expr& queries, const Expr& keys, std::int64_t width, bool is_masked = false) {
    // Four times the usual scale, so that the weights are far from uniform.
    ir::Attention op{4 / std::sqrt(static_cast<double>(width))};
    std::vector operands{input({1, 2, queries, width}), input({1, 2, keys, width}), input({1, 2, keys, width})};
    if (is_masked) {
      op.causal = keys - queries;
      operands.push_back(broadcast(input({queries, keys}), {1, 2, queries, keys}));
    }
    return add(op, operands);
  }

 private:
  static ir::Window window(const Expr& extent, std::int64_t side, std::int64_t stride) {
    const std::int64_t pad = (side - 1) / 2;
    return {.size = side, .stride = stride, .pad = pad, .output = (extent + 2 * pad - side) / stride + 1};
  }

  Array reals(const Dims& dims, double reach) {
    Array values(DType::float32, dims);
    for (std::int64_t i = 0; i < values.size(); ++i)
      values.data<float>()[i] = static_cast<float>(reach * (std::ldexp(static_cast<double>(bits_()), -31) - 1));
    return values;
  }

  Specimen* specimen_;
  std::mt19937 bits_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): every machine must get the same inputs.
};

Results upsampling(Sketch& g) {
  const Shape shape{1, 8, 48, 48};
  const Shape taps{2, 1, 8, 48, 48};
  std::vector operands{g.transpose(g.input({1, 12, 12, 8}), std::array{0, 3, 1, 2})};
  for (const Shape& table : {Shape{2, 1, 1, 48, 1}, Shape{2, 1, 1, 1, 48}}) {
    operands.push_back(g.broadcast(g.whole_input(table, DType::int32, 11), taps));
    operands.push_back(g.broadcast(g.input(table), taps));
  }
  return {g.add(ir::Resample{{Expr::index(0, shape[0]), Expr::index(1, shape[1]), {}, {}}}, operands)};
}

Results scatter(Sketch& g) {
  const Shape shape{300, 8};
  return {g.add(ir::Scatter{{std::nullopt, Expr::index(1, shape[1])}, ScalarOp::add},
                {g.whole_input({200, 8}, DType::float32, 9), g.whole_input(shape, DType::float32, 9),
                 g.whole_input(shape, DType::int64, 199)})};
}

Results suppression(Sketch& g) {
  Value* low = g.whole_input({1, 1, 300, 2}, DType::float32, 100);
  Value* boxes = g.concat({low, g.apply(ScalarOp::add, low, g.whole_input(low->shape, DType::float32, 24))}, 3);
  return g.add_multiple(
      ir::Nms{}, {g.whole_input({1, 3, 300}, DType::float32, 256), boxes, g.scalar(DType::int64, std::int64_t{100}),
                  g.scalar(DType::float32, 0.375), g.scalar(DType::float32, 100.0)});
}

Results camera_warp(Sketch& g) {
  const std::array<Scalar, 9> matrix{1.1, 0.03, -2.5, -0.02, 1.7, 1.25, 1e-3, 2e-3, 0.98};
  const std::array<Scalar, 4> layout{40, 24, 48, 1200};  // Width, height, stride, and where the colours begin.
  return g.add_multiple(
      plugin::Warp::op({.rows = 9, .columns = 21, .bilinear = true}, 1),
      {g.whole_input({1768}, DType::uint8, 255), g.input(Array::of(DType::float32, {3, 3}, matrix), {3, 3}),
       g.input(Array::of(DType::int32, {4}, layout), {4})});
}

Results product_of_codes(Sketch& g, DType code) {
  return {g.add(ir::MatMul{}, {g.coded({131, 528}, code, false), g.coded({72, 528}, code, true)})};
}

Results convolution_of_codes(Sketch& g) {
  const ir::Conv op{{{.size = 3, .pad = 1, .output = 13}, {.size = 3, .pad = 1, .output = 18}}};
  return {g.add(op, {g.coded({1, 13, 18, 64}, DType::int8, false), g.coded({48, 3, 3, 64}, DType::int8, true)})};
}

Results narrow_weights(Sketch& g) {
  return {g.add(ir::MatMul{}, {g.input({3, 256}), g.coded({96, 256}, DType::int8, true)})};
}

Results lstm(Sketch& g) {
  constexpr std::int64_t kHidden = 40;
  const Shape matrices{2, 4, kHidden, kHidden};
  return g.add_multiple(ir::Recurrent{ir::Recurrent::Cell::lstm},
                        {g.input({5, 3, 2, 4, kHidden}), g.reshape(g.weights({8 * kHidden, kHidden}), matrices),
                         g.weights({2, 4, kHidden}), g.input({2, 2, 3, kHidden})});
}

Results top_k(Sketch& g, std::int64_t length, std::int64_t k) {
  return g.add_multiple(ir::TopK{k, true}, {g.whole_input({2, length}, DType::float32, 256)});
}

Results scan(Sketch& g, const Shape& shape, int axis) {
  return {g.add(ir::Scan{ScalarOp::add, axis}, {g.whole_input(shape, DType::int32, 9)})};
}

Results compact(Sketch& g, std::int64_t length) {
  return g.add_multiple(ir::Compact{DType::int32}, {g.whole_input({length}, DType::boolean, 1)});
}

struct Recipe {
  const char* name;
  Results (*sketch)(Sketch& g);
};

// The sizes are no multiples of a tile, so that edges are tried too.
// clang-format off
constexpr Recipe kRecipes[] = {
    {"linear", [](Sketch& g) -> Results { return {g.relu(g.linear(g.input({150, 328}), 136))}; }},
    {"linear, many rows", [](Sketch& g) -> Results { return {g.linear(g.input({g.size(150, kLong), 328}), 520)}; }},
    {"linear, few rows", [](Sketch& g) -> Results { return {g.linear(g.input({5, 1032}), 72)}; }},
    {"linear, shallow", [](Sketch& g) -> Results { return {g.linear(g.input({g.size(300, kLong), 32}), 72)}; }},
    {"batched product", [](Sketch& g) -> Results { return {g.matmul(g.input({3, 70, 64}), g.input({3, 64, 88}))}; }},
    {"MLP", [](Sketch& g) -> Results {
       return {g.linear(g.apply(ScalarOp::gelu, g.linear(g.input({g.size(140, kLong), 64}), 256)), 64)}; }},
    {"linear and norm", [](Sketch& g) -> Results { return {g.norm(g.linear(g.input({140, 128}), 128))}; }},
    {"norm and linear", [](Sketch& g) -> Results {
       return {g.linear(g.add(ir::Norm{{3}, 1e-5}, {g.max_pool(g.input({1, 20, 28, 128}), 2, 2)}), 136)}; }},
    {"INT8 product", [](Sketch& g) { return product_of_codes(g, DType::int8); }},
    {"FP8 product", [](Sketch& g) { return product_of_codes(g, DType::float8_e4m3fn); }},
    {"INT8 convolution", convolution_of_codes},
    {"8-bit weights", narrow_weights},
    {"convolution", [](Sketch& g) -> Results { return {g.conv(g.input({1, 13, 18, 64}), 64, 3)}; }},
    {"strided convolution", [](Sketch& g) -> Results {
       return {g.conv(g.input({g.size(2, 1024), 13, 15, 64}), 136, 3, 2)}; }},
    {"convolution and pool", [](Sketch& g) -> Results {
       return {g.max_pool(g.conv(g.input({g.size(1, 1024), 18, 20, 32}), 32, 3), 2, 2)}; }},
    {"first convolution", [](Sketch& g) -> Results {
       return {g.conv(g.transpose(g.input({1, 3, 37, 41}), std::array{0, 2, 3, 1}), 32, 3, 2)}; }},
    {"first convolution and pool", [](Sketch& g) -> Results {
       return {g.max_pool(g.conv(g.transpose(g.input({1, 3, 37, 41}), std::array{0, 2, 3, 1}), 32, 7, 2), 3, 2)}; }},
    {"first two convolutions", [](Sketch& g) -> Results {
       return {g.conv(g.conv(g.transpose(g.input({1, 3, 19, 21}), std::array{0, 2, 3, 1}), 32, 3), 32, 3)}; }},
    {"depthwise convolution", [](Sketch& g) -> Results { return {g.conv(g.input({1, 19, 22, 40}), 40, 5, 1, 40)}; }},
    {"attention", [](Sketch& g) -> Results { return {g.attention(100, 150, 64)}; }},
    {"long attention", [](Sketch& g) -> Results { return {g.attention(g.size(140, 8192), g.size(270, 8192), 64)}; }},
    {"masked attention", [](Sketch& g) -> Results { return {g.attention(70, 136, 32, /*is_masked=*/true)}; }},
    {"attention, one query", [](Sketch& g) -> Results { return {g.attention(1, 700, 64)}; }},
    {"softmax", [](Sketch& g) -> Results { return {g.add(ir::Softmax{1}, {g.input({37, 200})})}; }},
    {"softmax of long rows", [](Sketch& g) -> Results { return {g.add(ir::Softmax{1}, {g.input({2, 40'000})})}; }},
    {"layer norm", [](Sketch& g) -> Results { return {g.norm(g.input({37, 200}))}; }},
    {"instance norm", [](Sketch& g) -> Results { return {g.add(ir::Norm{{1}, 1e-5}, {g.input({1, 2500, 16})})}; }},
    {"global pool", [](Sketch& g) -> Results { return {g.reduce(ScalarOp::add, g.input({2, 900, 24}), {1})}; }},
    {"ArgMax", [](Sketch& g) -> Results {
       return {g.add(ir::ArgReduce{1, true, false}, {g.whole_input({2, 40'000}, DType::float32, 256)})}; }},
    {"max pool", [](Sketch& g) -> Results { return {g.max_pool(g.input({3, 33, 35, 1}), 9, 1)}; }},
    {"INT8 max pool", [](Sketch& g) -> Results { return {g.max_pool(g.whole_input({2, 13, 17, 32}, DType::int8, 100), 3, 2)}; }},
    {"scan of long rows", [](Sketch& g) { return scan(g, {2, 40'000}, 1); }},
    {"scan of columns", [](Sketch& g) { return scan(g, {30, 70}, 0); }},
    {"TopK of few", [](Sketch& g) { return top_k(g, 20'000, 10); }},
    {"TopK of many", [](Sketch& g) { return top_k(g, 12'000, 9000); }},
    {"short compaction", [](Sketch& g) { return compact(g, 777); }},
    {"long compaction", [](Sketch& g) { return compact(g, 150'003); }},
    {"suppression", suppression},
    {"transpose", [](Sketch& g) -> Results {
       return {g.transpose(g.apply(ScalarOp::sigmoid, g.input({1, 40, 44, 24})), std::array{0, 3, 1, 2})}; }},
    {"upsampling", upsampling},
    {"scatter", scatter},
    {"LSTM", lstm},
    {"camera warp", camera_warp},
};
// clang-format on

}  // namespace

std::vector<Specimen> make_specimens() {
  std::vector<Specimen> specimens(std::size(kRecipes));
  for (std::size_t i = 0; i < specimens.size(); ++i) {
    specimens[i].name = kRecipes[i].name;
    Sketch sketch(specimens[i]);
    specimens[i].graph.outputs = kRecipes[i].sketch(sketch);
  }
  return specimens;
}

}  // namespace tiercel::detail
