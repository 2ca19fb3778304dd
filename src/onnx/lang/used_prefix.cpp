// An axis is long if its dimension is the size itself. Each entry along a long axis must come from the same entry of
// other long axes. All else may read only their starts, and may know the size only as `min(size, a constant)`.
#include "onnx/lang/used_prefix.h"

#include <algorithm>

namespace tiercel::onnx {
namespace {

class PrefixFinder {
 public:
  explicit PrefixFinder(int size) : size_(size) {}

  [[nodiscard]] std::optional<std::int64_t> result() const {
    return used_ == Expr::kUnbounded ? std::nullopt : std::optional(used_);
  }

  template <typename Nodes>
  void visit_graph(const Nodes& nodes, std::span<ir::Value* const> outputs,
                   std::span<const ir::Requirement> requirements) {
    for (const ir::Value* output : outputs) visit_all(output->shape);
    for (const ir::Requirement& requirement : requirements) visit(requirement.non_negative);
    for (auto node = nodes.begin(); node != nodes.end() && result(); ++node) visit(**node);
  }

 private:
  [[nodiscard]] bool is_long(const Expr& dim) const { return dim.as_size() == size_; }
  void use(std::int64_t entries) { used_ = std::max(used_, entries); }

  void visit(const Expr& expr) {
    for (const Term& term : expr.terms()) {
      for (const auto& atom : term.factors) visit(*atom);
    }
  }

  void visit(const Atom& atom) {
    if (atom.kind == Atom::Kind::index) return;
    if (atom.kind == Atom::Kind::size) return use(atom.id == size_ ? Expr::kUnbounded : 0);
    if (atom.kind == Atom::Kind::minimum) {
      if (is_long(atom.left) && atom.right.is_constant()) return use(atom.right.constant());
      if (is_long(atom.right) && atom.left.is_constant()) return use(atom.left.constant());
    }
    visit(atom.left);
    visit(atom.right);
  }

  void visit_all(std::span<const Expr> expressions) {
    for (const Expr& expr : expressions) visit(expr);
  }

  /// A loop over `space` reads `data` at these coordinates.
  void visit_reads(const Shape& space, const Shape& data, const ir::Addressing& coordinates) {
    for (std::size_t axis = 0; axis < data.size(); ++axis) {
      const std::optional<Expr>& coordinate = coordinates[axis];
      if (coordinate) visit(*coordinate);
      if (!is_long(data[axis])) continue;
      bool stays_in_place = false;
      for (int other = 0; other < std::ssize(space); ++other) {
        stays_in_place |= is_long(space[other]) && coordinate == Expr::index(other, space[other]);
      }
      if (stays_in_place) continue;
      use(coordinate && coordinate->upper() < Expr::kUnbounded ? coordinate->upper() + 1 : Expr::kUnbounded);
    }
  }

  /// False for an op that may not have long axes.
  bool visit_entry_by_entry(const ir::Value& value) {
    if (const auto* iota = value.made_by<ir::Iota>()) {
      visit(iota->value);
    } else if (const auto* view = value.made_by<ir::View>()) {
      visit_all(view->read.guards);
      visit_reads(value.shape, value.operand(0)->shape, {view->read.coordinates.begin(), view->read.coordinates.end()});
    } else if (const auto* gather = value.made_by<ir::Gather>()) {
      visit_reads(value.shape, value.operand(0)->shape, gather->addressing);
    } else if (const auto* concat = value.made_by<ir::Concat>()) {
      for (const ir::Value* piece : value.node->operands) visit(piece->shape[concat->axis]);
    } else if (value.made_by<ir::Elementwise>() == nullptr) {
      return false;
    }
    for (const Expr& dim : value.shape) {
      if (!is_long(dim)) visit(dim);
    }
    return true;
  }

  void visit(const ir::Node& node) {
    if (node.results.size() == 1 && visit_entry_by_entry(node.results[0])) return;
    for (const ir::Value* operand : node.operands) visit_all(operand->shape);
    for (const ir::Value& value : node.results) visit_all(value.shape);
    std::visit([&](const auto& op) { visit_attributes(op); }, node.op);
  }

  template <typename Op>
  void visit_attributes(const Op& op) {
    if constexpr (requires { op.addressing; }) {
      for (const std::optional<Expr>& coordinate : op.addressing) visit(coordinate.value_or(0));
    } else if constexpr (requires { op.windows; }) {
      for (const ir::Window& window : op.windows) visit(window.pad);
    } else if constexpr (std::is_same_v<Op, ir::Attention>) {
      visit(op.causal.value_or(0));
    } else if constexpr (std::is_same_v<Op, ir::Plugin>) {
      visit_all(op.sizes);
    } else if constexpr (std::is_same_v<Op, ir::If>) {
      visit_nested(*op.then_branch);
      visit_nested(*op.else_branch);
    } else if constexpr (std::is_same_v<Op, ir::Loop>) {
      visit_nested(*op.body);
    }
  }

  void visit_nested(const ir::Graph& graph) { visit_graph(graph.nodes(), graph.outputs, graph.requirements); }

  int size_;
  std::int64_t used_ = 0;
};

}  // namespace

std::optional<std::int64_t> used_prefix(int size, std::span<const ir::Node* const> nodes,
                                        std::span<ir::Value* const> outputs,
                                        std::span<const ir::Requirement> requirements) {
  PrefixFinder finder(size);
  finder.visit_graph(nodes, outputs, requirements);
  return finder.result();
}

}  // namespace tiercel::onnx
