#include "ir/builder.h"

#include <algorithm>

#include "core/fail.h"

namespace tiercel::ir {
namespace {

std::size_t hash_of(const Op& op, std::span<Value* const> operands) {
  std::size_t hash = op.index();
  const auto mix = [&](std::size_t value) { hash = (hash * 1000003U) ^ value; };
  for (const Value* operand : operands) mix(operand->id);
  if (const auto* constant = std::get_if<Constant>(&op)) {
    const Array& data = constant->data;
    mix(data.bytes() <= Constant::kComparedBytes ? std::hash<std::string_view>{}({data.data<char>(), data.bytes()})
                                                 : std::hash<const void*>{}(data.data()));
  } else if (const auto* view = std::get_if<View>(&op)) {
    for (const Expr& dim : view->shape) mix(dim.hash());
    for (const Expr& coordinate : view->read.coordinates) mix(coordinate.hash());
  } else if (const auto* iota = std::get_if<Iota>(&op)) {
    mix(iota->value.hash());
  }
  return hash;
}

}  // namespace

std::optional<Scalar> uniform_value(const Value* x) {
  if (const auto* constant = x->made_by<Constant>()) {
    return constant->data.size() == 1 ? std::optional(constant->data.get(0)) : std::nullopt;
  }
  const auto* view = x->made_by<View>();
  if (view == nullptr) return std::nullopt;
  const std::optional<Scalar> value = uniform_value(x->operand(0));
  return view->read.guards.empty() || value == view->fill ? value : std::nullopt;
}

Node* Builder::find_or_append(Op op, std::vector<Value*> operands) {
  const std::size_t hash = hash_of(op, operands);
  const auto is_same = [&](const Node& known) { return known.operands == operands && known.op == op; };
  if (Node* known = known_nodes_.find(hash, is_same)) return known;
  Node* node = graph_->append(std::move(op), std::move(operands), origins_);
  known_nodes_.insert(hash, node);
  return node;
}

Value* Builder::add(Op op, std::vector<Value*> operands) {
  const std::vector<Value*> results = add_multiple(std::move(op), std::move(operands));
  expect(results.size() == 1, "an op with one result");
  return results[0];
}

std::vector<Value*> Builder::add_multiple(Op op, std::vector<Value*> operands) {
  if (auto* view = std::get_if<View>(&op); view != nullptr && operands.size() == 1) {
    return {add_view(operands[0], std::move(*view))};
  }
  std::vector<Value*> results;
  for (Value& result : find_or_append(std::move(op), std::move(operands))->results) results.push_back(&result);
  return results;
}

void Builder::require(const Expr& non_negative, const Message& message) {
  if (non_negative.is_non_negative()) return;
  if (non_negative.upper() < 0) fail(ErrorCode::invalid_model, "{}", message.text());
  auto& known = graph_->requirements;
  if (std::ranges::find(known, non_negative, &Requirement::non_negative) != known.end()) return;
  known.push_back({non_negative, origins_.empty() ? message : Message("node '{}': {}", *origins_[0], message)});
}

void Builder::require_equal(const Expr& a, const Expr& b, const Message& message) {
  require(a - b, message);
  require(b - a, message);
}

Value* Builder::constant(Array data) { return add(Constant{std::move(data)}, {}); }
Value* Builder::scalar(DType dtype, Scalar value) { return constant(Array::scalar(dtype, value)); }
Value* Builder::full(DType dtype, const Shape& shape, Scalar value) { return broadcast(scalar(dtype, value), shape); }
Value* Builder::iota(const Shape& shape, const Expr& value) { return add(Iota{shape, value}, {}); }

Value* Builder::apply(ScalarOp op, std::vector<Value*> operands) {
  Shape shape;
  for (const Value* operand : operands) shape = broadcast_shapes(shape, operand->shape);
  for (Value*& operand : operands) operand = broadcast(operand, shape);
  if (is_check(op)) {
    const bool always_holds = !uniform_value(operands.back()).value_or(0).is_zero();
    const DType checked = operands.front()->dtype;
    return always_holds ? operands.front() : add(Elementwise{op, checked}, std::move(operands));
  }
  const DType dtype = is_comparison(op) || op == ScalarOp::is_nan ? DType::boolean : operands.back()->dtype;
  return add(Elementwise{op, dtype}, std::move(operands));
}

Value* Builder::cast(Value* x, DType dtype) {
  return x->dtype == dtype ? x : add(Elementwise{ScalarOp::cast, dtype}, {x});
}

Value* Builder::convert(ScalarOp op, DType dtype, std::vector<Value*> operands) {
  for (Value*& operand : operands) operand = broadcast(operand, operands[0]->shape);
  return add(Elementwise{op, dtype}, std::move(operands));
}

Value* Builder::concat(std::vector<Value*> pieces, int axis) {
  if (pieces.empty()) fail(ErrorCode::invalid_model, "there is nothing to concatenate");
  const Shape first = pieces[0]->shape;
  for (Value*& piece : pieces) {
    if (piece->shape.size() != first.size() || axis < 0 || axis >= piece->rank()) {
      fail(ErrorCode::invalid_model, "{} and {} cannot be joined along axis {}", shown(first), shown(piece->shape),
           axis);
    }
    Shape shape = first;
    shape[axis] = piece->shape[axis];
    piece = assume_shape(piece, shape);
  }
  Value* any = pieces[0];
  std::erase_if(pieces, [&](const Value* piece) { return piece->shape[axis] == 0; });
  if (pieces.size() <= 1) return pieces.empty() ? any : pieces[0];
  return add(Concat{axis}, std::move(pieces));
}

Shape Builder::broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Expr& dim = result[result.size() - shorter.size() + i];
    const Expr& other = shorter[i];
    if (other == dim || other == 1) continue;
    if (dim.is_constant() && dim != 1 && other.is_constant()) {
      fail(ErrorCode::invalid_model, "the shapes {} and {} cannot be broadcast", shown(a), shown(b));
    }
    if (dim == 1 || other.is_constant()) {
      dim = other;
    } else if (!dim.is_constant() && dim.lower() <= 1) {
      // Zero against one gives zero.
      dim = other.lower() > 1 ? other : max(dim, other) * min(min(dim, other), 1);
    }
  }
  return result;
}

Value* Builder::matmul(Value* a, Value* b) {
  if (a->rank() < 2 || b->rank() < 2) fail(ErrorCode::invalid_model, "a matrix product needs two matrices");
  const Shape batch = broadcast_shapes({a->shape.begin(), a->shape.end() - 2}, {b->shape.begin(), b->shape.end() - 2});
  const auto batched = [&](const Expr& rows, const Expr& columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const Expr columns = b->shape.back();
  const Expr inner = a->shape.back().is_constant() ? a->shape.back() : b->shape[b->rank() - 2];
  require_equal(a->shape.back(), b->shape[b->rank() - 2],
                {"the matrices {} and {} cannot be multiplied", a->shape, b->shape});
  Shape left = a->shape;
  left.back() = inner;
  a = broadcast(assume_shape(a, left), batched(left[left.size() - 2], inner));

  Shape right = b->shape;
  right[right.size() - 2] = inner;
  b = assume_shape(b, right);
  // One matrix for the whole batch makes the batch a part of the rows.
  const bool is_shared = product(std::span(right).first(right.size() - 2)) == 1;
  b = is_shared ? reshape(b, {inner, columns}) : broadcast(b, batched(inner, columns));
  return add(MatMul{}, {a, move_axis(b, b->rank() - 2, b->rank() - 1)});
}

Value* Builder::reduce(ScalarOp combine, Value* x, std::vector<int> axes) {
  std::ranges::sort(axes);
  std::erase_if(axes, [&](int axis) { return axis >= 0 && axis < x->rank() && x->shape[axis] == 1; });
  return axes.empty() ? x : add(Reduce{combine, std::move(axes)}, {x});
}

}  // namespace tiercel::ir
