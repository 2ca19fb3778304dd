// An operation that combines entries first has the padding replaced by a value that changes nothing. A view whose
// coordinates depend on a count becomes a gather.
#include "engine/build/on_device/padded_nodes.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace tiercel::detail {
namespace {

using ir::ScalarOp;
using ir::Value;

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();
constexpr double kNoCandidate = std::numeric_limits<double>::quiet_NaN();

bool is_within(const Expr& coordinate, const Expr& extent) {
  return coordinate.is_non_negative() && (extent - 1 - coordinate).is_non_negative();
}

/// Cuts a tensor to a shape, or extends it.
Value* fitted(ir::Builder& builder, Value* x, const Shape& shape, Scalar fill = {}) {
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (x->shape[axis] == shape[axis]) continue;
    Shape next = x->shape;
    next[axis] = shape[axis];
    ir::IndexMap read = ir::IndexMap::identity(next);
    ir::IndexMap inverse = ir::IndexMap::identity(x->shape);
    ir::add_guard(read.guards, x->shape[axis] - 1 - read.coordinates[axis]);
    ir::add_guard(inverse.guards, next[axis] - 1 - inverse.coordinates[axis]);
    x = builder.add(ir::View{next, read, inverse, fill}, {x});
  }
  return x;
}

/// An index is clamped into its axis, so there must be something to find there.
Value* with_an_element(ir::Builder& builder, Value* data) {
  Shape shape = data->shape;
  for (Expr& dim : shape) dim = max(dim, 1);
  return fitted(builder, data, shape);
}

/// Whether it is a softmax along its last axis, whose padding is zeros unless the row is empty or NaN.
bool is_weights_of_keys(const Value* x) {
  if (const auto* softmax = x->made_by<ir::Softmax>()) return !softmax->log && softmax->axis == x->rank() - 1;
  if (const auto* view = x->made_by<ir::View>()) {
    return x->operand(0)->rank() > 0 && ir::is_reshape(*view, x->operand(0)->shape) &&
           x->shape.back() == x->operand(0)->shape.back() && is_weights_of_keys(x->operand(0));
  }
  const auto* scalar = x->made_by<ir::Elementwise>();
  if (scalar == nullptr) return false;
  if (scalar->op == ScalarOp::cast) return is_weights_of_keys(x->operand(0));
  return scalar->op == ScalarOp::select && ir::uniform_value(x->operand(1)).value_or(1).real() == 0 &&
         is_weights_of_keys(x->operand(2));
}

class NodePadder {
 public:
  using Results = std::vector<Value*>;

  NodePadder(ir::Builder& builder, Counts& counts, const ir::Node& node, Results operands, Shape space)
      : builder_(builder),
        counts_(counts),
        node_(node),
        real_(node.results[0].shape),
        operands_(std::move(operands)),
        space_(std::move(space)) {}

  Results operator()(const auto& /*op*/) { return {}; }
  Results operator()(const ir::Iota& op) { return {counts_.computed(op.value, space_)}; }
  Results operator()(const ir::Scan& op) { return added(op); }

  Results operator()(const ir::Elementwise& op) {
    if (ir::is_check(op.op)) hide(1, all_axes(1), 1);
    return added(op);
  }

  Results operator()(const ir::View& op) {
    ir::Guards known;
    Value* holds = nullptr;
    const bool gathers = counts_.are_in(op.read.coordinates);
    for (const Expr& guard : op.read.guards) {
      if (gathers || counts_.are_in(guard)) {
        holds = both(holds, builder_.apply(ScalarOp::less_equal, Scalar(0), counts_.computed(guard, space_)));
      } else {
        known.push_back(guard);
      }
    }
    Value* result = gathers ? gathered({op.read.coordinates.begin(), op.read.coordinates.end()})
                            : viewed(op, {op.read.coordinates, known});
    return {holds != nullptr ? builder_.select(holds, result, builder_.scalar(result->dtype, op.fill)) : result};
  }

  Results operator()(const ir::Gather& op) { return {gathered(op.addressing)}; }

  // The updates in the padding go to one more entry, which is then dropped.
  Results operator()(const ir::Scatter& op) {
    const Shape& updates = operands_[1]->shape;
    Value* is_real = real_entries(1, all_axes(1), updates);
    Results operands{with_an_element(builder_, operands_[0]), operands_[1]};
    const ir::Addressing addressing = addressed(op.addressing, 2, updates, operands);
    if (is_real != nullptr) {
      const auto axis = static_cast<int>(std::ranges::find(addressing, std::optional<Expr>()) - addressing.begin());
      const Expr end = operands[0]->shape[axis];
      Value* last = builder_.iota(updates, end - 1);
      Value* place = builder_.apply(ScalarOp::min, builder_.cast(operands[2], DType::int64), last);
      operands[2] = builder_.select(is_real, place, builder_.iota(updates, end));
      operands[0] = builder_.pad(operands[0], axis, 0, 1);
    }
    return {builder_.add(ir::Scatter{addressing, op.combine}, operands)};
  }

  Results operator()(const ir::Concat& op) {
    Value* whole = builder_.add(op, operands_);
    const auto is_list = [&](const Value* piece) { return counts_.are_in(piece->shape[op.axis]); };
    if (std::none_of(node_.operands.begin(), node_.operands.end() - 1, is_list)) return {whole};
    Results flags;
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      flags.push_back(below(node_.operands[i]->shape[op.axis], operands_[i]->shape[op.axis]));
    }
    Value* places = builder_.add_multiple(ir::Compact{DType::int64}, {builder_.concat(flags, 0)})[0];
    const std::vector<Expr> indices = indices_of(space_);
    ir::Addressing addressing(indices.begin(), indices.end());
    addressing[op.axis].reset();
    places = along(fitted(builder_, places, {space_[op.axis]}), op.axis, space_);
    return {builder_.add(ir::Gather{addressing}, {with_an_element(builder_, whole), places})};
  }

  Results operator()(ir::Resample op) {
    for (std::size_t axis = 0; axis < op.addressing.size(); ++axis) {
      std::optional<Expr>& coordinate = op.addressing[axis];
      if (counts_.are_in(coordinate.value_or(node_.operands[0]->shape[axis]))) return {};
      if (!coordinate) continue;
      coordinate = coordinate->with_indices(indices_of(space_));
      if (!is_within(*coordinate, operands_[0]->shape[axis])) return {};
    }
    return added(op);
  }

  Results operator()(const ir::Reduce& op) {
    hide(0, op.axes, ir::identity_of(op.combine, operands_[0]->dtype));
    return added(op);
  }

  Results operator()(const ir::ArgReduce& op) {
    hide(0, {op.axis}, ir::identity_of(op.largest ? ScalarOp::max : ScalarOp::min, operands_[0]->dtype));
    Value* found = builder_.add(op, operands_);
    const Expr last = node_.operands[0]->shape[op.axis] - 1;
    return {op.last ? builder_.apply(ScalarOp::min, found, counts_.computed(last, space_)) : found};
  }

  Results operator()(const ir::Softmax& op) {
    hide(0, {op.axis}, kHiddenScore);
    return added(op);
  }

  Results operator()(const ir::Norm& op) {
    return std::ranges::any_of(op.axes, [&](int axis) { return counts_.are_in(real_[axis]); }) ? Results() : added(op);
  }

  // The earlier of equal elements comes first, so the padding loses every tie.
  Results operator()(const ir::TopK& op) {
    const DType dtype = operands_[0]->dtype;
    const Scalar worst = !op.largest && is_float(dtype)
                             ? Scalar(kNoCandidate)
                             : ir::identity_of(op.largest ? ScalarOp::max : ScalarOp::min, dtype);
    hide(0, {operands_[0]->rank() - 1}, worst);
    Shape shape = operands_[0]->shape;
    shape.back() = max(shape.back(), space_.back());
    operands_[0] = fitted(builder_, operands_[0], shape, worst);
    return added(ir::TopK{space_.back(), op.largest});
  }

  Results operator()(const ir::Compact& op) {
    hide(0, {0}, 0);
    return added(op);
  }

  Results operator()(const ir::Nms& op) {
    hide(ir::Nms::kScores, all_axes(ir::Nms::kScores), kNoCandidate);
    return added(op);
  }

  Results operator()(const ir::MatMul& op) {
    const Expr& depth = node_.operands[0]->shape.back();
    hide(1, {operands_[1]->rank() - 1}, 0);
    // With nothing between the softmax and its product, attention is still recognised.
    if (counts_.are_in(depth) && is_weights_of_keys(node_.operands[0])) return {unless_empty(depth, added(op)[0])};
    hide(0, {operands_[0]->rank() - 1}, 0);
    return added(op);
  }

  Results operator()(const ir::PackedMatMul& op) { return added(op); }

  Results operator()(const ir::Attention& op) {
    const int axis = operands_[1]->rank() - 2;
    const Expr& keys = node_.operands[1]->shape[axis];
    if (counts_.are_in(op.causal.value_or(0)) || counts_.are_in(node_.operands[0]->shape.back())) return {};
    if (!counts_.are_in(keys)) return added(op);
    if (op.hidden_score.value_or(kHiddenScore) != kHiddenScore) return {};
    for (const int operand : {1, 2}) hide(operand, {axis}, 0);
    Shape scores = space_;
    scores.back() = operands_[1]->shape[axis];
    if (operands_.size() == 3) operands_.push_back(builder_.full(operands_[0]->dtype, scores, 0));
    operands_[3] =
        builder_.select(below(keys, scores.back()), operands_[3], builder_.scalar(operands_[3]->dtype, kHiddenScore));
    return {unless_empty(keys, added(op)[0])};
  }

  Results operator()(const ir::Conv& op) {
    const bool only_batch =
        !counts_.are_in(std::span(node_.operands[0]->shape).subspan(1)) &&
        !counts_.are_in(std::span(real_).subspan(1)) && !counts_.are_in(node_.operands[1]->shape) &&
        std::ranges::none_of(op.windows, [&](const ir::Window& x) { return counts_.are_in(x.pad); });
    return only_batch ? added(op) : Results();
  }

  Results operator()(ir::WindowReduce op) {
    for (std::size_t axis = 0; axis < op.windows.size(); ++axis) {
      ir::Window& window = op.windows[axis];
      const Expr& dim = node_.operands[0]->shape[axis];
      if (!counts_.are_in(Shape{dim, window.output, window.pad})) continue;
      if (window != ir::Window{.output = dim}) return {};
      window.output = space_[axis];
    }
    return added(op);
  }

 private:
  Results added(ir::Op op) { return builder_.add_multiple(std::move(op), operands_); }
  Value* both(Value* a, Value* b) { return a != nullptr ? builder_.apply(ScalarOp::bit_and, a, b) : b; }

  [[nodiscard]] std::vector<int> all_axes(std::size_t operand) const {
    std::vector<int> axes(operands_[operand]->rank());
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }

  /// A vector that is true up to the real length.
  Value* below(const Expr& length, const Expr& capacity) {
    return builder_.apply(ScalarOp::less, builder_.iota({capacity}, Expr::index(0, capacity)),
                          counts_.computed(length, {capacity}));
  }
  Value* along(Value* vector, int axis, const Shape& space) {
    return builder_.view(vector, space, {{Expr::index(axis, space[axis])}, {}});
  }

  /// Null where none of those axes of the operand is padded.
  Value* real_entries(std::size_t operand, const std::vector<int>& axes, const Shape& space) {
    Value* mask = nullptr;
    for (const int axis : axes) {
      const Expr& dim = node_.operands[operand]->shape[axis];
      if (counts_.are_in(dim)) mask = both(mask, along(below(dim, space[axis]), axis, space));
    }
    return mask;
  }

  void hide(std::size_t operand, const std::vector<int>& axes, Scalar fill) {
    Value*& x = operands_[operand];
    if (Value* mask = real_entries(operand, axes, x->shape))
      x = builder_.select(mask, x, builder_.scalar(x->dtype, fill));
  }

  /// A sum over no keys is zero, but a softmax over nothing but padding is NaN.
  Value* unless_empty(const Expr& keys, Value* sums) {
    Value* has_keys = builder_.apply(ScalarOp::less, Scalar(0), counts_.computed(keys, sums->shape));
    return builder_.select(has_keys, sums, builder_.scalar(sums->dtype, 0));
  }

  /// What was proved of the real coordinates may not hold in the padding, so that gets guards.
  Value* viewed(const ir::View& op, const ir::IndexMap& known) {
    const Shape& source = operands_[0]->shape;
    ir::View view{space_, known.after(ir::IndexMap::identity(space_)), std::nullopt, op.fill};
    const auto guard = [](ir::IndexMap& map, const Shape& target) {
      for (std::size_t axis = 0; axis < target.size(); ++axis) {
        ir::add_guard(map.guards, map.coordinates[axis]);
        ir::add_guard(map.guards, target[axis] - 1 - map.coordinates[axis]);
      }
    };
    if (product(space_) == product(source) && ir::is_reshape(view, source))
      return builder_.reshape(operands_[0], space_);
    const std::size_t own_guards = view.read.guards.size();
    guard(view.read, source);
    if (op.inverse && !counts_.are_in(op.inverse->coordinates) && !counts_.are_in(op.inverse->guards) &&
        view.read.guards.size() == own_guards && known.guards.size() == op.read.guards.size()) {
      view.inverse = op.inverse->after(ir::IndexMap::identity(source));
      guard(*view.inverse, space_);
    }
    return builder_.add(std::move(view), operands_);
  }

  /// Adds the index operands to `operands`, whose first is the data. Those of the node begin at `next`.
  ir::Addressing addressed(ir::Addressing addressing, std::size_t next, const Shape& space, Results& operands) {
    for (std::size_t axis = 0; axis < addressing.size(); ++axis) {
      std::optional<Expr>& coordinate = addressing[axis];
      const Expr& dim = node_.operands[0]->shape[axis];
      if (!coordinate) {
        Value* index = operands_[next++];
        if (counts_.are_in(dim))
          index = builder_.apply(ScalarOp::min, index, builder_.cast(counts_.computed(dim - 1, space), index->dtype));
        operands.push_back(index);
        continue;
      }
      if (!counts_.are_in(*coordinate)) {
        coordinate = coordinate->with_indices(indices_of(space));
        if (is_within(*coordinate, operands_[0]->shape[axis])) continue;
      }
      operands.push_back(counts_.computed(*coordinate, space));
      coordinate.reset();
    }
    return addressing;
  }

  Value* gathered(const ir::Addressing& real) {
    Results operands{with_an_element(builder_, operands_[0])};
    const ir::Addressing addressing = addressed(real, 1, space_, operands);
    return builder_.add(ir::Gather{addressing}, operands);
  }

  ir::Builder& builder_;
  Counts& counts_;
  const ir::Node& node_;
  const Shape& real_;
  Results operands_;
  Shape space_;
};

}  // namespace

std::vector<Value*> pad_node(ir::Builder& builder, Counts& counts, const ir::Node& node, std::vector<Value*> operands) {
  std::vector<Shape> spaces;
  for (const Value& result : node.results) {
    std::optional<Shape> space = counts.capacity(result.shape);
    if (!space) return {};
    spaces.push_back(std::move(*space));
  }
  if (spaces.empty()) return {};
  std::vector<Value*> results = std::visit(NodePadder(builder, counts, node, std::move(operands), spaces[0]), node.op);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = fitted(builder, results[i], spaces[i]);
  return results;
}

Value* pack_list(ir::Builder& builder, Counts& counts, Value* padded, const Shape& real) {
  const Shape& space = padded->shape;
  const auto outermost = std::ranges::find_if(real, [](const Expr& dim) { return dim != 1; });
  if (outermost == real.end() || !counts.are_in(std::span(outermost + 1, real.end())) || product(space) == 0)
    return padded;
  // Division is far quicker in int32.
  const DType dtype = product(space).upper() <= highest(DType::int32).integer() ? DType::int32 : DType::int64;
  Value* rest = builder.cast(builder.iota(space, flatten(indices_of(space), space)), dtype);
  std::vector<Value*> operands(real.size() + 1, padded);
  for (std::size_t axis = real.size() - 1; axis > 0; --axis) {
    Value* extent = builder.cast(counts.computed(max(real[axis], 1), space), dtype);
    operands[axis + 1] = builder.apply(ScalarOp::rem, rest, extent);
    rest = builder.apply(ScalarOp::div, rest, extent);
  }
  operands[1] = rest;
  return builder.add(ir::Gather{ir::Addressing(real.size())}, std::move(operands));
}

}  // namespace tiercel::detail
