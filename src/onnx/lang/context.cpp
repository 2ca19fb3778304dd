#include "onnx/lang/context.h"

#include <algorithm>
#include <utility>

#include "core/block_map.h"
#include "onnx/lang/used_prefix.h"

namespace tiercel::onnx {

ImportContext::ImportContext(bool assumes_equal_sizes, std::int64_t most_recurrent_weights)
    : assumes_equal_sizes_(assumes_equal_sizes), most_recurrent_weights_(most_recurrent_weights) {}

ir::Value* ImportContext::add_input(DType dtype, Shape shape) {
  return regions_.back().inputs.emplace_back(graph_.add_input(dtype, std::move(shape)));
}

std::vector<ir::Value*> ImportContext::add_control(ir::Op op, std::vector<ir::Value*> operands) {
  ir::Node* node = graph_.append(std::move(op), std::move(operands), builder().origins());
  regions_.back().controls.push_back(node);
  std::vector<ir::Value*> results;
  results.reserve(node->results.size());
  for (ir::Value& result : node->results) results.push_back(&result);
  return results;
}

Expr ImportContext::new_size(SizeInfo info) {
  const SizeInfo& added = sizes_.emplace_back(std::move(info));
  return Expr::size(static_cast<int>(sizes_.size()) - 1, added.lower, added.upper);
}

Expr ImportContext::bind_size(ir::Value* value, std::int64_t lower, std::int64_t upper, const Expr& typical) {
  for (const Region& region : regions_) {
    const auto known = region.bound.find(value->id);
    if (known != region.bound.end() && known->second.lower() >= lower) return known->second;
  }
  Expr size = new_size({lower, upper, typical, {value}});
  add_control(ir::BindSize{static_cast<int>(sizes_.size()) - 1}, {value});
  regions_.back().bound[value->id] = size;
  return size;
}

void ImportContext::name_sizes(std::size_t first, const std::vector<std::string>& names) {
  for (SizeInfo& size : std::span(sizes_).subspan(first)) {
    if (size.names.empty()) size.names = names;
  }
}

bool ImportContext::may_assume(const Expr& non_negative) const {
  bool is_checked_before_the_run = true;
  non_negative.for_each_size([&](int id) { is_checked_before_the_run &= sizes_[id].sources.empty(); });
  return assumes_equal_sizes_ && is_checked_before_the_run && non_negative.upper() >= 0;
}

bool ImportContext::assume(const Expr& non_negative) {
  if (non_negative.is_non_negative()) return true;
  if (!may_assume(non_negative)) return false;
  if (std::ranges::find(assumptions_, non_negative, &ir::Requirement::non_negative) == assumptions_.end()) {
    assumptions_.push_back({non_negative, "an assumption about dynamic dimensions does not hold"});
  }
  return true;
}

bool ImportContext::assume_equal(const Expr& a, const Expr& b) {
  if (a == b) return true;
  const auto is_fixed_or_single = [](const Expr& dim) { return dim.is_constant() || (1 - dim).is_non_negative(); };
  if (is_fixed_or_single(a) || is_fixed_or_single(b)) return false;
  if (a.as_size() && b.as_size() && (a.lower() != b.lower() || a.upper() != b.upper())) return false;
  return may_assume(a - b) && may_assume(b - a) && assume(a - b) && assume(b - a);
}

Shape ImportContext::members_of(const Expr& dim) const {
  for (auto [entry, end] = broadcasts_.equal_range(dim.hash()); entry != end; ++entry) {
    if (entry->second.first == dim) return entry->second.second;
  }
  return {dim};
}

// Broadcasting is a set union. Were it nested as it comes, the expression would double with every node.
Expr ImportContext::broadcast_dimension(const Expr& a, const Expr& b) {
  if (a == b || a.is_constant() || b.is_constant() || a.lower() > 1 || b.lower() > 1) {
    return builder().broadcast_shapes({a}, {b})[0];
  }
  Shape members = members_of(a);
  for (const Expr& member : members_of(b)) {
    if (std::ranges::find(members, member) == members.end()) members.push_back(member);
  }
  std::ranges::sort(members, {}, &Expr::hash);
  Expr greatest = members[0];
  Expr least = 1;
  for (const Expr& member : members) {
    greatest = max(greatest, member);
    least = min(least, member);
  }
  // Zero against one gives zero.
  const Expr result = greatest * least;
  if (members_of(result).size() == 1) broadcasts_.emplace(result.hash(), std::pair(result, members));
  return result;
}

Region ImportContext::build_region(const std::function<std::vector<ir::Value*>()>& build) {
  const ir::Origins origins = regions_.empty() ? ir::Origins() : builder().origins();
  regions_.push_back({ir::Builder(graph_), graph_.value_count(), static_cast<int>(sizes_.size())});
  builder().set_origins(origins);
  std::vector<ir::Requirement> outer = std::exchange(graph_.requirements, {});
  const auto leave = [&] {
    Region region = std::move(regions_.back());
    regions_.pop_back();
    region.requirements = std::exchange(graph_.requirements, std::move(outer));
    for (ir::Requirement& requirement : region.requirements) hide_later_sizes(requirement, region);
    if (regions_.empty())
      region.requirements.insert(region.requirements.begin(), assumptions_.begin(), assumptions_.end());
    return region;
  };
  std::vector<ir::Value*> outputs;
  try {
    outputs = build();
  } catch (Undecided& undecided) {
    undecided.question = nullptr;
    leave();
    throw;
  } catch (...) {
    leave();
    throw;
  }
  regions_.back().outputs = std::move(outputs);
  return leave();
}

// A requirement is checked as soon as its own sizes are known, which may be before others in its message are.
void ImportContext::hide_later_sizes(ir::Requirement& requirement, const Region& region) const {
  int latest = region.first_size - 1;
  requirement.non_negative.for_each_size([&](int id) { latest = std::max(latest, id); });
  for (std::size_t i = requirement.message.sizes.size(); i-- > 0;) {
    bool is_later = false;
    requirement.message.sizes[i].for_each_size([&](int id) { is_later |= id > latest && !sizes_[id].sources.empty(); });
    if (is_later) requirement.message.hide(i);
  }
}

bool ImportContext::is_captured(const Region& region, const ir::Value* value) {
  return value->id < region.first_value && !facts_.is_constant(value);
}

std::vector<const ir::Node*> ImportContext::nodes_of(const Region& region) {
  const auto is_inside = [&](const ir::Value* value) { return !is_captured(region, value); };
  std::vector<const ir::Node*> roots = region.controls;
  for (const ir::Value* output : region.outputs) {
    if (is_inside(output)) roots.push_back(output->node);
  }
  return needed_by(std::move(roots), is_inside);
}

void ImportContext::collect_captures(const Region& region, std::vector<ir::Value*>& captures) {
  const auto collect = [&](const std::vector<ir::Value*>& values) {
    for (ir::Value* value : values) {
      if (is_captured(region, value) && std::ranges::find(captures, value) == captures.end()) captures.push_back(value);
    }
  };
  for (const ir::Node* node : nodes_of(region)) collect(node->operands);
  collect(region.outputs);
}

ir::Graph ImportContext::outline(const Region& region, const std::vector<ir::Value*>& captures) {
  ir::Graph graph;
  BlockMap<int, ir::Value*> copies;
  const auto copies_of = [&](std::vector<ir::Value*> values) {
    for (ir::Value*& value : values) value = copies.at(value->id);
    return values;
  };
  for (const auto* inputs : {&region.inputs, &captures}) {
    for (const ir::Value* input : *inputs) copies[input->id] = graph.add_input(input->dtype, input->shape);
  }
  const std::vector<const ir::Node*> nodes = nodes_of(region);
  for (const ir::Node* node : nodes) {
    if (std::holds_alternative<ir::Input>(node->op)) continue;
    ir::Op op = node->op;
    if (const auto list = region.list_sizes.find(node); list != region.list_sizes.end()) {
      std::int64_t& enough = std::get<ir::Nms>(op).enough;
      enough = std::min(enough, used_prefix(list->second, nodes, region.outputs, region.requirements).value_or(enough));
    }
    ir::Node* copy = graph.append(std::move(op), copies_of(node->operands), node->origins);
    for (std::size_t i = 0; i < node->results.size(); ++i) copies[node->results[i].id] = &copy->results[i];
  }
  graph.outputs = copies_of(region.outputs);
  graph.requirements = region.requirements;
  return graph;
}

}  // namespace tiercel::onnx
