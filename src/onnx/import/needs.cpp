#include "onnx/import/needs.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "core/fail.h"

namespace tiercel::onnx {
namespace {

/// Each costs every run a pass over the model's front. Beyond this many, the inputs are fixed instead.
constexpr std::size_t kMostQuestions = 8;

}  // namespace

std::vector<Need> trace_needs(ImportContext& context, const Undecided& undecided, std::span<ir::Value* const> inputs) {
  std::vector<const ir::Value*> pending = undecided.values;
  std::unordered_set<const ir::Value*> values;
  std::set<int> sizes;
  bool is_random = false;
  const auto use_size = [&](int id) {
    const auto& sources = context.sizes()[id].sources;
    if (sizes.insert(id).second) pending.insert(pending.end(), sources.begin(), sources.end());
  };
  for (const Expr& expr : undecided.expressions) expr.for_each_size(use_size);
  while (!pending.empty()) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    if (!values.insert(value).second || context.facts().is_constant(value)) continue;
    const Elements elements = context.facts().is_symbolic(value) ? context.facts().elements(value) : Elements(1);
    for (const std::optional<Ratio>& element : elements) {
      if (element) element->numerator.for_each_size(use_size);
    }
    if (std::ranges::all_of(elements, &std::optional<Ratio>::has_value)) continue;
    is_random |= value->made_by<ir::Nonce>() != nullptr;
    for_each_size(*value->node, use_size);
    pending.insert(pending.end(), value->node->operands.begin(), value->node->operands.end());
  }
  std::vector<Need> needs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    bool needs_shape = false;
    for (const Expr& dim : inputs[i]->shape) dim.for_each_size([&](int id) { needs_shape |= sizes.contains(id); });
    if (needs_shape || values.contains(inputs[i])) needs.push_back({i, values.contains(inputs[i])});
  }
  if (needs.empty() || (is_random && std::ranges::any_of(needs, &Need::values))) {
    fail(ErrorCode::unsupported, "{} decides the graph's structure, but is known only during a run", undecided.what());
  }
  return needs;
}

bool Questions::are_as_few(std::span<const Need> needs, const ir::Value* fact) const {
  const bool takes_floats = fact != nullptr && is_float(fact->dtype);
  Expr spare = fact != nullptr ? product(fact->shape) : 1;
  for (const Need& need : needs) {
    if (!need.values) continue;
    const ir::Value& input = *inputs_[need.input];
    if (is_float(input.dtype) && !takes_floats) return false;
    spare = spare - product(input.shape);
  }
  return spare.is_non_negative();
}

void Questions::settle(const Undecided& undecided, Items& node_inputs) {
  if (answers_used_ == kMostQuestions || are_as_few(trace_needs(*context_, undecided, inputs_), undecided.question)) {
    throw Undecided(undecided);
  }
  if (undecided.question != nullptr) {
    settle_value(undecided);
  } else {
    settle_dimensions(undecided, node_inputs);
  }
}

void Questions::settle_value(const Undecided& undecided) {
  if (!is_small(undecided.question->shape)) throw Undecided(undecided);
  context_->facts().take_as_known(undecided.question, answer(undecided.question, undecided));
}

void Questions::settle_dimensions(const Undecided& undecided, Items& node_inputs) {
  std::set<int> wanted;
  for (const Expr& expr : undecided.expressions) expr.for_each_size([&](int id) { wanted.insert(id); });
  Shape dims;
  for (const Item& input : node_inputs) {
    if (!std::holds_alternative<Traced>(input)) continue;
    for (const Expr& dim : std::get<Traced>(input).shape()) {
      bool is_wanted = false;
      dim.for_each_size([&](int id) { is_wanted |= wanted.contains(id); });
      if (is_wanted) dims.push_back(dim);
    }
  }
  if (dims.empty()) throw Undecided(undecided);

  const Array values = answer(from_sizes(*context_, dims).value(), undecided);
  for (Item& input : node_inputs) {
    if (!std::holds_alternative<Traced>(input)) continue;
    Shape shape = std::get<Traced>(input).shape();
    for (Expr& dim : shape) {
      const auto found = std::ranges::find(dims, dim);
      if (found != dims.end()) dim = values.get(found - dims.begin()).integer();
    }
    input = assume_shape(std::get<Traced>(input), shape);
  }
}

Array Questions::answer(ir::Value* question, const Undecided& undecided) {
  const Undecided alone(undecided.what(), question);
  std::vector<Need> needs = trace_needs(*context_, alone, inputs_);
  if (are_as_few(needs, question)) throw Undecided(alone);
  if (answers_used_ == answers_.size()) throw Question(question, std::move(needs));
  return answers_[answers_used_++];
}

}  // namespace tiercel::onnx
