// Sources, arithmetic and reductions.
#include <algorithm>
#include <array>
#include <numeric>

#include "core/fail.h"
#include "onnx/file/element_type.h"
#include "onnx/lang/traced.h"

namespace tiercel::onnx {
namespace {

ir::Value* computable(const Traced& x) {
  if (x.dtype() != x.value()->dtype) {
    fail(ErrorCode::invalid_model, "it cannot compute with {}; cast or dequantize it first", type_name(x.dtype()));
  }
  return x.value();
}

Traced as_tensor(const Operand& operand, const Traced& beside) {
  if (const auto* tensor = std::get_if<Traced>(&operand.what)) return *tensor;
  if (const auto* number = std::get_if<double>(&operand.what)) return beside.number(*number);
  const Expr& size = std::get<Expr>(operand.what);
  return size.is_constant() ? beside.number(size.constant()) : cast(from_size(beside.context(), size), beside.dtype());
}

std::array<Traced, 2> as_tensors(const Operand& a, const Operand& b) {
  const Traced& model = std::get<Traced>(std::holds_alternative<Traced>(a.what) ? a.what : b.what);
  return {as_tensor(a, model), as_tensor(b, model)};
}

Traced apply_to_all(ScalarOp op, const TracedList& operands) {
  ImportContext& context = operands[0].context();
  Shape shape;
  for (const Traced& operand : operands) shape = broadcast_shapes(context, shape, operand.shape());
  std::vector<ir::Value*> values;
  for (const Traced& operand : operands) values.push_back(computable(broadcast(operand, shape)));
  return {context, context.builder().apply(op, std::move(values))};
}

Traced add(ir::Op op, const Traced& x) { return {x.context(), x.builder().add(std::move(op), {computable(x)})}; }

/// Exact, and rounded towards zero.
Traced integer_mean(const Traced& x, const Axes& axes, const Expr& count) {
  if (item_size(x.dtype()) < sizeof(std::int64_t)) return sum(cast(x, DType::int64), axes) / count;
  // No type is wider, so the elements are divided first, and what is left over of them afterwards.
  const Traced left_over = sum(apply(ScalarOp::rem, x, count), axes);
  const Traced whole = sum(x / count, axes) + (left_over / count);
  const Traced rest = apply(ScalarOp::rem, left_over, count);
  return select(less(0, whole) & less(rest, 0), whole - 1, select(less(whole, 0) & less(0, rest), whole + 1, whole));
}

}  // namespace

const Expr& Traced::dim(int axis) const { return shape()[to_axis(axis, rank())]; }

Traced Traced::number(Scalar value) const { return with(builder().scalar(value_->dtype, value)); }

Traced constant(ImportContext& context, Array data) { return {context, context.builder().constant(std::move(data))}; }

Traced full(ImportContext& context, DType dtype, const Shape& shape, Scalar value) {
  return {context, context.builder().full(storage_type(dtype), shape, value), dtype};
}

Traced from_size(ImportContext& context, const Expr& value) {
  if (value.is_constant()) return full(context, DType::int64, {}, value.constant());
  return {context, context.builder().iota({}, value)};
}

Traced from_sizes(ImportContext& context, const Shape& values) {
  if (is_static(values)) {
    Array data(DType::int64, {std::ssize(values)});
    std::ranges::transform(values, data.data<std::int64_t>(), &Expr::constant);
    return constant(context, data);
  }
  TracedList pieces;
  for (const Expr& value : values) pieces.push_back(from_size(context, value));
  return stack(pieces, 0);
}

Traced iota(ImportContext& context, const Expr& count, const std::function<Expr(const Expr&)>& at) {
  check(count.upper() >= 0, "a length is negative");
  const Expr index = Expr::index(0, count);
  return {context, context.builder().iota({count}, at ? at(index) : index)};
}

Traced apply(ScalarOp op, const Traced& x) { return apply_to_all(op, {x}); }

Traced apply(ScalarOp op, const Operand& a, const Operand& b) {
  const auto [left, right] = as_tensors(a, b);
  return apply_to_all(op, {left, right});
}

Traced select(const Traced& condition, const Operand& yes, const Operand& no) {
  const auto [first, second] = as_tensors(yes, no);
  check(first.dtype() == second.dtype(), "the values to choose from differ in type");
  const auto stored = [](const Traced& x) { return Traced(x.context(), x.value()); };
  return first.with(apply_to_all(ScalarOp::select, {condition, stored(first), stored(second)}).value());
}

Traced cast(const Traced& x, DType dtype) {
  if (storage_type(dtype) != dtype) fail(ErrorCode::invalid_model, "it cannot compute in {}", type_name(dtype));
  return {x.context(), x.builder().cast(computable(x), dtype)};
}

Traced bitcast(const Traced& x, DType dtype) {
  const DType stored = storage_type(dtype);
  if (stored == x.value()->dtype) return {x.context(), x.value(), dtype};
  return {x.context(), x.builder().add(ir::Elementwise{ScalarOp::bitcast, stored}, {x.value()}), dtype};
}

Traced widened(const Traced& x) { return is_16_bit_float(x.dtype()) ? cast(x, DType::float32) : x; }

Traced operator+(const Operand& a, const Operand& b) { return apply(ScalarOp::add, a, b); }
Traced operator-(const Operand& a, const Operand& b) { return apply(ScalarOp::sub, a, b); }
Traced operator*(const Operand& a, const Operand& b) { return apply(ScalarOp::mul, a, b); }
Traced operator/(const Operand& a, const Operand& b) { return apply(ScalarOp::div, a, b); }
Traced operator&(const Operand& a, const Operand& b) { return apply(ScalarOp::bit_and, a, b); }
Traced operator|(const Operand& a, const Operand& b) { return apply(ScalarOp::bit_or, a, b); }
Traced operator-(const Traced& x) { return apply(ScalarOp::neg, x); }
Traced operator~(const Traced& x) { return apply(ScalarOp::bit_not, x); }
Traced minimum(const Operand& a, const Operand& b) { return apply(ScalarOp::min, a, b); }
Traced maximum(const Operand& a, const Operand& b) { return apply(ScalarOp::max, a, b); }
Traced clamp(const Traced& x, const Operand& low, const Operand& high) { return minimum(maximum(x, low), high); }
Traced equal(const Operand& a, const Operand& b) { return apply(ScalarOp::equal, a, b); }
Traced less(const Operand& a, const Operand& b) { return apply(ScalarOp::less, a, b); }
Traced less_equal(const Operand& a, const Operand& b) { return apply(ScalarOp::less_equal, a, b); }
Traced abs(const Traced& x) { return apply(ScalarOp::abs, x); }
Traced floor(const Traced& x) { return apply(ScalarOp::floor, x); }
Traced sqrt(const Traced& x) { return apply(ScalarOp::sqrt, x); }
Traced exp(const Traced& x) { return apply(ScalarOp::exp, x); }
Traced log(const Traced& x) { return apply(ScalarOp::log, x); }
Traced tanh(const Traced& x) { return apply(ScalarOp::tanh, x); }
Traced sigmoid(const Traced& x) { return apply(ScalarOp::sigmoid, x); }

Traced checked_divisor(const Traced& x) {
  if (!is_integer(x.dtype())) return x;
  constexpr const char* kProblem = "an integer is divided by zero";
  if (const std::optional<Array> values = try_known(x)) {
    for (std::int64_t i = 0; i < values->size(); ++i) check(values->get(i).integer() != 0, kProblem);
  } else if (const std::optional<Shape> sizes = try_sizes(x)) {
    for (const Expr& size : *sizes) require(x.context(), max(size, -size) - 1, kProblem);
  } else {
    return apply(ScalarOp::check_divisor, x, ~equal(x, 0));
  }
  return x;
}

Shape broadcast_shapes(ImportContext& context, const Shape& a, const Shape& b) {
  Shape result = context.builder().broadcast_shapes(a, b);
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Expr& left = a[a.size() - back];
    const Expr& right = b[b.size() - back];
    result[result.size() - back] = context.assume_equal(left, right) ? left : context.broadcast_dimension(left, right);
  }
  return result;
}

Traced reduce(ScalarOp combine, const Traced& x, const Axes& axes) {
  if (x.dtype() == DType::boolean) return cast(reduce(combine, cast(x, DType::uint8), axes), DType::boolean);
  return x.with(x.builder().reduce(combine, computable(x), axes));
}

Traced sum(const Traced& x, const Axes& axes) { return reduce(ScalarOp::add, x, axes); }

Traced mean(const Traced& x, const Axes& axes) {
  Expr count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  if (count == 1) return x;
  return cast(is_integer(x.dtype()) ? integer_mean(x, axes, count) : sum(widened(x), axes) / count, x.dtype());
}

Traced arg_max(const Traced& x, int axis) { return add(ir::ArgReduce{axis, true, false}, x); }
Traced running_sum(const Traced& x, int axis) { return add(ir::Scan{ScalarOp::add, axis}, x); }
Traced softmax(const Traced& x, int axis) { return add(ir::Softmax{axis}, x); }
Traced log_softmax(const Traced& x, int axis) { return add(ir::Softmax{axis, true}, x); }

Traced matmul(const Traced& a, const Traced& b) {
  check(a.rank() >= 2 && b.rank() >= 2, "a matrix product needs two matrices");
  if (is_integer(a.dtype()) && a.dtype() != DType::int32 && a.dtype() != DType::int64) {
    return cast(matmul(cast(a, DType::int64), cast(b, DType::int64)), a.dtype());
  }
  const auto batch_of = [](const Traced& x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shapes(a.context(), batch_of(a), batch_of(b));
  // One matrix for the whole batch is left for the builder to fold into the rows.
  const auto batched = [&](const Traced& x) {
    Shape shape = batch;
    shape.insert(shape.end(), {x.dim(-2), x.dim(-1)});
    return computable(product(batch_of(x)) == 1 ? x : broadcast(x, shape));
  };
  return a.with(a.builder().matmul(batched(a), batched(b)));
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace tiercel::onnx
