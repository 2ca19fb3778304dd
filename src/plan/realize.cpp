#include "plan/realize.h"

#include <algorithm>

#include "plan/precision/precision.h"

namespace tiercel::plan {
namespace {

using ir::Value;

/// Bounds the recursion that writes a program.
constexpr int kDeepestProgram = 96;
/// A concatenation inside a program costs a test and a load for each piece.
constexpr std::size_t kMostInlinePieces = 4;

/// Where a value is read: readers that share a place read it at the same indices of the same program.
struct Place {
  static constexpr int kNowhere = -1;
  static constexpr int kSeveral = -2;

  int id = kNowhere;
  int depth = 0;
  bool in_memory = false;  ///< Whether some reader cannot compute it.

  void join(const Place& other) {
    id = id == kNowhere || id == other.id ? other.id : kSeveral;
    depth = std::max(depth, other.depth);
    in_memory |= other.in_memory;
  }
};

bool windows_overlap(const ir::WindowReduce& pool) {
  return std::ranges::any_of(pool.windows, [](const ir::Window& window) { return window.size > window.stride; });
}

/// Whether the node may read one element of the operand many times, or only from memory.
bool needs_memory(const ir::Node& node, std::size_t operand) {
  if (const auto* pool = std::get_if<ir::WindowReduce>(&node.op)) return windows_overlap(*pool);
  if (const auto* view = std::get_if<ir::View>(&node.op)) {
    const bool repeats = !(product(node.operands[0]->shape) - product(view->shape)).is_non_negative();
    return !view->inverse && repeats;
  }
  if (std::holds_alternative<ir::Gather>(node.op) || std::holds_alternative<ir::Resample>(node.op)) return operand == 0;
  return std::holds_alternative<ir::TopK>(node.op) || is_plain_operand(node, operand);
}

bool is_stored_constant(const Value* value) {
  return (value->made_by<ir::View>() != nullptr ? value->operand(0) : value)->made_by<ir::Constant>() != nullptr;
}

bool applies(const Value* value, std::initializer_list<ir::ScalarOp> ops) {
  const auto* elementwise = value->made_by<ir::Elementwise>();
  return elementwise != nullptr && std::ranges::count(ops, elementwise->op) > 0;
}

/// Codes are a quarter of the size of what they stand for, so each reader had better work that out again.
bool widens_codes(const Value* value, int steps = 2) {
  using enum ir::ScalarOp;
  if (value->dtype != DType::float32) return false;
  if (applies(value, {cast})) return is_code(value->operand(0)->dtype);
  return steps > 0 && applies(value, {add, sub, mul}) && is_stored_constant(value->operand(1)) &&
         widens_codes(value->operand(0), steps - 1);
}

/// A product of codes takes its own scale, bias and rounding, since its sums are wider than anything made of them.
void finish_products_of_codes(const ir::Graph& graph, std::vector<bool>& realized) {
  using enum ir::ScalarOp;
  const std::vector<bool> is_sum = find_unscaled_sums(graph);
  std::vector<bool> is_scaled(graph.value_count());
  std::vector<bool> follows = is_sum;
  for (const auto& node : graph.nodes()) {
    if (!std::holds_alternative<ir::Elementwise>(node->op)) continue;
    const Value* value = node->results.data();
    const int first = value->operand(0)->id;
    is_scaled[value->id] =
        (applies(value, {mul}) && is_sum[first]) ||
        (applies(value, {add, max, min}) && is_scaled[first] && is_stored_constant(value->operand(1)));
    follows[value->id] = std::ranges::any_of(node->operands, [&](const Value* x) { return follows[x->id]; });
    if (is_scaled[value->id] || (follows[value->id] && applies(value, {round_cast}))) realized[value->id] = true;
  }
}

/// By value: whether it is a product after some steps of bias and clamp, each the only reader of the one before.
std::vector<bool> find_finished_products(const ir::Graph& graph) {
  const std::vector<int> uses = graph.count_uses();
  std::vector<bool> finished(graph.value_count());
  const auto can_go_on = [&](const Value* value) {
    return uses[value->id] == 1 && !ir::is_product_of_codes(value) &&
           (finished[value->id] || value->made_by<ir::PackedMatMul>() != nullptr ||
            value->made_by<ir::MatMul>() != nullptr || value->made_by<ir::Conv>() != nullptr);
  };
  for (const auto& node : graph.nodes()) {
    const auto* elementwise = std::get_if<ir::Elementwise>(&node->op);
    if (elementwise == nullptr) continue;
    const ir::ScalarOp op = elementwise->op;
    finished[node->results[0].id] = (op == ir::ScalarOp::add || op == ir::ScalarOp::max || op == ir::ScalarOp::min) &&
                                    std::ranges::any_of(node->operands, can_go_on) &&
                                    std::ranges::any_of(node->operands, is_stored_constant);
  }
  return finished;
}

}  // namespace

bool is_anchor(const ir::Node& node) {
  return std::visit(
      []<typename Op>(const Op& /*op*/) {
        return !(std::is_same_v<Op, ir::Input> || std::is_same_v<Op, ir::Constant> || std::is_same_v<Op, ir::Iota> ||
                 std::is_same_v<Op, ir::Elementwise> || std::is_same_v<Op, ir::View> ||
                 std::is_same_v<Op, ir::Concat> || std::is_same_v<Op, ir::Gather> || std::is_same_v<Op, ir::Scatter>);
      },
      node.op);
}

bool is_plain_operand(const ir::Node& node, std::size_t operand) {
  constexpr std::size_t kAttentionBias = 3;
  return std::holds_alternative<ir::MatMul>(node.op) || std::holds_alternative<ir::Conv>(node.op) ||
         std::holds_alternative<ir::PackedMatMul>(node.op) || ir::stands_alone(node.op) ||
         (std::holds_alternative<ir::Attention>(node.op) && operand != kAttentionBias);
}

std::vector<bool> choose_realized(const ir::Graph& graph, const FusionPolicy& policy) {
  std::vector<bool> realized =
      policy.finishes_products ? find_finished_products(graph) : std::vector<bool>(graph.value_count());
  finish_products_of_codes(graph, realized);
  std::vector<Place> places(graph.value_count());
  int next_place = 0;
  for (const Value* output : graph.outputs) {
    places[output->id].join({output->made_by<ir::View>() != nullptr ? next_place++ : Place::kSeveral, 0,
                             output->made_by<ir::View>() == nullptr});
  }
  for (auto position = graph.nodes().rbegin(); position != graph.nodes().rend(); ++position) {
    const ir::Node& node = **position;
    if (node.results.empty()) continue;
    const Value& value = node.results[0];
    const Place place = places[value.id];
    const bool is_view = value.made_by<ir::View>() != nullptr;
    const bool is_concat = value.made_by<ir::Concat>() != nullptr;
    const bool gets_buffer =
        realized[value.id] || is_anchor(node) || value.made_by<ir::Scatter>() != nullptr ||
        (!is_view && !node.operands.empty() &&
         ((place.id == Place::kSeveral && (place.in_memory || !widens_codes(&value))) ||
          place.depth > kDeepestProgram || (is_concat && node.operands.size() > kMostInlinePieces)));
    for (const Value& result : node.results) realized[result.id] = gets_buffer;

    const Place inside = gets_buffer ? Place{next_place++} : Place{place.id, place.depth + 1, place.in_memory};
    const bool keeps_indices = value.made_by<ir::Elementwise>() != nullptr || value.made_by<ir::Gather>() != nullptr;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      Place reader = inside;
      if (needs_memory(node, i) || (!policy.computes_in_pools && value.made_by<ir::WindowReduce>() != nullptr)) {
        reader.id = Place::kSeveral;
        reader.in_memory = true;
      } else if (!keeps_indices && reader.id != Place::kSeveral) {
        reader.id = next_place++;
      }
      places[node.operands[i]->id].join(reader);
    }
  }
  return realized;
}

}  // namespace tiercel::plan
