#include <algorithm>

#include "ir/folding_budget.h"
#include "ir/reference/reference.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"
#include "tiercel/error.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// A result larger than this and than its operands is left for run time, so that a small model cannot fill the memory.
constexpr std::int64_t kMostNewElements = std::int64_t{1} << 26U;

bool uses_sizes(const ir::IndexMap& map) {
  return std::ranges::any_of(map.coordinates, &Expr::uses_sizes) || std::ranges::any_of(map.guards, &Expr::uses_sizes);
}

/// Whether an op needs run-time sizes for something other than its shapes.
bool uses_sizes(const ir::Op& op) {
  const auto in_windows = [](const std::vector<ir::Window>& windows) {
    return std::ranges::any_of(windows, [](const ir::Window& window) { return window.pad.uses_sizes(); });
  };
  const auto in_addressing = [](const ir::Addressing& axes) {
    return std::ranges::any_of(axes, [](const auto& axis) { return axis && axis->uses_sizes(); });
  };
  return std::visit(ir::Overloaded{[](const ir::View& view) { return uses_sizes(view.read); },
                                   [](const ir::Iota& iota) { return iota.value.uses_sizes(); },
                                   [](const ir::Attention& x) { return x.causal && x.causal->uses_sizes(); },
                                   [&](const ir::Conv& conv) { return in_windows(conv.windows); },
                                   [&](const ir::WindowReduce& pool) { return in_windows(pool.windows); },
                                   [&](const ir::Gather& gather) { return in_addressing(gather.addressing); },
                                   [&](const ir::Scatter& scatter) { return in_addressing(scatter.addressing); },
                                   [&](const ir::Resample& resample) { return in_addressing(resample.addressing); },
                                   [](const auto& /*other*/) { return false; }},
                    op);
}

/// Weights are, and biases and single numbers are not.
bool is_matrix(const Shape& shape) {
  return std::ranges::count_if(shape, [](const Expr& dim) { return dim != 1; }) > 1;
}

/// What a known value is made of: an array or none (an Iota), and the map from its indices into that.
struct Known {
  std::optional<Array> array;
  ir::IndexMap read;
  Scalar fill;

  [[nodiscard]] bool varies_along(int axis) const {
    const auto uses = [&](const Expr& expr) { return expr.uses_index(axis); };
    return std::ranges::any_of(read.coordinates, uses) || std::ranges::any_of(read.guards, uses);
  }

  /// The value over `shape`, whose axes are its own or, where it does not vary, 1.
  Value* build(ir::Builder& builder, const Shape& shape) const {
    if (!array) return builder.iota(shape, read.coordinates[0]);
    return builder.view(builder.constant(*array), shape, read, fill);
  }
};

/// Holds each intermediate array only until its last reader, since a folded chain can be long and large.
class Folder {
 public:
  Folder(const ir::Graph& graph, bool keeps_codes)
      : graph_(&graph),
        keeps_codes_(keeps_codes),
        rewriter_(graph),
        known_(graph.value_count()),
        readers_left_(graph.count_uses()) {}

  ir::Graph run() {
    for (const auto& node : graph_->nodes()) {
      if (!fold(*node)) {
        for (const Value* operand : node->operands) emit(operand);
        rewriter_.keep(*node);
      }
      for (const Value* operand : node->operands) {
        if (--readers_left_[operand->id] == 0) known_[operand->id].reset();
      }
    }
    for (const Value* output : graph_->outputs) emit(output);
    return rewriter_.finish();
  }

 private:
  void emit(const Value* value) {
    if (rewriter_.counterpart(value) != nullptr) return;
    rewriter_.builder().set_origins({});
    rewriter_.replace(*value, known_[value->id]->build(rewriter_.builder(), value->shape));
  }

  void learn(const Value& value, Known known) { known_[value.id] = std::make_unique<Known>(std::move(known)); }

  bool fold(const ir::Node& node) {
    if (node.results.empty() || std::holds_alternative<ir::Input>(node.op)) return false;
    if (std::holds_alternative<ir::Plugin>(node.op)) return false;
    if (!std::ranges::all_of(node.operands, [&](const Value* operand) { return known_[operand->id] != nullptr; })) {
      return false;
    }
    const Value& result = node.results[0];
    if (keeps_codes_ && is_op(&result, ir::ScalarOp::dequantize) && is_matrix(result.shape)) return false;
    if (const auto* constant = result.made_by<ir::Constant>()) {
      budget_.add_stored(constant->data);
      learn(result, {constant->data, ir::IndexMap::identity(result.shape), {}});
      return true;
    }
    if (const auto* iota = result.made_by<ir::Iota>()) {
      learn(result, {std::nullopt, {{iota->value}, {}}, {}});
      return true;
    }
    if (const auto* view = result.made_by<ir::View>()) {
      const Known& inner = *known_[node.operands[0]->id];
      if (view->read.guards.empty() || (inner.array && inner.read.guards.empty())) {
        learn(result, {inner.array, inner.read.after(view->read), inner.read.guards.empty() ? view->fill : inner.fill});
        return true;
      }
    }
    return compute(node);
  }

  /// An elementwise node is computed only along the axes on which an operand varies.
  [[nodiscard]] Shape shape_to_compute(const ir::Node& node, const Value& value) const {
    Shape shape = value.shape;
    if (!std::holds_alternative<ir::Elementwise>(node.op)) return shape;
    for (int axis = 0; axis < value.rank(); ++axis) {
      const auto varies = [&](const Value* operand) { return known_[operand->id]->varies_along(axis); };
      if (shape[axis] != 0 && std::ranges::none_of(node.operands, varies)) shape[axis] = 1;
    }
    return shape;
  }

  bool compute(const ir::Node& node) {
    const Shape result_shape = shape_to_compute(node, node.results[0]);
    if (!is_static(result_shape) || uses_sizes(node.op)) return false;
    std::int64_t allowed = kMostNewElements;
    std::int64_t largest = product(result_shape).constant();
    ir::Graph scratch;
    ir::Builder builder(scratch);
    std::vector<Value*> operands;
    for (const Value* operand : node.operands) {
      const Known& known = *known_[operand->id];
      const Shape shape = shape_to_compute(node, *operand);
      if (!is_static(shape) || uses_sizes(known.read)) return false;
      allowed += known.array ? known.array->size() : 0;
      largest = std::max(largest, product(shape).constant());
      operands.push_back(known.build(builder, shape));
    }
    if (largest > allowed || !budget_.take(node)) return false;
    scratch.outputs = builder.add_multiple(node.op, operands);
    scratch.remove_dead_nodes();
    std::vector<Array> arrays;
    try {
      arrays = ir::evaluate(scratch, {});
    } catch (const Error& error) {
      // A check that fails is left to the run, which may never reach its branch.
      if (error.code() != ErrorCode::invalid_argument) throw;
      return false;
    }
    for (const Value& value : node.results) {
      learn(value, {arrays[value.result], ir::IndexMap::identity(shape_to_compute(node, value)), {}});
    }
    return true;
  }

  const ir::Graph* graph_;
  bool keeps_codes_;
  Rewriter rewriter_;
  std::vector<std::unique_ptr<Known>> known_;
  std::vector<int> readers_left_;
  ir::FoldingBudget budget_;
};

}  // namespace

ir::Graph fold_constants(const ir::Graph& graph, bool keeps_codes) { return Folder(graph, keeps_codes).run(); }

ir::Graph fold_constant_views(const ir::Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Value* value) -> Value* {
    const auto* view = value->made_by<ir::View>();
    const auto* constant = view != nullptr ? value->operand(0)->made_by<ir::Constant>() : nullptr;
    if (constant == nullptr || !is_static(value->shape) || uses_sizes(view->read)) return nullptr;
    // Padding adds a little; a broadcast multiplies.
    const std::int64_t allowed = constant->data.size() * (view->read.guards.empty() ? 1 : 4);
    if (product(value->shape).constant() > allowed) return nullptr;
    return rewriter.builder().constant(ir::evaluate(*value->node, {&constant->data, 1})[0]);
  });
}

}  // namespace tiercel::passes
