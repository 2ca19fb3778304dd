// A rotary embedding mixes each channel of a head with one partner: its neighbour, or the one half a head away.
// Whatever its spelling, each of the two results is a sum of the two channels times some factors. Attention is blind to
// an order of channels that its queries and keys share, so the projections' weights are put in an order in which
// partners are neighbours. The embedding is then `x * own + swapped(x) * other`, which fits a product's epilogue.
#include <algorithm>
#include <array>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::IndexMap;
using ir::ScalarOp;
using ir::Value;

/// The product of a linear layer, with or without a bias. Else null.
const Value* product_in(const Value* value) {
  const auto is_bias = [&](int operand) { return is_constant(source_of(value->operand(operand))); };
  if (is_op(value, ScalarOp::add) && (is_bias(0) || is_bias(1))) value = value->operand(is_bias(1) ? 0 : 1);
  return value->made_by<ir::MatMul>() != nullptr && has_constant_weights(value) ? value : nullptr;
}

/// A linear layer that computes only `layer` at `read`, which is over `shape`. Null unless that takes all rows in
/// order.
Value* projected_at(ir::Builder& builder, Value* layer, const Shape& shape, const IndexMap& read) {
  const Value* linear = product_in(layer);
  const Expr& column = read.coordinates.back();
  std::array<std::vector<int>, 2> axes;  // Of the rows, and of the columns.
  std::array<Shape, 2> sizes;
  std::vector<Expr> row_indices;
  std::vector<Expr> column_indices(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_column = column.uses_index(axis);
    if (is_column) column_indices[axis] = Expr::index(static_cast<int>(axes[1].size()), shape[axis]);
    if (!is_column) row_indices.push_back(Expr::index(axis, shape[axis]));
    axes.at(is_column ? 1 : 0).push_back(axis);
    sizes.at(is_column ? 1 : 0).push_back(shape[axis]);
  }
  const auto rows = std::span(layer->shape).first(layer->rank() - 1);
  if (!is_static(sizes[1]) || product(rows) != product(sizes[0]) ||
      flatten(std::span(read.coordinates).first(rows.size()), rows) != flatten(row_indices, sizes[0])) {
    return nullptr;
  }
  const Expr picked = column.with_indices(column_indices);
  const Expr& depth = linear->operand(1)->shape.back();
  Shape weight_shape = sizes[1];
  weight_shape.push_back(depth);
  Value* weights = builder.view(linear->operand(1), weight_shape, {{picked, indices_of(weight_shape).back()}, {}});
  inherit_origins(builder, linear);
  Value* result = builder.add(ir::MatMul{}, {linear->operand(0), builder.reshape(weights, {product(sizes[1]), depth})});
  if (layer != linear) {
    Value* bias = per_channel_constant(builder, layer->operand(layer->operand(0) == linear ? 1 : 0));
    if (bias == nullptr) return nullptr;
    bias = builder.reshape(builder.view(bias, sizes[1], {{picked}, {}}), {product(sizes[1])});
    result = builder.apply(ScalarOp::add, result, bias);
  }
  sizes[0].insert(sizes[0].end(), sizes[1].begin(), sizes[1].end());
  axes[0].insert(axes[0].end(), axes[1].begin(), axes[1].end());
  std::vector<int> order(shape.size());
  for (int i = 0; i < std::ssize(order); ++i) order[axes[0][i]] = i;
  return builder.transpose(builder.reshape(result, sizes[0]), order);
}

/// Reads heads as sums over the two channels of each pair.
class Mixture {
 public:
  Mixture(ir::Builder& builder, Value* heads, bool pairs_halves) : builder_(&builder), shape_(heads->shape) {
    const Expr half = shape_.back() = shape_.back() / 2;
    for (const int member : {0, 1}) {
      IndexMap at = IndexMap::identity(shape_);
      Expr& channel = at.coordinates.back();
      channel = pairs_halves ? channel + half * member : channel * 2 + member;
      results_.at(member) = sum_at(heads, at, kDeepest).value_or(Factors{});
    }
  }

  [[nodiscard]] Value* layer() const { return layer_; }

  /// The heads with the members of each pair side by side. Null unless they are a rotary embedding.
  Value* with_neighbouring_pairs() {
    const auto is_whole = [](const Factors& x) { return x[0] != nullptr && x[1] != nullptr; };
    if (!std::ranges::all_of(results_, is_whole)) return nullptr;
    IndexMap read = channels_[0];
    const Expr distance = channels_[1].coordinates.back() - read.coordinates.back();
    read.coordinates.back() = channels_[1].coordinates.back();
    if (read != channels_[1] || !distance.is_constant()) return nullptr;

    const int last = static_cast<int>(shape_.size());
    Shape pairs = shape_;
    pairs.emplace_back(2);
    read.coordinates.back() = channels_[0].coordinates.back() + Expr::index(last, 2) * distance;
    Value* x = projected_at(*builder_, layer_, pairs, read);
    if (x == nullptr) return nullptr;
    Shape whole = shape_;
    whole.back() = whole.back() * 2;
    const auto term = [&](Value* source, Value* first, Value* second) {
      return builder_->apply(ScalarOp::mul, builder_->reshape(source, whole), interleaved(first, second));
    };
    return builder_->apply(ScalarOp::add, term(x, results_[0][0], results_[1][1]),
                           term(builder_->slice(x, last, 1, 2, -1), results_[0][1], results_[1][0]));
  }

 private:
  /// What each channel is multiplied by, or null. Along an axis on which it does not depend, a factor has size 1.
  using Factors = std::array<Value*, 2>;
  static constexpr int kDeepest = 12;

  Value* interleaved(Value* first, Value* second) {
    Shape shape = builder_->broadcast_shapes(first->shape, second->shape);
    shape.resize(std::max<std::size_t>(shape.size(), 1));
    shape.back() = shape_.back();
    Shape column = shape;
    column.emplace_back(1);
    const auto as_column = [&](Value* x) { return builder_->reshape(builder_->broadcast(x, shape), column); };
    Value* both = builder_->concat({as_column(first), as_column(second)}, static_cast<int>(shape.size()));
    shape.back() = shape.back() * 2;
    return builder_->reshape(both, shape);
  }

  Value* factor_at(Value* value, const IndexMap& at) {
    const auto* view = value->made_by<ir::View>();
    if (view != nullptr && view->read.guards.empty()) return factor_at(value->operand(0), view->read.after(at));
    Shape shape = shape_;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::ranges::none_of(at.coordinates, [&](const Expr& x) { return x.uses_index(axis); })) shape[axis] = 1;
    }
    return builder_->view(value, shape, at);
  }

  std::optional<Factors> channel_at(Value* layer, const IndexMap& at) {
    if (layer_ != nullptr && layer_ != layer) return std::nullopt;
    const auto number = std::ranges::find(channels_, at) - channels_.begin();
    if (number == 2) return std::nullopt;
    layer_ = layer;
    if (number == std::ssize(channels_)) channels_.push_back(at);
    Factors factors{};
    factors.at(number) = builder_->scalar(layer->dtype, 1.0);
    return factors;
  }

  Factors scaled(Factors factors, Value* by) {
    for (Value*& factor : factors) {
      if (factor != nullptr) factor = number_in(factor) == 1.0 ? by : builder_->apply(ScalarOp::mul, factor, by);
    }
    return factors;
  }

  std::optional<Factors> piece_at(Value* value, int axis, IndexMap at, int depth) {
    Expr& coordinate = at.coordinates[axis];
    for (Value* piece : value->node->operands) {
      if (coordinate.is_non_negative() && (piece->shape[axis] - 1 - coordinate).is_non_negative())
        return sum_at(piece, at, depth);
      coordinate = coordinate - piece->shape[axis];
    }
    return std::nullopt;
  }

  std::optional<Factors> sum_at(Value* value, const IndexMap& at, int depth) {
    if (product_in(value) != nullptr) return channel_at(value, at);
    if (depth-- == 0) return std::nullopt;
    if (const auto* view = value->made_by<ir::View>())
      return view->read.guards.empty() ? sum_at(value->operand(0), view->read.after(at), depth) : std::nullopt;
    if (const auto* concat = value->made_by<ir::Concat>()) return piece_at(value, concat->axis, at, depth);
    for (std::size_t i = 0; is_op(value, ScalarOp::mul) && i < 2; ++i) {
      if (const auto sum = sum_at(value->operand(i), at, depth))
        return scaled(*sum, factor_at(value->operand(1 - i), at));
    }
    const bool negates = is_op(value, ScalarOp::neg) || is_op(value, ScalarOp::sub);
    if (!negates && !is_op(value, ScalarOp::add)) return std::nullopt;
    std::optional<Factors> sum = is_op(value, ScalarOp::neg) ? Factors{} : sum_at(value->operand(0), at, depth);
    std::optional<Factors> more = sum ? sum_at(value->node->operands.back(), at, depth) : std::nullopt;
    if (!sum || !more) return std::nullopt;
    if (negates) more = scaled(*more, builder_->scalar(value->dtype, -1.0));
    for (std::size_t i = 0; i < 2; ++i) {
      if (sum->at(i) != nullptr && more->at(i) != nullptr) return std::nullopt;
      if (sum->at(i) == nullptr) sum->at(i) = more->at(i);
    }
    return sum;
  }

  ir::Builder* builder_;
  Shape shape_;  ///< With one place for each pair.
  Value* layer_ = nullptr;
  std::vector<IndexMap> channels_;  ///< In the layer's result.
  std::array<Factors, 2> results_{};
};

/// Takes off a view that leaves the channels alone, as one that repeats heads does.
std::pair<Value*, std::optional<ir::View>> peel_view_of_heads(ir::Builder& builder, Value* value) {
  const auto* whole = value->made_by<ir::View>();
  if (whole == nullptr || !whole->read.guards.empty()) return {value, std::nullopt};
  ir::View view{whole->shape, whole->read, std::nullopt, {}};
  Shape shape = value->operand(0)->shape;
  std::vector<Expr>& at = view.read.coordinates;
  // Its operand may hold the channels along two axes, as pairs or as halves.
  if (shape.size() > 1 && shape.back() != value->shape.back()) {
    at[at.size() - 2] = at[at.size() - 2] * shape.back() + at.back();
    shape[shape.size() - 2] = shape[shape.size() - 2] * shape.back();
    at.pop_back();
    shape.pop_back();
  }
  const int last = value->rank() - 1;
  const auto uses_channel = [&](const Expr& x) { return x.uses_index(last); };
  if (shape.empty() || shape.back() != value->shape.back() || at.back() != Expr::index(last, shape.back()) ||
      std::ranges::count_if(at, uses_channel) != 1) {
    return {value, std::nullopt};
  }
  return {builder.reshape(value->operand(0), shape), std::move(view)};
}

Value* with_pairs_projected(Rewriter& rewriter, const Value* attention, bool pairs_halves) {
  ir::Builder& builder = rewriter.builder();
  std::vector<Value*> operands = attention->node->operands;
  const Value* shared = source_of(operands[2]);
  bool splits_layer = false;
  for (Value*& operand : std::span(operands).first(2)) {
    // Keys that also go into a cache must keep their order.
    if (!rewriter.has_one_use(operand) || !rewriter.has_one_use(source_of(operand))) return nullptr;
    const auto [heads, view] = peel_view_of_heads(builder, operand);
    Mixture mixture(builder, heads, pairs_halves);
    Value* paired = mixture.with_neighbouring_pairs();
    if (paired == nullptr) return nullptr;
    splits_layer |= mixture.layer() == shared;
    operand = view ? builder.add(*view, {paired}) : paired;
  }
  // The values leave a layer that they shared, so that it is not computed twice.
  if (const auto* view = operands[2]->made_by<ir::View>(); splits_layer) {
    if (view == nullptr || !view->read.guards.empty()) return nullptr;
    operands[2] = projected_at(builder, operands[2]->operand(0), operands[2]->shape, view->read);
  }
  builder.set_origins(attention->node->origins);
  return operands[2] != nullptr ? builder.add(attention->node->op, std::move(operands)) : nullptr;
}

}  // namespace

ir::Graph project_rotary_pairs(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    if (value->made_by<ir::Attention>() == nullptr || !value->operand(0)->shape.back().is_multiple_of(2))
      return nullptr;
    Value* result = with_pairs_projected(rewriter, value, true);
    return result != nullptr ? result : with_pairs_projected(rewriter, value, false);
  });
}

}  // namespace tiercel::passes
