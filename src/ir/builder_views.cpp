// The views that Builder knows by name, and how views compose.
#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "ir/builder.h"

namespace tiercel::ir {
namespace {

void check_axis(const Value* x, int axis) {
  if (axis < 0 || axis >= x->rank()) {
    fail(ErrorCode::invalid_model, "a tensor of shape {} has no axis {}", shown(x->shape), axis);
  }
}

/// The coordinates in `to` of each element of `from`. Runs of axes with equal products map on their own, which
/// spares the simplifier proofs about run-time sizes.
IndexMap reshape_map(std::span<const Expr> from, std::span<const Expr> to) {
  const std::vector<Expr> indices = indices_of(from);
  IndexMap map;
  std::size_t from_begin = 0;
  const auto map_run = [&](std::size_t from_end, std::size_t to_end) {
    const std::size_t count = from_end - from_begin;
    const Expr position = flatten(std::span(indices).subspan(from_begin, count), from.subspan(from_begin, count));
    const auto coordinates = unflatten(position, to.subspan(map.coordinates.size(), to_end - map.coordinates.size()));
    map.coordinates.insert(map.coordinates.end(), coordinates.begin(), coordinates.end());
    from_begin = from_end;
  };
  for (std::size_t from_end = 1; from_end < from.size(); ++from_end) {
    const Expr head = product(from.first(from_end));
    const Expr tail = product(from.subspan(from_end));
    for (std::size_t to_end = map.coordinates.size() + 1; to_end < to.size(); ++to_end) {
      if (product(to.first(to_end)) == head || product(to.subspan(to_end)) == tail) {
        map_run(from_end, to_end);
        break;
      }
    }
  }
  map_run(from.size(), to.size());
  return map;
}

void guard_within(Guards& guards, const Expr& coordinate, const Expr& extent) {
  add_guard(guards, coordinate);
  add_guard(guards, extent - 1 - coordinate);
}

}  // namespace

Value* Builder::add_view(Value* x, View view) {
  const Type operand = x->type();
  infer_types(view, {&operand, 1});
  view.fill = view.read.guards.empty() ? Scalar() : Array::scalar(x->dtype, view.fill).get(0);
  if (never_holds(view.read.guards)) return full(x->dtype, view.shape, view.fill);
  if (const auto* inner = x->made_by<View>()) {
    View both{view.shape, inner->read.after(view.read), std::nullopt, view.fill};
    const bool inner_fill_shows = both.read.guards != view.read.guards;
    if (!inner_fill_shows || view.read.guards.empty() || view.fill == inner->fill) {
      if (inner_fill_shows) both.fill = inner->fill;
      if (view.inverse && inner->inverse) both.inverse = view.inverse->after(*inner->inverse);
      return add_view(x->operand(0), std::move(both));
    }
  }
  if (view.read.guards.empty()) {
    if (const auto* iota = x->made_by<Iota>()) {
      return this->iota(view.shape, iota->value.with_indices(view.read.coordinates));
    }
    if (is_reshape(view, x->shape)) {
      if (view.shape == x->shape) return x;
      // Broadcasts and slices that cancel leave no inverse, or a clumsy one.
      view.read = reshape_map(view.shape, x->shape);
      view.inverse = reshape_map(x->shape, view.shape);
    }
  }
  return find_or_append(std::move(view), {x})->results.data();
}

Value* Builder::view(Value* x, Shape shape, IndexMap read, Scalar fill) {
  Guards guards;
  for (const Expr& guard : read.guards) add_guard(guards, guard);
  return add_view(x, View{std::move(shape), {std::move(read.coordinates), std::move(guards)}, std::nullopt, fill});
}

Value* Builder::assume_shape(Value* x, const Shape& shape) {
  if (shape == x->shape) return x;
  const Message message("the shapes {} and {} must be equal", x->shape, shape);
  if (shape.size() != x->shape.size()) fail(ErrorCode::invalid_model, "{}", message.text());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) require_equal(x->shape[axis], shape[axis], message);
  return add_view(x, View{shape, IndexMap::identity(shape), IndexMap::identity(x->shape), {}});
}

Value* Builder::reshape(Value* x, const Shape& shape) {
  if (shape == x->shape) return x;
  require_equal(product(shape), product(x->shape), {"{} cannot be reshaped to {}", x->shape, shape});
  return add_view(x, View{shape, reshape_map(shape, x->shape), reshape_map(x->shape, shape), {}});
}

Value* Builder::transpose(Value* x, std::span<const int> order) {
  std::vector<int> axes(x->rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail(ErrorCode::invalid_model, "a transpose of {} must name each axis once", shown(x->shape));
  }
  View view{{}, {Shape(order.size()), {}}, IndexMap{}, {}};
  IndexMap inverse;
  for (const int axis : axes) {
    const Expr& dim = x->shape[order[axis]];
    view.shape.push_back(dim);
    view.read.coordinates[order[axis]] = Expr::index(axis, dim);
    inverse.coordinates.push_back(Expr::index(order[axis], dim));
  }
  view.inverse = std::move(inverse);
  return add_view(x, std::move(view));
}

Value* Builder::move_axis(Value* x, int from, int to) {
  check_axis(x, from);
  check_axis(x, to);
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value* Builder::broadcast(Value* x, const Shape& shape) {
  if (shape == x->shape) return x;
  const auto message = [&] { return Message("{} cannot be broadcast to {}", x->shape, shape); };
  if (shape.size() < x->shape.size()) fail(ErrorCode::invalid_model, "{}", message().text());
  IndexMap read;
  int axis = static_cast<int>(shape.size()) - x->rank();
  for (const Expr& dim : x->shape) {
    const Expr index = Expr::index(axis, shape[axis]);
    if (dim == 1) {
      read.coordinates.emplace_back(0);
    } else if (dim == shape[axis] || dim.lower() > 1 || dim == 0) {
      if (dim != shape[axis]) require_equal(dim, shape[axis], message());
      read.coordinates.push_back(index);
    } else {
      require_equal((dim - 1) * (dim - shape[axis]), 0, message());
      read.coordinates.push_back(min(index, max(dim - 1, 0)));
    }
    ++axis;
  }
  return view(x, shape, std::move(read));
}

Value* Builder::slice(Value* x, int axis, const Expr& start, const Expr& count, std::int64_t step) {
  check_axis(x, axis);
  expect(step != 0, "a slice that moves");
  if (count.upper() <= 1) step = 1;
  Shape shape = x->shape;
  shape[axis] = count;
  IndexMap read = IndexMap::identity(shape);
  read.coordinates[axis] = start + read.coordinates[axis] * step;

  IndexMap inverse = IndexMap::identity(x->shape);
  const Expr distance = (inverse.coordinates[axis] - start) * (step < 0 ? -1 : 1);
  inverse.coordinates[axis] = distance / std::abs(step);
  guard_within(inverse.guards, inverse.coordinates[axis], count);
  add_guard(inverse.guards, -(distance % std::abs(step)));
  return add_view(x, View{std::move(shape), std::move(read), std::move(inverse), {}});
}

Value* Builder::pad(Value* x, int axis, const Expr& before, const Expr& after, Scalar fill) {
  check_axis(x, axis);
  Shape shape = x->shape;
  shape[axis] = before + shape[axis] + after;
  IndexMap read = IndexMap::identity(shape);
  read.coordinates[axis] = read.coordinates[axis] - before;
  guard_within(read.guards, read.coordinates[axis], x->shape[axis]);

  IndexMap inverse = IndexMap::identity(x->shape);
  inverse.coordinates[axis] = inverse.coordinates[axis] + before;
  guard_within(inverse.guards, inverse.coordinates[axis], shape[axis]);
  return add_view(x, View{std::move(shape), std::move(read), std::move(inverse), fill});
}

bool is_reshape(const View& view, const Shape& operand) {
  return view.read.guards.empty() && product(view.shape) == product(operand) &&
         flatten(view.read.coordinates, operand) == flatten(indices_of(view.shape), view.shape);
}

}  // namespace tiercel::ir
