#include <map>
#include <set>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewriter.h"

namespace tiercel::passes {
namespace {

using ir::Value;

/// Widths that are multiples of this keep every sibling's columns aligned for vector loads.
constexpr std::int64_t kColumnAlignment = 8;
/// Products narrower than this, as a detector's heads are, cost what reading their rows does, aligned or not.
constexpr std::int64_t kNarrowColumns = 16;
/// Products up to this depth cost what storing their results does, and a merged one may store them before quantising.
constexpr std::int64_t kShallowDepth = 128;

/// Whether a view only reorders whole rows, so that it commutes with a linear layer.
bool reorders_rows(const Value* value) {
  const auto* view = value->made_by<ir::View>();
  if (view == nullptr || !view->inverse || !view->read.guards.empty() || !view->inverse->guards.empty()) return false;
  const Value* source = value->operand(0);
  const int last = value->rank() - 1;
  if (source->rank() < 2 || source->shape.back() != value->shape.back()) return false;
  for (int axis = 0; axis + 1 < source->rank(); ++axis) {
    if (view->read.coordinates[axis].uses_index(last)) return false;
  }
  return view->read.coordinates.back() == Expr::index(last, value->shape.back());
}

/// The same reordering of rows, on rows of another width.
Value* reorder_like(ir::Builder& builder, const Value* reordered, Value* rows) {
  ir::View view = *reordered->made_by<ir::View>();
  const Expr& width = rows->shape.back();
  view.shape.back() = width;
  view.read.coordinates.back() = Expr::index(reordered->rank() - 1, width);
  if (view.inverse) view.inverse->coordinates.back() = Expr::index(rows->rank() - 1, width);
  return builder.add(std::move(view), {rows});
}

class Merger {
 public:
  Merger(const ir::Graph& graph, std::int64_t least_depth)
      : graph_(&graph), least_depth_(least_depth), rewriter_(graph), bias_adds_(graph.value_count()) {
    const std::vector<int> uses = graph.count_uses();
    for (const auto& node : graph.nodes()) {
      if (node->results.empty()) continue;
      Value* value = node->results.data();
      if (is_op(value, ir::ScalarOp::quantize)) note_quantized(value->operand(0));
      if (!is_op(value, ir::ScalarOp::add)) continue;
      for (const Value* operand : node->operands) {
        if (uses[operand->id] == 1) bias_adds_[operand->id] = value;
      }
    }
    for (const auto& node : graph.nodes()) {
      Value* value = node->results.empty() ? nullptr : node->results.data();
      if (value != nullptr && is_candidate(value)) families_[family_of(value)].push_back(value);
    }
  }

  ir::Graph run() {
    for (const auto& node : graph_->nodes()) {
      const Value* value = node->results.empty() ? nullptr : node->results.data();
      if (value != nullptr && rewriter_.counterpart(value) == nullptr && is_candidate(value)) {
        if (const auto& family = families_[family_of(value)]; family.size() > 1) merge(family);
      }
      if (value == nullptr || rewriter_.counterpart(value) == nullptr) rewriter_.keep(*node);
    }
    return rewriter_.finish();
  }

 private:
  using Family = std::pair<int, bool>;  ///< The value that they multiply, and whether they are aligned.

  static bool is_aligned(const Value* product) { return product->shape.back().is_multiple_of(kColumnAlignment); }
  [[nodiscard]] bool is_candidate(const Value* value) const {
    if (value->made_by<ir::MatMul>() == nullptr || !has_constant_weights(value)) return false;
    const std::int64_t depth = value->operand(1)->shape.back().upper();
    if (depth <= kShallowDepth && quantized_.contains(value->id)) return false;
    return is_aligned(value) ? depth >= least_depth_ : value->shape.back().upper() < kNarrowColumns;
  }
  void note_quantized(const Value* value) {
    quantized_.insert(value->id);
    const bool has_bias = is_op(value, ir::ScalarOp::add) && is_constant(source_of(value->operand(1)));
    if (has_bias || value->made_by<ir::View>() != nullptr) note_quantized(value->operand(0));
  }
  static Family family_of(const Value* product) { return {rows_of(product)->id, is_aligned(product)}; }
  static Value* rows_of(const Value* product) {
    return reorders_rows(product->operand(0)) ? source_of(product->operand(0)) : product->operand(0);
  }

  /// A later sibling's constants have not been copied yet.
  Value* copy_constant(const Value* old_value) {
    if (rewriter_.counterpart(old_value) == nullptr) {
      for (const Value* operand : old_value->node->operands) copy_constant(operand);
      rewriter_.keep(*old_value->node);
    }
    return rewriter_.counterpart(old_value);
  }

  Value* bias_of(const Value* product) {
    const Value* sum = bias_adds_[product->id];
    if (sum == nullptr) return nullptr;
    Value* other = sum->operand(sum->operand(0) == product ? 1 : 0);
    return is_constant(source_of(other)) ? per_channel_constant(rewriter_.builder(), copy_constant(other)) : nullptr;
  }

  void merge(const std::vector<Value*>& family) {
    ir::Builder& builder = rewriter_.builder();
    std::vector<Value*> weights;
    std::vector<Value*> biases;
    std::vector<const Value*> replaced;
    ir::Origins origins;
    for (const Value* product : family) {
      weights.push_back(copy_constant(product->operand(1)));
      Value* bias = bias_of(product);
      biases.push_back(bias != nullptr ? bias : builder.full(product->dtype, {product->shape.back()}, 0.0));
      replaced.push_back(bias != nullptr ? bias_adds_[product->id] : product);
      ir::merge_origins(origins, product->node->origins);
    }
    builder.set_origins(std::move(origins));
    Value* rows = rewriter_.counterpart(rows_of(family[0]));
    Value* bare = builder.add(ir::MatMul{}, {rows, builder.concat(weights, 0)});
    Value* whole = builder.apply(ir::ScalarOp::add, bare, builder.concat(biases, 0));
    Expr start = 0;
    for (std::size_t i = 0; i < family.size(); ++i) {
      const Value* input = family[i]->operand(0);
      const auto part_of = [&](Value* merged) {
        Value* part = builder.slice(merged, merged->rank() - 1, start, family[i]->shape.back());
        return reorders_rows(input) ? reorder_like(builder, input, part) : part;
      };
      if (replaced[i] != family[i]) rewriter_.replace(*family[i], part_of(bare));
      rewriter_.replace(*replaced[i], part_of(whole));
      start = start + family[i]->shape.back();
    }
  }

  const ir::Graph* graph_;
  std::int64_t least_depth_;
  Rewriter rewriter_;
  std::map<Family, std::vector<Value*>> families_;
  std::set<int> quantized_;              ///< The values that are quantised as they are, or after a bias.
  std::vector<const Value*> bias_adds_;  ///< By value: the sum that is its only reader.
};

}  // namespace

ir::Graph merge_siblings(const ir::Graph& graph, std::int64_t least_depth) { return Merger(graph, least_depth).run(); }

}  // namespace tiercel::passes
