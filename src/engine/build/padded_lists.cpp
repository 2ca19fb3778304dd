// Every count is replaced by its capacity. Dimensions only grow with a count, and no index depends on one, so each real
// element keeps its place and its value. What lies beyond is computed from padding, and is neither checked nor shown.
#include "engine/build/padded_lists.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "onnx/lang/facts.h"

namespace tiercel::detail {
namespace {

/// The length of the list that a scalar counts, if it is the count of a Compact or of an NMS with one list.
std::optional<Expr> capacity_behind(const ir::Value* count) {
  const auto* view = count->made_by<ir::View>();
  if (view != nullptr && view->read.guards.empty()) count = count->operand(0);
  const bool selects = count->made_by<ir::Compact>() != nullptr || count->made_by<ir::Nms>() != nullptr;
  if (!selects || count->result != 1 || product(count->shape) != 1) return std::nullopt;
  return count->node->results[0].shape.back();
}

class ListPadder {
 public:
  ListPadder(const ir::Graph& source, std::int64_t most_elements)
      : source_(source), most_elements_(most_elements), copies_(source.value_count()) {}

  std::optional<PaddedLists> run() {
    for (const ir::Value* input : source_.inputs()) copies_[input->id] = graph_.add_input(input->dtype, input->shape);
    if (!std::ranges::all_of(source_.nodes(), [&](const auto& node) { return take(*node); })) return std::nullopt;
    for (const ir::Requirement& requirement : source_.requirements) {
      if (counts_in(requirement.non_negative) || counts_in(requirement.message.sizes)) return std::nullopt;
    }
    graph_.requirements = source_.requirements;

    PaddedLists result;
    for (const ir::Value* output : source_.outputs) {
      builder_.set_origins(output->node->origins);
      graph_.outputs.push_back(packed(output));
      result.real_shapes.push_back(output->shape);
    }
    for (const auto& [size, count] : counts_) {
      // As a view it is written by itself, and no kernel reads it back from the host's memory.
      builder_.set_origins(count.value->node->origins);
      graph_.outputs.push_back(builder_.broadcast(count.value, {1}));
      result.counts.push_back(size);
    }
    graph_.remove_dead_nodes();
    result.graph = std::move(graph_);
    return result;
  }

 private:
  struct Count {
    ir::Value* value;
    Expr capacity;
  };

  // Expressions. An index does not depend on its extent.

  [[nodiscard]] bool counts_in(const Atom& atom) const {
    if (atom.kind == Atom::Kind::size) return counts_.contains(atom.id);
    return atom.kind != Atom::Kind::index && (counts_in(atom.left) || counts_in(atom.right));
  }
  [[nodiscard]] bool counts_in(const Expr& expr) const {
    return std::ranges::any_of(expr.terms(), [&](const Term& term) {
      return std::ranges::any_of(term.factors, [&](const auto& atom) { return counts_in(*atom); });
    });
  }
  [[nodiscard]] bool counts_in(const Shape& expressions) const {
    return std::ranges::any_of(expressions, [&](const Expr& expr) { return counts_in(expr); });
  }

  /// Whether it never falls as a count rises.
  [[nodiscard]] bool grows(const Expr& expr) const {
    const auto factor_grows = [&](const std::shared_ptr<const Atom>& atom) {
      if (atom->lower < 0) return false;
      if (!counts_in(*atom) || atom->kind == Atom::Kind::size) return true;
      if (atom->kind == Atom::Kind::quotient) {
        return atom->right.is_constant() && atom->left.lower() >= 0 && grows(atom->left);
      }
      return atom->kind != Atom::Kind::remainder && grows(atom->left) && grows(atom->right);
    };
    return std::ranges::all_of(expr.terms(), [&](const Term& term) {
      return !counts_in(Expr::of(term)) || (term.coefficient > 0 && std::ranges::all_of(term.factors, factor_grows));
    });
  }

  [[nodiscard]] Expr at_capacity(const Atom& atom) const {
    switch (atom.kind) {
      case Atom::Kind::size:
        return counts_.contains(atom.id) ? counts_.at(atom.id).capacity : Expr::size(atom.id, atom.lower, atom.upper);
      case Atom::Kind::index: return Expr::index(atom.id, at_capacity(atom.left));
      case Atom::Kind::quotient: return at_capacity(atom.left) / at_capacity(atom.right);
      case Atom::Kind::remainder: return at_capacity(atom.left) % at_capacity(atom.right);
      case Atom::Kind::minimum: return min(at_capacity(atom.left), at_capacity(atom.right));
      default: return max(at_capacity(atom.left), at_capacity(atom.right));
    }
  }
  [[nodiscard]] Expr at_capacity(const Expr& expr) const {
    Expr sum = expr.offset();
    for (const Term& term : expr.terms()) {
      Expr part = term.coefficient;
      for (const auto& atom : term.factors) part = part * at_capacity(*atom);
      sum = sum + part;
    }
    return sum;
  }
  [[nodiscard]] Shape at_capacity(Shape expressions) const {
    for (Expr& expr : expressions) expr = at_capacity(expr);
    return expressions;
  }
  [[nodiscard]] ir::IndexMap at_capacity(const ir::IndexMap& map) const {
    ir::IndexMap result{at_capacity(map.coordinates), {}};
    for (const Expr& guard : map.guards) ir::add_guard(result.guards, at_capacity(guard));
    return result;
  }

  /// The real value, on the device, of an expression that `grows`.
  ir::Value* computed(const Atom& atom, const Shape& space) {
    if (!counts_in(atom)) return builder_.iota(space, at_capacity(atom));
    if (atom.kind == Atom::Kind::size) return builder_.broadcast(counts_.at(atom.id).value, space);
    ir::ScalarOp op = atom.kind == Atom::Kind::minimum ? ir::ScalarOp::min : ir::ScalarOp::max;
    if (atom.kind == Atom::Kind::quotient) op = ir::ScalarOp::div;
    return builder_.apply(op, computed(atom.left, space), computed(atom.right, space));
  }
  ir::Value* computed(const Expr& expr, const Shape& space) {
    if (!counts_in(expr)) return builder_.iota(space, at_capacity(expr));
    ir::Value* sum = expr.offset() != 0 ? builder_.full(DType::int64, space, expr.offset()) : nullptr;
    const auto join = [&](ir::ScalarOp op, ir::Value* a, ir::Value* b) {
      return a != nullptr ? builder_.apply(op, a, b) : b;
    };
    for (const Term& term : expr.terms()) {
      ir::Value* part = term.coefficient != 1 ? builder_.full(DType::int64, space, term.coefficient) : nullptr;
      for (const auto& atom : term.factors) part = join(ir::ScalarOp::mul, part, computed(*atom, space));
      sum = join(ir::ScalarOp::add, sum, part);
    }
    return sum;
  }

  // Nodes. Those that give false or null cannot be padded.

  [[nodiscard]] bool meets_a_count(const ir::Node& node) const {
    bool meets = std::ranges::any_of(node.operands, [&](const ir::Value* x) { return counts_in(x->shape); });
    onnx::for_each_size(node, [&](int size) { meets |= counts_.contains(size); });
    if (const auto* attention = std::get_if<ir::Attention>(&node.op)) meets |= counts_in(attention->causal.value_or(0));
    if (const auto* plugin = std::get_if<ir::Plugin>(&node.op)) meets |= counts_in(plugin->sizes);
    return meets;
  }

  bool take(const ir::Node& node) {
    if (std::holds_alternative<ir::Input>(node.op)) return true;
    std::vector<ir::Value*> operands;
    operands.reserve(node.operands.size());
    for (const ir::Value* operand : node.operands) operands.push_back(copies_[operand->id]);
    if (const auto* bind = std::get_if<ir::BindSize>(&node.op)) {
      const std::optional<Expr> capacity = capacity_behind(node.operands[0]);
      if (capacity) counts_.emplace(bind->id, Count{operands[0], *capacity});
      return capacity.has_value();
    }
    if (ir::is_control(node.op)) return false;
    if (!meets_a_count(node)) {
      ir::Node* copy = graph_.append(node.op, std::move(operands), node.origins);
      for (const ir::Value& result : node.results) copies_[result.id] = &copy->results[result.result];
      return true;
    }
    const ir::Value& value = node.results[0];
    if (!std::ranges::all_of(value.shape, [&](const Expr& dim) { return grows(dim); })) return false;
    const Shape space = at_capacity(value.shape);
    if (counts_in(value.shape) && product(space).upper() > most_elements_) return false;
    builder_.set_origins(node.origins);
    ir::Value* copy = copies_[value.id] = padded(value, space, std::move(operands));
    return copy != nullptr && copy->shape == space;
  }

  ir::Value* padded(const ir::Value& value, const Shape& space, std::vector<ir::Value*> operands) {
    if (const auto* iota = value.made_by<ir::Iota>())
      return grows(iota->value) ? computed(iota->value, space) : nullptr;
    if (const auto* view = value.made_by<ir::View>()) {
      if (counts_in(view->read.coordinates) || counts_in(view->read.guards)) return nullptr;
      ir::View copy{space, at_capacity(view->read), std::nullopt, view->fill};
      if (view->inverse) copy.inverse = at_capacity(*view->inverse);
      return builder_.add(std::move(copy), std::move(operands));
    }
    if (const auto* gather = value.made_by<ir::Gather>()) {
      // Padding is clamped into the data, so there must be some.
      if (product(operands[0]->shape).lower() == 0) return nullptr;
      ir::Gather copy = *gather;
      for (std::size_t axis = 0; axis < copy.addressing.size(); ++axis) {
        std::optional<Expr>& coordinate = copy.addressing[axis];
        if (counts_in(coordinate.value_or(value.operand(0)->shape[axis]))) return nullptr;
        if (coordinate) coordinate = at_capacity(*coordinate);
      }
      return builder_.add(std::move(copy), std::move(operands));
    }
    if (const auto* concat = value.made_by<ir::Concat>()) {
      return counts_in(value.shape[concat->axis]) ? nullptr : builder_.add(*concat, std::move(operands));
    }
    const auto* elementwise = value.made_by<ir::Elementwise>();
    if (elementwise == nullptr) return nullptr;
    for (int axis = 0; ir::is_check(elementwise->op) && axis < value.rank(); ++axis) {
      if (!counts_in(value.shape[axis])) continue;
      ir::Value* is_padding = builder_.apply(ir::ScalarOp::less_equal, computed(value.shape[axis], space),
                                             builder_.iota(space, Expr::index(axis, space[axis])));
      operands[1] = builder_.apply(ir::ScalarOp::bit_or, operands[1], is_padding);
    }
    return builder_.add(*elementwise, std::move(operands));
  }

  /// An output with its real elements side by side, as they already are where only its outermost axis is padded.
  ir::Value* packed(const ir::Value* output) {
    ir::Value* whole = copies_[output->id];
    const Shape& real = output->shape;
    const auto outermost = std::ranges::find_if(real, [](const Expr& dim) { return dim != 1; });
    if (outermost == real.end() || !counts_in(Shape(outermost + 1, real.end())) || product(whole->shape) == 0) {
      return whole;
    }
    // `most_elements_` keeps positions within int32, whose division is far quicker.
    const Shape& space = whole->shape;
    ir::Value* rest = builder_.cast(builder_.iota(space, flatten(indices_of(space), space)), DType::int32);
    std::vector<ir::Value*> operands(real.size() + 1, whole);
    for (std::size_t axis = real.size() - 1; axis > 0; --axis) {
      ir::Value* extent = builder_.cast(computed(max(real[axis], 1), space), DType::int32);
      operands[axis + 1] = builder_.apply(ir::ScalarOp::rem, rest, extent);
      rest = builder_.apply(ir::ScalarOp::div, rest, extent);
    }
    operands[1] = rest;
    return builder_.add(ir::Gather{ir::Addressing(real.size())}, std::move(operands));
  }

  const ir::Graph& source_;
  std::int64_t most_elements_;
  ir::Graph graph_;
  ir::Builder builder_{graph_};
  std::vector<ir::Value*> copies_;  ///< By the source's value.
  std::map<int, Count> counts_;     ///< By size.
};

}  // namespace

std::optional<PaddedLists> pad_lists(const ir::Graph& graph, std::int64_t most_elements) {
  const auto binds = [](const auto& node) { return std::holds_alternative<ir::BindSize>(node->op); };
  return std::ranges::any_of(graph.nodes(), binds) ? ListPadder(graph, most_elements).run() : std::nullopt;
}

}  // namespace tiercel::detail
