#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "onnx/lang/context.h"

/// The language that importers are written in: NumPy-like expressions that append to the graph.
/// Axes are non-negative, except in `Tensor::dim`.
namespace tiercel::onnx {

using ir::ScalarOp;
using Axes = std::vector<int>;

/// A value of the graph with its ONNX type, which may be a narrow one. The default is an input that was left out.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Context& context, ir::Value* value) : Tensor(context, value, value->dtype) {}
  Tensor(Context& context, ir::Value* value, DType dtype) : context_(&context), value_(value), dtype_(dtype) {}

  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] Context& context() const { return *context_; }
  [[nodiscard]] ir::Builder& builder() const { return context_->builder(); }
  [[nodiscard]] ir::Value* value() const { return value_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return value_->shape; }
  [[nodiscard]] int rank() const { return value_->rank(); }
  /// A negative axis counts from the end. An axis that does not exist is an error.
  [[nodiscard]] const Expr& dim(int axis) const;
  [[nodiscard]] Expr size() const { return product(shape()); }

  /// Another value of this type.
  [[nodiscard]] Tensor with(ir::Value* value) const { return {*context_, value, dtype_}; }
  /// A scalar of this type.
  [[nodiscard]] Tensor number(Scalar value) const;

 private:
  Context* context_ = nullptr;
  ir::Value* value_ = nullptr;
  DType dtype_{};
};

using Tensors = std::vector<Tensor>;

// Sources.

Tensor constant(Context& context, Array data);
Tensor full(Context& context, DType dtype, const Shape& shape, Scalar value);
/// An int64 scalar, and an int64 vector.
Tensor from_size(Context& context, const Expr& value);
Tensor from_sizes(Context& context, const Shape& values);
/// The int64 vector of `at(i)` for each `i` below `count`, which by default is `i`.
Tensor iota(Context& context, const Expr& count, const std::function<Expr(const Expr&)>& at = {});

// Arithmetic, with NumPy's broadcasting.

/// A tensor, or a number that takes the type of the tensor beside it.
struct Operand {
  Operand(Tensor tensor) : what(tensor) {}
  Operand(double number) : what(number) {}
  Operand(int number) : what(Expr(number)) {}
  Operand(std::int64_t number) : what(Expr(number)) {}
  Operand(Expr size) : what(std::move(size)) {}

  std::variant<Tensor, double, Expr> what;
};

Tensor apply(ScalarOp op, const Tensor& x);
Tensor apply(ScalarOp op, const Operand& a, const Operand& b);
Tensor select(const Tensor& condition, const Operand& yes, const Operand& no);
/// Between the IR's own types.
Tensor cast(const Tensor& x, DType dtype);
Tensor bitcast(const Tensor& x, DType dtype);
/// A 16-bit float as float32, for sums that would overflow or lose digits. Any other type stays.
Tensor widened(const Tensor& x);

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor operator~(const Tensor& x);
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);
Tensor equal(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor abs(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);

/// The shape that both broadcast to.
Shape broadcast_shapes(Context& context, const Shape& a, const Shape& b);

// Reductions. Reduced axes stay, with size 1.

Tensor reduce(ScalarOp combine, const Tensor& x, const Axes& axes);
Tensor sum(const Tensor& x, const Axes& axes);
Tensor mean(const Tensor& x, const Axes& axes);
Tensor arg_max(const Tensor& x, int axis);
Tensor running_sum(const Tensor& x, int axis);
Tensor softmax(const Tensor& x, int axis);
/// NumPy's, for operands of rank 2 or more.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `first`, `first + 1` and so on, up to but not including `end`.
Axes axis_range(int first, int end);

// Views.

Tensor reshape(const Tensor& x, const Shape& shape);
Tensor flattened(const Tensor& x);
Tensor transpose(const Tensor& x, const Axes& order);
Tensor move_axis(const Tensor& x, int from, int to);
/// Swaps the last two axes.
Tensor transposed(const Tensor& x);
Tensor broadcast(const Tensor& x, const Shape& shape);
/// The same tensor under a shape that must equal its own.
Tensor assume_shape(const Tensor& x, const Shape& shape);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor squeeze(const Tensor& x, const Axes& axes);
/// Puts `parts` in the place of one axis, and the reverse.
Tensor split_axis(const Tensor& x, int axis, const Shape& parts);
Tensor merge_axes(const Tensor& x, int first, int count);
/// All of `x` laid along one axis, for broadcasting against a tensor of that rank.
Tensor along(const Tensor& x, int axis, int rank);
Tensor slice(const Tensor& x, int axis, const Expr& start, const Expr& count, std::int64_t step = 1);
/// One position of an axis, which is dropped.
Tensor at(const Tensor& x, int axis, const Expr& position);
Tensor flip(const Tensor& x, int axis);
/// A negative amount crops.
Tensor pad(const Tensor& x, int axis, const Expr& before, const Expr& after, Scalar fill = {});
/// Position `i` of the axis, for each `i` below `count`, is position `source(i)` of `x`.
Tensor remap(const Tensor& x, int axis, const Expr& count, const std::function<Expr(const Expr&)>& source);
/// Each element `times` times in a row.
Tensor repeat_each(const Tensor& x, int axis, const Expr& times);
Tensor concat(const Tensors& pieces, int axis);
Tensor stack(const Tensors& pieces, int axis);

// Indexing by tensors. Indices are clamped into their axis.

/// For one axis of the data: an expression over the indices of `space`, or a tensor that broadcasts to `space`.
using Coordinate = std::variant<Expr, Tensor>;
Tensor gather(const Tensor& data, const Shape& space, const std::vector<Coordinate>& coordinates);
/// The space is the shape of `updates`.
Tensor scatter(const Tensor& data, const Tensor& updates, const std::vector<Coordinate>& coordinates,
               std::optional<ScalarOp> combine = {});
/// As NumPy's `take` and `take_along_axis`. Indices known to step evenly give a view.
Tensor take(const Tensor& x, int axis, const Tensor& indices);
Tensor take_along(const Tensor& x, int axis, const Tensor& indices);
/// Counts negative indices from `extent`. Constant indices that lie outside are an error.
Tensor from_end(const Tensor& indices, const Expr& extent);
/// The int64 positions of the true elements of a vector, in order.
Tensor positions_of(const Tensor& mask);

// What is known at import.

std::optional<Array> try_known(const Tensor& x);
/// The elements of a small tensor of integers or bool, where all are known in terms of sizes.
std::optional<Shape> try_sizes(const Tensor& x);

/// These decide structure, and throw `Undecided` with `what` where the value comes at run time.
Array known(const Tensor& x, std::string_view what);
Dims known_integers(const Tensor& x, std::string_view what);
Scalar known_scalar(const Tensor& x, std::string_view what);
std::int64_t known(const Expr& size, std::string_view what);
/// A number of pieces or steps that will each be built on their own.
int known_count(const Expr& size, std::string_view what);

/// The elements of a small tensor. Those that come at run time become new sizes. A size is never negative.
Shape to_sizes(const Tensor& x);
Shape to_offsets(const Tensor& x);
Expr to_size(const Tensor& x);
/// A count that depends on data, and is at most `limit`.
Expr to_count(const Tensor& x, const Expr& limit);

/// The same values with no trace of the shape computation that gave them, where they are known.
Tensor settled(const Tensor& x);

// Checks, which are `invalid_model` errors, or requirements on the run where sizes are dynamic.

void check(bool holds, std::string_view message);
void require(Context& context, const Expr& non_negative, std::string_view message);
void require_equal(Context& context, const Expr& a, const Expr& b, std::string_view message);
Tensor with_rank(const Tensor& x, int rank, std::string_view what);
/// The one element of `x`, with rank 0.
Tensor as_scalar(const Tensor& x);
/// An axis in [-rank, rank), counted from the front.
int to_axis(std::int64_t axis, int rank);
/// The same for several, which must differ. They keep their order.
Axes to_axes(const Dims& axes, int rank);

}  // namespace tiercel::onnx
