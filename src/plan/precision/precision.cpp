#include "plan/precision/precision.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"

namespace tiercel::plan {
namespace {

using ir::ScalarOp;
using ir::Value;

/// A product over so few terms maps coordinates: rotations, projections and position encodings.
constexpr std::int64_t kCoordinateTerms = 4;
constexpr std::int64_t kFewChannels = 8;

template <typename... Ops>
bool is_any(const ir::Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

bool is_scalar_op(const ir::Node& node, std::initializer_list<ScalarOp> ops) {
  const auto* elementwise = std::get_if<ir::Elementwise>(&node.op);
  return elementwise != nullptr && std::ranges::find(ops, elementwise->op) != ops.end();
}

bool moves_data(const ir::Node& node) { return is_any<ir::View, ir::Concat, ir::Gather, ir::Scatter>(node); }

/// Whether each result is one of the operands' elements, unchanged.
bool picks_elements(const ir::Node& node) {
  if (const auto* pool = std::get_if<ir::WindowReduce>(&node.op)) return pool->combine == ScalarOp::max;
  return moves_data(node) || is_scalar_op(node, {ScalarOp::select});
}

const Value* behind_views(const Value* value) {
  while (value->made_by<ir::View>() != nullptr) value = value->operand(0);
  return value;
}

/// Whether it is a constant with a finite element too large for float16, or with none large enough.
bool is_beyond_float16(const Value* value) {
  constexpr float kLeastPeak = 0x1p-17;
  const auto* constant = value->made_by<ir::Constant>();
  if (constant == nullptr || value->dtype != DType::float32) return false;
  float peak = 0;
  for (const float x : std::span(constant->data.data<float>(), constant->data.size())) {
    peak = std::abs(x) > peak && std::isfinite(x) ? std::abs(x) : peak;
  }
  // An epsilon says nothing about the tensor that it is added to.
  return peak > kLargestFloat16 || (peak > 0 && peak < kLeastPeak && uniform_value(value) == std::nullopt);
}

bool maps_coordinates(const ir::Node& node) {
  return is_any<ir::MatMul>(node) && node.operands[0]->shape.back().upper() <= kCoordinateTerms;
}

bool has_few_channels(const Value& value) { return value.shape.back().upper() <= kFewChannels; }

bool is_thin(const ir::Node& node) {
  return !node.operands.empty() && is_thin_layer(node.op, node.operands[0]->shape, node.results[0].shape);
}

bool starts_wide(const ir::Node& node) {
  if (is_any<ir::Constant>(node)) return is_beyond_float16(node.results.data());
  if (is_scalar_op(node, {ScalarOp::cast})) {
    return is_integer(node.operands[0]->dtype) && item_size(node.operands[0]->dtype) > 1;
  }
  if (const auto* scatter = std::get_if<ir::Scatter>(&node.op)) return scatter->combine.has_value();
  return is_any<ir::Reduce, ir::Scan>(node) || (is_thin(node) && has_few_channels(node.results[0]));
}

/// A broadcast scale or mask says nothing about the tensor that it meets, unless it is huge.
bool spreads(const Value* operand) {
  const auto* view = operand->made_by<ir::View>();
  return view == nullptr || view->inverse || operand->operand(0)->made_by<ir::Constant>() != nullptr;
}

bool needs_exact_operands(const ir::Node& node) {
  if (is_any<ir::Nms, ir::Recurrent>(node)) return true;
  if (is_scalar_op(node, {ScalarOp::cast})) return is_integer(node.results[0].dtype);
  return is_scalar_op(node, {ScalarOp::sin, ScalarOp::cos, ScalarOp::tan, ScalarOp::floor, ScalarOp::ceil,
                             ScalarOp::round, ScalarOp::rem});
}

}  // namespace

// A convolution from few channels to many is a stem, whose taps give it terms enough.
bool is_thin_layer(const ir::Op& op, const Shape& input, const Shape& result) {
  const bool is_conv = std::holds_alternative<ir::Conv>(op);
  return (is_conv || std::holds_alternative<ir::MatMul>(op)) && input.back().upper() <= kFewChannels &&
         (!is_conv || result.back().upper() <= kFewChannels);
}

std::vector<bool> find_unscaled_sums(const ir::Graph& graph) {
  std::vector<bool> is_sum(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (node->results.empty()) continue;
    const Value& value = node->results[0];
    const bool keeps_units = is_any<ir::View>(*node) ||
                             (is_scalar_op(*node, {ScalarOp::cast}) && item_size(value.dtype) >= 4) ||
                             (value.dtype == DType::int32 && is_scalar_op(*node, {ScalarOp::add, ScalarOp::sub}));
    is_sum[value.id] = ir::is_product_of_codes(&value) || (keeps_units && is_sum[node->operands[0]->id]);
  }
  return is_sum;
}

PrecisionPolicy::PrecisionPolicy(const ir::Graph& graph, const Pins& pins)
    : stays_wide(graph.value_count()), multiplies_wide(graph.value_count()) {
  follow_wide_sources(graph);
  follow_exact_readers(graph);
  keep_tails_and_inner_values(graph);
  keep_scales(graph);
  apply(graph, pins);
}

void PrecisionPolicy::follow_wide_sources(const ir::Graph& graph) {
  const std::vector<bool> is_sum = find_unscaled_sums(graph);
  for (const auto& node : graph.nodes()) {
    // Once it is scaled, a sum of codes is a layer's result like any other.
    if (is_scalar_op(*node, {ScalarOp::mul}) && is_sum[node->operands[0]->id]) continue;
    const auto passes_on = [&](const Value* operand) {
      return stays_wide[operand->id] && (moves_data(*node) || (is_any<ir::Elementwise>(*node) && spreads(operand)));
    };
    for (const Value& value : node->results) {
      stays_wide[value.id] = is_float(value.dtype) &&
                             (is_sum[value.id] || starts_wide(*node) || std::ranges::any_of(node->operands, passes_on));
    }
  }
}

void PrecisionPolicy::follow_exact_readers(const ir::Graph& graph) {
  std::vector<bool> exact(graph.value_count());
  std::vector<bool> compared(graph.value_count());
  for (auto position = graph.nodes().rbegin(); position != graph.nodes().rend(); ++position) {
    const ir::Node& node = **position;
    if (node.results.empty()) continue;
    const int id = node.results[0].id;
    if (exact[id] || compared[id]) stays_wide[id] = true;
    const auto is_wide_weight = [&](const Value* operand) {
      return behind_views(operand)->made_by<ir::Constant>() != nullptr && stays_wide[behind_views(operand)->id];
    };
    multiplies_wide[id] =
        is_thin(node) || (is_any<ir::MatMul, ir::Conv>(node) && std::ranges::any_of(node.operands, is_wide_weight));
    const bool passes_exact = (maps_coordinates(node) && stays_wide[id]) ||
                              (exact[id] && (moves_data(node) || is_any<ir::Elementwise>(node)));
    const bool compares = is_any<ir::TopK, ir::ArgReduce>(node) || is_scalar_op(node, {ScalarOp::equal});
    for (const Value* operand : node.operands) {
      if (!is_float(operand->dtype)) continue;
      if (passes_exact || needs_exact_operands(node)) exact[operand->id] = true;
      if (compares || (compared[id] && (picks_elements(node) || is_any<ir::Softmax>(node))))
        compared[operand->id] = true;
    }
  }
}

// What a product or a norm reads is rounded anyway, and so is a layer's own result, whose operands were.
void PrecisionPolicy::keep_tails_and_inner_values(const ir::Graph& graph) {
  struct Readers {
    bool has_tail = false;     ///< One is an output, or leads to one through elementwise nodes and moves.
    bool has_layer = false;    ///< One is a product, a norm or a pool.
    bool has_several = false;  ///< They come from more than one of the model's nodes.
    const ir::Origins* origins = nullptr;

    void join(const Readers& other) {
      has_tail |= other.has_tail;
      has_layer |= other.has_layer;
      has_several |=
          other.has_several || (origins != nullptr && other.origins != nullptr && *origins != *other.origins);
      if (origins == nullptr) origins = other.origins;
    }
  };
  std::vector<Readers> readers(graph.value_count());
  for (const Value* output : graph.outputs) readers[output->id].has_tail = output->dtype == DType::float32;
  for (auto position = graph.nodes().rbegin(); position != graph.nodes().rend(); ++position) {
    const ir::Node& node = **position;
    if (node.results.empty()) continue;
    const Readers after = readers[node.results[0].id];
    const bool passes = moves_data(node) || is_any<ir::Elementwise>(node);
    const Readers own{
        .has_tail = passes && after.has_tail && !after.has_layer,
        .has_layer = is_any<ir::MatMul, ir::PackedMatMul, ir::Conv, ir::Attention, ir::Norm, ir::WindowReduce>(node) ||
                     (moves_data(node) && after.has_layer),
        .origins = &node.origins};
    for (const Value* operand : node.operands) readers[operand->id].join(is_any<ir::View>(node) ? after : own);
  }

  const std::vector<bool> is_sum = find_unscaled_sums(graph);
  std::vector<bool> is_layer_result(graph.value_count());
  for (const auto& node : graph.nodes()) {
    const auto adds_nothing = [&](const Value* operand) {
      return is_layer_result[operand->id] || !is_float(operand->dtype) ||
             behind_views(operand)->made_by<ir::Constant>() != nullptr;
    };
    const bool finishes = moves_data(*node) || is_scalar_op(*node, {ScalarOp::add, ScalarOp::max, ScalarOp::min});
    for (const Value& value : node->results) {
      is_layer_result[value.id] = is_any<ir::MatMul, ir::PackedMatMul, ir::Conv, ir::Attention>(*node) ||
                                  (is_scalar_op(*node, {ScalarOp::mul}) && is_sum[node->operands[0]->id]) ||
                                  (finishes && std::ranges::all_of(node->operands, adds_nothing));
      const Readers& all = readers[value.id];
      const bool is_inner =
          !all.has_several && all.origins != nullptr && !node->origins.empty() && *all.origins == node->origins;
      const bool is_weight = behind_views(&value)->made_by<ir::Constant>() != nullptr;
      if ((all.has_tail || is_inner) && !all.has_layer && !is_layer_result[value.id] && !is_weight)
        stays_wide[value.id] = true;
    }
  }
}

// Scales lie far below float16's normal range, and the offsets after them cancel a large part of the sum.
void PrecisionPolicy::keep_scales(const ir::Graph& graph) {
  const std::vector<bool> is_sum = find_unscaled_sums(graph);
  std::vector<bool> is_scaled(graph.value_count());
  for (const auto& node : graph.nodes()) {
    if (is_any<ir::PackedMatMul>(*node)) {
      for (const Value* parameter : std::span(node->operands).subspan(1)) stays_wide[parameter->id] = true;
    }
    if (!is_scalar_op(*node, {ScalarOp::mul, ScalarOp::add})) continue;
    const Value* other = behind_views(node->operands[1]);
    is_scaled[node->results[0].id] = is_sum[node->operands[0]->id];
    if (is_scaled[node->results[0].id] ||
        (is_scaled[node->operands[0]->id] && other->made_by<ir::Constant>() != nullptr)) {
      stays_wide[other->id] = true;
    }
  }
}

// Unlike the rules above, a pin spreads only through views, which are the same tensor.
void PrecisionPolicy::apply(const ir::Graph& graph, const Pins& pins) {
  for (const auto& node : graph.nodes()) {
    const bool holds_operands = pins.holds_operands(*node);
    for (const Value& value : node->results) {
      if (holds_operands) multiplies_wide[value.id] = true;
      if (pins.holds_results(*node) || (is_any<ir::View>(*node) && stays_wide[node->operands[0]->id])) {
        stays_wide[value.id] = true;
      }
    }
    if (!holds_operands) continue;
    for (const Value* operand : node->operands) {
      for (; operand->made_by<ir::View>() != nullptr; operand = operand->operand(0)) stays_wide[operand->id] = true;
      stays_wide[operand->id] = true;
    }
  }
}

}  // namespace tiercel::plan
