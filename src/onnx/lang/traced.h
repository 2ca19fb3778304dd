#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "onnx/lang/context.h"

/// The language that importers are written in: NumPy-like expressions that append to the graph.
/// Axes are non-negative, except in `Traced::dim`.
namespace tiercel::onnx {

using ir::ScalarOp;
using Axes = std::vector<int>;

/// A value of the graph with its ONNX type, which may be a narrow one. The default is an input that was left out.
class Traced {
 public:
  Traced() = default;
  Traced(ImportContext& context, ir::Value* value) : Traced(context, value, value->dtype) {}
  Traced(ImportContext& context, ir::Value* value, DType dtype) : context_(&context), value_(value), dtype_(dtype) {}

  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] ImportContext& context() const { return *context_; }
  [[nodiscard]] ir::Builder& builder() const { return context_->builder(); }
  [[nodiscard]] ir::Value* value() const { return value_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return value_->shape; }
  [[nodiscard]] int rank() const { return value_->rank(); }
  /// A negative axis counts from the end. An axis that does not exist is an error.
  [[nodiscard]] const Expr& dim(int axis) const;
  [[nodiscard]] Expr size() const { return product(shape()); }

  /// Another value of this type.
  [[nodiscard]] Traced with(ir::Value* value) const { return {*context_, value, dtype_}; }
  /// A scalar of this type.
  [[nodiscard]] Traced number(Scalar value) const;

 private:
  ImportContext* context_ = nullptr;
  ir::Value* value_ = nullptr;
  DType dtype_{};
};

using TracedList = std::vector<Traced>;

// Sources.

Traced constant(ImportContext& context, Array data);
Traced full(ImportContext& context, DType dtype, const Shape& shape, Scalar value);
/// An int64 scalar, and an int64 vector.
Traced from_size(ImportContext& context, const Expr& value);
Traced from_sizes(ImportContext& context, const Shape& values);
/// The int64 vector of `at(i)` for each `i` below `count`, which by default is `i`.
Traced iota(ImportContext& context, const Expr& count, const std::function<Expr(const Expr&)>& at = {});

// Arithmetic, with NumPy's broadcasting.

/// A tensor, or a number that takes the type of the tensor beside it.
struct Operand {
  Operand(Traced tensor) : what(tensor) {}
  Operand(double number) : what(number) {}
  Operand(int number) : what(Expr(number)) {}
  Operand(std::int64_t number) : what(Expr(number)) {}
  Operand(Expr size) : what(std::move(size)) {}

  std::variant<Traced, double, Expr> what;
};

Traced apply(ScalarOp op, const Traced& x);
Traced apply(ScalarOp op, const Operand& a, const Operand& b);
Traced select(const Traced& condition, const Operand& yes, const Operand& no);
/// Between the IR's own types.
Traced cast(const Traced& x, DType dtype);
Traced bitcast(const Traced& x, DType dtype);
/// A 16-bit float as float32, for sums that would overflow or lose digits. Any other type stays.
Traced widened(const Traced& x);

Traced operator+(const Operand& a, const Operand& b);
Traced operator-(const Operand& a, const Operand& b);
Traced operator*(const Operand& a, const Operand& b);
Traced operator/(const Operand& a, const Operand& b);
Traced operator&(const Operand& a, const Operand& b);
Traced operator|(const Operand& a, const Operand& b);
Traced operator-(const Traced& x);
Traced operator~(const Traced& x);
Traced minimum(const Operand& a, const Operand& b);
Traced maximum(const Operand& a, const Operand& b);
Traced clamp(const Traced& x, const Operand& low, const Operand& high);
Traced equal(const Operand& a, const Operand& b);
Traced less(const Operand& a, const Operand& b);
Traced less_equal(const Operand& a, const Operand& b);
Traced abs(const Traced& x);
Traced floor(const Traced& x);
Traced sqrt(const Traced& x);
Traced exp(const Traced& x);
Traced log(const Traced& x);
Traced tanh(const Traced& x);
Traced sigmoid(const Traced& x);
/// For a divisor that a model supplies: an integer zero is an error.
Traced checked_divisor(const Traced& x);

/// The shape that both broadcast to.
Shape broadcast_shapes(ImportContext& context, const Shape& a, const Shape& b);

// Reductions. Reduced axes stay, with size 1.

Traced reduce(ScalarOp combine, const Traced& x, const Axes& axes);
Traced sum(const Traced& x, const Axes& axes);
Traced mean(const Traced& x, const Axes& axes);
Traced arg_max(const Traced& x, int axis);
Traced running_sum(const Traced& x, int axis);
Traced softmax(const Traced& x, int axis);
Traced log_softmax(const Traced& x, int axis);
/// NumPy's, for operands of rank 2 or more.
Traced matmul(const Traced& a, const Traced& b);

/// `first`, `first + 1` and so on, up to but not including `end`.
Axes axis_range(int first, int end);

// Views.

Traced reshape(const Traced& x, const Shape& shape);
Traced flattened(const Traced& x);
Traced transpose(const Traced& x, const Axes& order);
Traced move_axis(const Traced& x, int from, int to);
/// Swaps the last two axes.
Traced transposed(const Traced& x);
Traced broadcast(const Traced& x, const Shape& shape);
/// The same tensor under a shape that must equal its own.
Traced assume_shape(const Traced& x, const Shape& shape);
Traced unsqueeze(const Traced& x, int axis);
Traced squeeze(const Traced& x, const Axes& axes);
/// Puts `parts` in the place of one axis, and the reverse.
Traced split_axis(const Traced& x, int axis, const Shape& parts);
Traced merge_axes(const Traced& x, int first, int count);
/// All of `x` laid along one axis, for broadcasting against a tensor of that rank.
Traced along(const Traced& x, int axis, int rank);
Traced slice(const Traced& x, int axis, const Expr& start, const Expr& count, std::int64_t step = 1);
/// One position of an axis, which is dropped.
Traced at(const Traced& x, int axis, const Expr& position);
Traced flip(const Traced& x, int axis);
/// A negative amount crops.
Traced pad(const Traced& x, int axis, const Expr& before, const Expr& after, Scalar fill = {});
/// Position `i` of the axis, for each `i` below `count`, is position `source(i)` of `x`.
Traced remap(const Traced& x, int axis, const Expr& count, const std::function<Expr(const Expr&)>& source);
/// Each element `times` times in a row.
Traced repeat_each(const Traced& x, int axis, const Expr& times);
Traced concat(const TracedList& pieces, int axis);
Traced stack(const TracedList& pieces, int axis);

// Indexing by tensors. Indices are clamped into their axis, so those of the model go through `checked` first.

/// For one axis of the data: an expression over the indices of `space`, or a tensor that broadcasts to `space`.
using Coordinate = std::variant<Expr, Traced>;
Traced gather(const Traced& data, const Shape& space, const std::vector<Coordinate>& coordinates);
/// The space is the shape of `updates`.
Traced scatter(const Traced& data, const Traced& updates, const std::vector<Coordinate>& coordinates,
               std::optional<ScalarOp> combine = {});
/// As NumPy's `take` and `take_along_axis`. Indices known to step evenly give a view.
Traced take(const Traced& x, int axis, const Traced& indices);
Traced take_along(const Traced& x, int axis, const Traced& indices);
/// For indices that a model supplies: one outside [0, extent) is an error, at import if it is known by then.
Traced checked(const Traced& indices, const Expr& extent);
/// The same for indices in [-extent, extent), of which the negative ones count from the end.
Traced from_end(const Traced& indices, const Expr& extent);
/// The int64 positions of the true elements of a vector, in order.
Traced positions_of(const Traced& mask);

// What is known at import.

std::optional<Array> try_known(const Traced& x);
/// The elements of a small tensor of integers or bool, where all are known in terms of sizes.
std::optional<Shape> try_sizes(const Traced& x);

/// These decide structure, and throw `Undecided` with `what` where the value comes at run time.
Array known(const Traced& x, std::string_view what);
Dims known_integers(const Traced& x, std::string_view what);
Scalar known_scalar(const Traced& x, std::string_view what);
std::int64_t known(const Expr& size, std::string_view what);
/// A number of pieces or steps that will each be built on their own.
int known_count(const Expr& size, std::string_view what);

/// The elements of a small tensor. Those that come at run time become new sizes. A size is never negative.
Shape to_sizes(const Traced& x);
Shape to_offsets(const Traced& x);
Expr to_size(const Traced& x);
/// A count that depends on data, and is at most `limit`.
Expr to_count(const Traced& x, const Expr& limit);

/// The same values with no trace of the shape computation that gave them, where they are known.
Traced settled(const Traced& x);

// Checks, which are `invalid_model` errors, or requirements on the run where sizes are dynamic.

void check(bool holds, std::string_view message);
void require(ImportContext& context, const Expr& non_negative, const ir::Message& message);
void require_equal(ImportContext& context, const Expr& a, const Expr& b, const ir::Message& message);
Traced with_rank(const Traced& x, int rank, std::string_view what);
/// The one element of `x`, with rank 0.
Traced as_scalar(const Traced& x);
/// An axis in [-rank, rank), counted from the front.
int to_axis(std::int64_t axis, int rank);
/// The same for several, which must differ. They keep their order.
Axes to_axes(const Dims& axes, int rank);

}  // namespace tiercel::onnx
