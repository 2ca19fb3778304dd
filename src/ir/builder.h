#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/node_table.h"

namespace tiercel::ir {

/// Appends nodes to a graph. It composes views, drops those that do nothing, and reuses equal nodes.
/// Axes are non-negative throughout. Operands that do not fit are an `invalid_model` error.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}

  [[nodiscard]] Graph& graph() const { return *graph_; }
  /// Stamped on every node added from here on.
  void set_origins(Origins origins) { origins_ = std::move(origins); }
  [[nodiscard]] const Origins& origins() const { return origins_; }

  /// Any op with one result, and any op at all.
  Value* add(Op op, std::vector<Value*> operands);
  std::vector<Value*> add_multiple(Op op, std::vector<Value*> operands);

  /// Records a condition for the engine to check, or fails at once where it can never hold.
  void require(const Expr& non_negative, const Message& message);
  void require_equal(const Expr& a, const Expr& b, const Message& message);

  Value* constant(Array data);
  Value* scalar(DType dtype, Scalar value);
  Value* full(DType dtype, const Shape& shape, Scalar value);
  Value* iota(const Shape& shape, const Expr& value);

  /// Broadcasts the operands against each other, as NumPy does. Not for `cast` and `bitcast`.
  Value* apply(ScalarOp op, std::vector<Value*> operands);
  Value* apply(ScalarOp op, Value* x) { return apply(op, std::vector{x}); }
  Value* apply(ScalarOp op, Value* a, Value* b) { return apply(op, std::vector{a, b}); }
  /// With a number of the other operand's type.
  Value* apply(ScalarOp op, Value* a, Scalar b) { return apply(op, a, scalar(a->dtype, b)); }
  Value* apply(ScalarOp op, Scalar a, Value* b) { return apply(op, scalar(b->dtype, a), b); }
  Value* select(Value* condition, Value* yes, Value* no) { return apply(ScalarOp::select, {condition, yes, no}); }
  Value* cast(Value* x, DType dtype);
  /// For an op whose result's type is its own choice, such as `round_cast` and `quantize`. Later operands are
  /// broadcast to the first.
  Value* convert(ScalarOp op, DType dtype, std::vector<Value*> operands);

  /// Any view. The named ones below also know their inverses, and so fuse better.
  Value* view(Value* x, Shape shape, IndexMap read, Scalar fill = {});
  /// The same tensor under a shape that is required to equal its own at run time.
  Value* assume_shape(Value* x, const Shape& shape);
  Value* reshape(Value* x, const Shape& shape);
  /// Axis `i` of the result is axis `order[i]` of `x`.
  Value* transpose(Value* x, std::span<const int> order);
  /// Takes axis `from` out and puts it back at position `to`.
  Value* move_axis(Value* x, int from, int to);
  Value* broadcast(Value* x, const Shape& shape);
  /// `count` elements from `start`, all of which must exist. The step may be negative.
  Value* slice(Value* x, int axis, const Expr& start, const Expr& count, std::int64_t step = 1);
  /// A negative amount crops.
  Value* pad(Value* x, int axis, const Expr& before, const Expr& after, Scalar fill = {});
  Value* concat(std::vector<Value*> pieces, int axis);

  /// The shape that NumPy's broadcasting gives.
  Shape broadcast_shapes(const Shape& a, const Shape& b);
  /// NumPy's matmul, for operands of rank 2 or more.
  Value* matmul(Value* a, Value* b);
  Value* reduce(ScalarOp combine, Value* x, std::vector<int> axes);

 private:
  Value* add_view(Value* x, View view);
  Node* find_or_append(Op op, std::vector<Value*> operands);

  Graph* graph_;
  Origins origins_;
  NodeTable known_nodes_;
};

/// The value of every element, where `x` is a one-element constant or a view of one.
std::optional<Scalar> uniform_value(const Value* x);
/// Whether the view keeps every element at its row-major position.
bool is_reshape(const View& view, const Shape& operand);

}  // namespace tiercel::ir
