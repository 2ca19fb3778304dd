// The sum of (a - za)(b - zb) is that of ab, less za times the sum of b, less zb times the sum of (a - za). A
// convolution pads with the code 0 and not with za, so there the sum of b is over the taps that lie inside the image.
#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantization/codes.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// So many products of centred codes cannot overflow int32.
constexpr std::int64_t kMostExactTerms = 33'000;
constexpr std::int64_t kLargestBorderTable = 1 << 20;

/// Along one axis, the taps from `first` up to `end` lie inside the image. Each such pair is a class of outputs.
struct InnerTaps {
  InnerTaps(const ir::Window& window, int axis, const Expr& extent) {
    const auto taps_before = [&](const Expr& limit, const Expr& output) {
      return min(max(ceil_div(limit + window.pad - (output * window.stride), window.dilation), 0), window.size);
    };
    const Expr output = Expr::index(axis, window.output);
    firsts = taps_before(0, 0).upper() + 1;
    least_end = taps_before(extent, window.output - 1).lower();
    const Expr end = least_end == window.size ? 0 : max(taps_before(extent, output) - least_end, 0);
    classes = firsts * (window.size - least_end + 1);
    class_of_output = (firsts == 1 ? 0 : taps_before(0, output)) + (end * firsts);
  }

  [[nodiscard]] bool holds(std::int64_t number, std::int64_t tap) const {
    return tap >= number % firsts && tap < least_end + (number / firsts);
  }

  std::int64_t firsts;
  std::int64_t least_end;
  std::int64_t classes;
  Expr class_of_output;
};

bool are_codes(const Array& numbers, DType code) {
  for (std::int64_t i = 0; i < numbers.size(); ++i) {
    if (convert(numbers.get(i), numbers.dtype(), code).real() != numbers.get(i).real()) return false;
  }
  return true;
}

class CodeMultiplier {
 public:
  CodeMultiplier(ir::Builder& builder, Value* value)
      : builder_(&builder), value_(value), conv_(value->made_by<ir::Conv>()) {}

  /// Null where the operands do not suit.
  Value* rewritten(const Capabilities& capabilities) {
    std::optional<Coded> left = factor(0);
    std::optional<Coded> right = left ? factor(1) : std::nullopt;
    if (!left || !right) return nullptr;
    const bool are_integers = is_integer(left->codes->dtype);
    const bool suits = are_integers ? capabilities.int8_products && suit_integers(*left, *right)
                                    : capabilities.fp8_products && suit_floats(*left, *right);
    if (!suits) return nullptr;
    if (right->codes->dtype == DType::uint8) make_signed(*right);
    Value* sums = builder_->add(value_->node->op, {left->codes, right->codes});
    if (capabilities.takes_product_of_codes && !capabilities.takes_product_of_codes(*sums->node)) return nullptr;
    if (are_integers) sums = centred(sums, *left, *right);
    return sums == nullptr || value_->dtype == DType::int32 ? sums : scaled(sums, *left, *right);
  }

 private:
  /// An operand with its parameters laid out against the result. They must not vary within a sum.
  std::optional<Coded> factor(int side) {
    std::optional<Coded> coded = match_coded(*builder_, value_->operand(side));
    if (!coded) return std::nullopt;
    for (Value** parameter : {&coded->scale, &coded->zero_point}) {
      Value* compact = without_repeats(*builder_, *parameter);
      const int free_axes = conv_ != nullptr ? side : compact->rank() - 1;
      if (product(std::span(compact->shape).subspan(free_axes)) != 1) return std::nullopt;
      *parameter = side == 0 ? compact : by_column(compact);
    }
    return coded;
  }

  /// Lays out what has one element for each column of each matrix, or fewer, in the right operand's rank.
  Value* by_column(Value* x) {
    if (conv_ != nullptr) return builder_->reshape(x, {x->shape[0]});
    Shape shape(x->shape.begin(), x->shape.end() - 2);
    shape.resize(value_->rank() - 1, 1);
    shape.push_back(x->shape[x->rank() - 2]);
    return builder_->reshape(x, shape);
  }

  static bool suit_floats(const Coded& left, const Coded& right) {
    return is_8_bit_float(right.codes->dtype) && common_number(left.zero_point) == 0.0 &&
           common_number(right.zero_point) == 0.0;
  }

  [[nodiscard]] bool suit_integers(const Coded& left, const Coded& right) const {
    if (!is_integer(right.codes->dtype)) return false;
    if (value_->dtype == DType::int32) return common_number(left.scale) == 1.0 && common_number(right.scale) == 1.0;
    const Shape& weights = right.codes->shape;
    const Expr terms = conv_ != nullptr ? product(std::span(weights).subspan(1)) : weights.back();
    return terms.upper() <= kMostExactTerms && has_whole_zero_point(left) && has_whole_zero_point(right);
  }

  static bool has_whole_zero_point(const Coded& coded) {
    const Value* source = source_of(coded.zero_point);
    if (is_op(source, ScalarOp::cast)) return is_8_bit_integer(source->operand(0)->dtype);
    const std::optional<Array> numbers = constant_values(coded.zero_point);
    return numbers && are_codes(*numbers, coded.codes->dtype);
  }

  void make_signed(Coded& coded) {
    constexpr int kMiddle = 128;
    coded.codes =
        builder_->convert(ScalarOp::bitcast, DType::int8, {builder_->apply(ScalarOp::bit_xor, coded.codes, kMiddle)});
    const std::optional<double> common = common_number(coded.zero_point);
    coded.zero_point = common ? builder_->scalar(coded.zero_point->dtype, *common - kMiddle)
                              : builder_->apply(ScalarOp::sub, coded.zero_point, kMiddle);
  }

  Value* as_int32(Value* x) { return builder_->cast(x, DType::int32); }
  Value* last_axis_sums(Value* codes) { return builder_->reduce(ScalarOp::add, as_int32(codes), {codes->rank() - 1}); }

  Value* centred(Value* sums, const Coded& left, const Coded& right) {
    sums = less_left_zero_point(sums, left.zero_point);
    if (sums == nullptr || common_number(right.zero_point) == 0.0) return sums;
    Value* rows = conv_ != nullptr ? window_sums(left) : row_sums(left);
    return builder_->apply(ScalarOp::sub, sums, builder_->apply(ScalarOp::mul, rows, as_int32(right.zero_point)));
  }

  Value* row_sums(const Coded& left) {
    Value* sums = last_axis_sums(left.codes);
    if (common_number(left.zero_point) == 0.0) return sums;
    Value* depth = as_int32(builder_->iota({}, left.codes->shape.back()));
    return builder_->apply(ScalarOp::sub, sums, builder_->apply(ScalarOp::mul, as_int32(left.zero_point), depth));
  }

  /// A convolution with ones, which has one output for each group.
  Value* window_sums(const Coded& left) {
    Shape shape = value_->operand(1)->shape;
    const Expr group_width = shape[0] / conv_->groups;
    shape[0] = conv_->groups;
    Value* sums = less_left_zero_point(builder_->add(*conv_, {left.codes, builder_->full(DType::int8, shape, 1)}),
                                       left.zero_point);
    ir::IndexMap read = ir::IndexMap::identity(value_->shape);
    read.coordinates.back() = read.coordinates.back() / group_width;
    return builder_->view(sums, value_->shape, std::move(read));
  }

  Value* less_left_zero_point(Value* sums, Value* zero_point) {
    if (common_number(zero_point) == 0.0) return sums;
    Value* weights = last_axis_sums(sums->operand(1));
    Value* excess = conv_ != nullptr ? by_border(sums, weights, builder_->reshape(as_int32(zero_point), {}))
                                     : builder_->apply(ScalarOp::mul, by_column(weights), as_int32(zero_point));
    return excess != nullptr ? builder_->apply(ScalarOp::sub, sums, excess) : nullptr;
  }

  /// For each output, the zero point times the sum of `tap_sums` inside the image. Null if the table is too large.
  Value* by_border(const Value* sums, Value* tap_sums, Value* zero_point) {
    const Expr& filters = sums->shape.back();
    std::vector<InnerTaps> axes;
    std::int64_t classes = 1;
    std::int64_t taps = 1;
    Expr row = 0;
    for (int axis = 1; axis + 1 < sums->rank(); ++axis) {
      const InnerTaps& inner = axes.emplace_back(conv_->windows[axis - 1], axis, sums->operand(0)->shape[axis]);
      taps *= conv_->windows[axis - 1].size;
      if (inner.classes > kLargestBorderTable / classes) return nullptr;
      classes *= inner.classes;
      row = (row * inner.classes) + inner.class_of_output;
    }
    if (classes > 1 && std::max(taps, value_->shape.back().upper()) > kLargestBorderTable / classes) return nullptr;
    const Array inside(DType::int32, {classes, taps});
    for (std::int64_t i = 0; i < inside.size(); ++i) {
      std::int64_t number = i / taps;
      std::int64_t tap = i % taps;
      bool holds = true;
      for (std::size_t axis = axes.size(); axis-- > 0;) {
        holds = holds && axes[axis].holds(number % axes[axis].classes, tap % conv_->windows[axis].size);
        number /= axes[axis].classes;
        tap /= conv_->windows[axis].size;
      }
      inside.data<std::int32_t>()[i] = holds ? 1 : 0;
    }
    Value* table =
        builder_->add(ir::MatMul{}, {builder_->constant(inside), builder_->reshape(tap_sums, {filters, taps})});
    return builder_->view(builder_->apply(ScalarOp::mul, table, zero_point), sums->shape,
                          {{row, Expr::index(sums->rank() - 1, filters)}, {}});
  }

  /// Scales by row and by column are not multiplied out, which would give a whole matrix of them.
  Value* scaled(Value* sums, const Coded& left, const Coded& right) {
    Value* real = builder_->cast(sums, DType::float32);
    const bool are_crossed = product(left.scale->shape) != 1 && product(right.scale->shape) != 1;
    real = builder_->apply(ScalarOp::mul, real,
                           are_crossed ? left.scale : builder_->apply(ScalarOp::mul, left.scale, right.scale));
    if (are_crossed) real = builder_->apply(ScalarOp::mul, real, right.scale);
    return builder_->cast(real, value_->dtype);
  }

  ir::Builder* builder_;
  Value* value_;
  const ir::Conv* conv_;
};

}  // namespace

ir::Graph multiply_codes(const ir::Graph& graph, const Capabilities& capabilities) {
  return rewrite(graph, [&](Rewriter& rewriter, Value* value) -> Value* {
    const bool is_product = value->made_by<ir::MatMul>() != nullptr || value->made_by<ir::Conv>() != nullptr;
    if (!is_product || value->dtype == DType::float64 || product(value->operand(0)->shape) == 0 ||
        product(value->shape) == 0) {
      return nullptr;
    }
    return CodeMultiplier(rewriter.builder(), value).rewritten(capabilities);
  });
}

}  // namespace tiercel::passes
