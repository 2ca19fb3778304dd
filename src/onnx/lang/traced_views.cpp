#include <algorithm>

#include "core/fail.h"
#include "onnx/file/import_limits.h"
#include "onnx/lang/traced.h"

namespace tiercel::onnx {
namespace {

const Shape& with_few_axes(const Shape& shape) {
  if (shape.size() > kMostAxes) fail(ErrorCode::unsupported, "a tensor would have more than {} axes", kMostAxes);
  return shape;
}

/// The shape with `count` axes from `first` replaced by `parts`.
Shape spliced(const Traced& x, int first, int count, const Shape& parts) {
  if (first < 0 || count < 0 || first + count > x.rank()) {
    fail(ErrorCode::invalid_model, "a tensor of shape {} has too few axes", ir::shown(x.shape()));
  }
  Shape shape(x.shape().begin(), x.shape().begin() + first);
  shape.insert(shape.end(), parts.begin(), parts.end());
  shape.insert(shape.end(), x.shape().begin() + first + count, x.shape().end());
  return shape;
}

}  // namespace

Traced reshape(const Traced& x, const Shape& shape) {
  return x.with(x.builder().reshape(x.value(), with_few_axes(shape)));
}
Traced flattened(const Traced& x) { return reshape(x, {x.size()}); }
Traced transpose(const Traced& x, const Axes& order) { return x.with(x.builder().transpose(x.value(), order)); }
Traced move_axis(const Traced& x, int from, int to) { return x.with(x.builder().move_axis(x.value(), from, to)); }
Traced transposed(const Traced& x) { return move_axis(x, x.rank() - 2, x.rank() - 1); }

Traced broadcast(const Traced& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.rank() > std::ssize(with_few_axes(shape))) {
    fail(ErrorCode::invalid_model, "{} cannot be broadcast to {}", ir::shown(x.shape()), ir::shown(shape));
  }
  Shape own = x.shape();
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    const Expr& wanted = shape[shape.size() - own.size() + axis];
    if (x.context().assume_equal(own[axis], wanted)) own[axis] = wanted;
  }
  return x.with(x.builder().broadcast(assume_shape(x, own).value(), shape));
}

Traced assume_shape(const Traced& x, const Shape& shape) { return x.with(x.builder().assume_shape(x.value(), shape)); }

Traced unsqueeze(const Traced& x, int axis) { return reshape(x, spliced(x, axis, 0, {1})); }

Traced squeeze(const Traced& x, const Axes& axes) {
  Shape shape;
  Shape with_ones = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      shape.push_back(x.dim(axis));
    } else if (x.dim(axis) != 1) {
      require_equal(x.context(), x.dim(axis), 1, {"axis {} of {} must be 1", Expr(axis), x.shape()});
      with_ones[axis] = 1;
    }
  }
  return reshape(assume_shape(x, with_ones), shape);
}

Traced split_axis(const Traced& x, int axis, const Shape& parts) { return reshape(x, spliced(x, axis, 1, parts)); }

Traced merge_axes(const Traced& x, int first, int count) {
  Shape shape = spliced(x, first, count, {1});
  shape[first] = product(std::span(x.shape()).subspan(first, count));
  return reshape(x, shape);
}

Traced along(const Traced& x, int axis, int rank) {
  Shape shape(rank - to_axis(axis, rank), 1);
  shape[0] = x.size();
  return reshape(x, shape);
}

Traced slice(const Traced& x, int axis, const Expr& start, const Expr& count, std::int64_t step) {
  // A constant overrun is a fault in the model, which a view would turn into a stray read.
  const Expr last = start + ((count - 1) * step);
  const auto is_outside = [&](const Expr& position) {
    return position.upper() < 0 || (position - x.dim(axis)).lower() >= 0;
  };
  if (count.upper() < 0 || (count.lower() > 0 && (is_outside(start) || is_outside(last)))) {
    fail(ErrorCode::invalid_model, "{}",
         ir::Message("axis {} of {} has no {} elements from position {}", Expr(axis), x.shape(), count, start).text());
  }
  return x.with(x.builder().slice(x.value(), axis, start, count, step));
}

Traced at(const Traced& x, int axis, const Expr& position) {
  const Traced piece = slice(x, axis, position, 1);
  require(x.context(), min(position, x.dim(axis) - 1 - position),
          {"the index {} is outside an axis of size {}", position, x.dim(axis)});
  return squeeze(piece, {axis});
}

Traced flip(const Traced& x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Traced pad(const Traced& x, int axis, const Expr& before, const Expr& after, Scalar fill) {
  require(x.context(), before + x.dim(axis) + after,
          {"pads of {} and {} remove more than an axis of size {} has", before, after, x.dim(axis)});
  return x.with(x.builder().pad(x.value(), axis, before, after, fill));
}

Traced remap(const Traced& x, int axis, const Expr& count, const std::function<Expr(const Expr&)>& source) {
  const Shape shape = spliced(x, axis, 1, {count});
  ir::IndexMap read = ir::IndexMap::identity(shape);
  read.coordinates[axis] = source(read.coordinates[axis]);
  return x.with(x.builder().view(x.value(), shape, read));
}

Traced repeat_each(const Traced& x, int axis, const Expr& times) {
  if (times == 1) return x;
  const Traced column = unsqueeze(x, axis + 1);
  return merge_axes(broadcast(column, spliced(column, axis + 1, 1, {times})), axis, 2);
}

Traced concat(const TracedList& pieces, int axis) {
  check(!pieces.empty(), "there is nothing to concatenate");
  std::vector<ir::Value*> values;
  for (const Traced& piece : pieces) {
    check(piece.dtype() == pieces[0].dtype(), "the tensors to join differ in type");
    values.push_back(piece.value());
  }
  return pieces[0].with(pieces[0].builder().concat(std::move(values), axis));
}

Traced stack(const TracedList& pieces, int axis) {
  TracedList raised;
  for (const Traced& piece : pieces) raised.push_back(unsqueeze(piece, axis));
  return concat(raised, axis);
}

}  // namespace tiercel::onnx
