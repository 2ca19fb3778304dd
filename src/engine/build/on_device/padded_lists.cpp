// Every dimension that depends on a count is replaced by its capacity, and the count becomes a scalar on the device.
// What lies beyond the real elements is computed from padding, and is neither checked nor shown.
#include "engine/build/on_device/padded_lists.h"

#include <algorithm>

#include "engine/build/on_device/control.h"
#include "engine/build/on_device/padded_nodes.h"
#include "onnx/lang/facts.h"

namespace tiercel::detail {
namespace {

/// The result whose entries a scalar counts, if it is the count of a Compact or of an NMS with one list.
const ir::Value* list_behind(const ir::Value* count) {
  const auto* view = count->made_by<ir::View>();
  if (view != nullptr && view->read.guards.empty()) count = count->operand(0);
  const bool selects = count->made_by<ir::Compact>() != nullptr || count->made_by<ir::Nms>() != nullptr;
  return selects && count->result == 1 && product(count->shape) == 1 ? count->node->results.data() : nullptr;
}

double elements_at(const Shape& shape, const Dims& sizes) {
  double elements = 1;
  for (const Expr& dim : shape) elements *= static_cast<double>(dim.evaluate(sizes));
  return elements;
}

/// By size: a capacity for each list that is too costly at its bound. It is as large as is cheap, so that few runs
/// exceed it.
std::map<int, std::int64_t> guess_rooms(const ir::Graph& graph, const Dims& typical_sizes) {
  constexpr std::int64_t kLargestPlainBound = 1 << 12;
  constexpr std::int64_t kLeastRoom = 1 << 10;
  constexpr std::int64_t kLargestRoom = 1 << 19;
  constexpr double kMostElements = 1 << 21;
  constexpr double kMostSorted = 1 << 14;
  std::map<int, std::int64_t> bounds;
  for (const auto& node : graph.nodes()) {
    const auto* bind = std::get_if<ir::BindSize>(&node->op);
    const ir::Value* list = bind != nullptr ? list_behind(node->operands[0]) : nullptr;
    if (list != nullptr) bounds[bind->id] = std::min<std::int64_t>(list->shape.back().upper(), 2 * kMostElements);
  }
  const auto sizes_within = [&](std::int64_t room) {
    Dims sizes = typical_sizes;
    for (const auto& [size, bound] : bounds) sizes[size] = bound <= kLargestPlainBound ? bound : std::min(bound, room);
    return sizes;
  };
  const Dims largest = sizes_within(Expr::kUnbounded);
  const Dims least = sizes_within(kLeastRoom);
  std::map<int, std::int64_t> rooms;
  for (const auto& node : graph.nodes()) {
    if (node->results.empty() || std::holds_alternative<ir::View>(node->op)) continue;
    const Shape& shape = node->results[0].shape;
    const double most =
        std::max(std::holds_alternative<ir::TopK>(node->op) ? kMostSorted : kMostElements, elements_at(shape, least));
    if (elements_at(shape, largest) <= most) continue;
    std::int64_t room = kLargestRoom;
    while (room > kLeastRoom && elements_at(shape, sizes_within(room)) > most) room /= 2;
    product(shape).for_each_size([&](int size) {
      if (!bounds.contains(size) || bounds[size] <= std::max(room, kLargestPlainBound)) return;
      const auto known = rooms.emplace(size, room).first;
      known->second = std::min(known->second, room);
    });
  }
  return rooms;
}

class ListPadder {
 public:
  ListPadder(const ir::Graph& source, const PaddingOptions& options)
      : source_(source),
        options_(options),
        is_thrifty_(options.is_for_cpu && options.caps.empty()),
        guesses_(is_thrifty_ ? std::map<int, std::int64_t>() : guess_rooms(source, options.typical_sizes)),
        sizes_(options.typical_sizes),
        copies_(source.value_count()),
        is_from_data_(source.value_count()) {}

  std::optional<PaddedLists> run() {
    for (const ir::Value* input : source_.inputs()) {
      copies_[input->id] = result_.graph.add_input(input->dtype, input->shape);
      is_from_data_[input->id] = is_float(input->dtype) || item_size(input->dtype) == 1;
    }
    if (!std::ranges::all_of(source_.nodes(), [&](const auto& node) { return take(*node); })) return std::nullopt;
    for (const auto& [non_negative, message] : source_.requirements) {
      if (counts_.are_in(non_negative)) {
        counts_.require(non_negative, message.text());
      } else if (counts_.are_in(message.sizes)) {
        result_.graph.requirements.push_back({non_negative, message.text()});
      } else {
        result_.graph.requirements.push_back({non_negative, message});
      }
    }
    // The host's complaint has the numbers in it.
    if (is_thrifty_ && !counts_.conditions().empty()) return std::nullopt;

    for (const ir::Value* output : source_.outputs) {
      builder_.set_origins(output->node->origins);
      result_.graph.outputs.push_back(pack_list(builder_, counts_, copies_[output->id], output->shape));
      result_.real_shapes.push_back(output->shape);
    }
    add_counts();
    result_.graph.remove_dead_nodes();
    return std::move(result_);
  }

 private:
  struct Excess {
    ir::Value* count;
    ir::Value* fits;
    ir::Origins origins;
  };

  bool bind(const ir::Node& node, int size, ir::Value* count) {
    first_count_ = first_count_.value_or(size);
    const ir::Value* list = list_behind(node.operands[0]);
    if (list == nullptr) {
      // A size that comes straight from an integer input is an argument, which its caller expects to see checked.
      counts_.add(size, count, std::nullopt);
      has_other_sizes_ = true;
      return is_from_data_[node.operands[0]->id] && !is_thrifty_;
    }
    const Expr& bound = copies_[list->id]->shape.back();
    const bool is_guessed = !options_.caps.contains(size);
    const std::map<int, std::int64_t>& firsts = is_guessed ? guesses_ : options_.caps;
    if (!firsts.contains(size) || firsts.at(size) >= bound.upper()) {
      counts_.add(size, count, bound);
      return true;
    }
    result_.rooms.push_back({size, bound, firsts.at(size), is_guessed});
    sizes_[size] = std::max<std::int64_t>(std::min(firsts.at(size), bound.evaluate(sizes_)), 1);
    const Expr room = Expr::size(size, 1, bound.upper());
    ir::Value* most = builder_.iota({}, room);
    excesses_.push_back({count, builder_.apply(ir::ScalarOp::less_equal, count, most), node.origins});
    counts_.add(size, builder_.apply(ir::ScalarOp::min, count, most), room);
    return true;
  }

  [[nodiscard]] bool meets_a_count(const ir::Node& node) const {
    bool meets = std::ranges::any_of(node.operands, [&](const ir::Value* x) { return counts_.are_in(x->shape); });
    onnx::for_each_size(node, [&](int size) { meets |= counts_.has(size); });
    const auto look_inside = [&](const ir::Graph& nested) {
      for (const auto& inner : nested.nodes()) meets |= meets_a_count(*inner);
      for (const ir::Requirement& needed : nested.requirements) meets |= counts_.are_in(needed.non_negative);
    };
    std::visit(ir::Overloaded{[&](const ir::Attention& op) { meets |= counts_.are_in(op.causal.value_or(0)); },
                              [&](const ir::Plugin& op) { meets |= counts_.are_in(op.sizes); },
                              [&](const ir::Loop& op) { look_inside(*op.body); },
                              [&](const ir::If& op) { look_inside(*op.then_branch), look_inside(*op.else_branch); },
                              [](const auto&) {}},
               node.op);
    return meets;
  }

  [[nodiscard]] bool is_worth_padding(const ir::Node& node, const Shape& space) const {
    constexpr std::int64_t kMostOnCpu = 1 << 12;
    // Attention's scores are never stored, whereas a convolution does much for each element.
    const double most = std::holds_alternative<ir::Conv>(node.op) ? 1 << 22 : 1 << 27;
    if (!options_.caps.empty() || !counts_.are_in(node.results[0].shape)) return true;
    return is_thrifty_ ? product(space).upper() <= kMostOnCpu : elements_at(space, sizes_) <= most;
  }

  bool take(const ir::Node& node) {
    if (std::holds_alternative<ir::Input>(node.op)) return true;
    std::vector<ir::Value*> operands;
    operands.reserve(node.operands.size());
    for (const ir::Value* operand : node.operands) {
      operands.push_back(copies_[operand->id]);
      for (const ir::Value& result : node.results) {
        is_from_data_[result.id] = is_from_data_[result.id] || is_from_data_[operand->id];
      }
    }
    builder_.set_origins(node.origins);
    if (const auto* binding = std::get_if<ir::BindSize>(&node.op)) return bind(node, binding->id, operands[0]);
    if (!meets_a_count(node)) {
      ir::Node* copy = result_.graph.append(node.op, std::move(operands), node.origins);
      for (const ir::Value& result : node.results) copies_[result.id] = &copy->results[result.result];
      return !ir::is_control(node.op) || std::holds_alternative<ir::Nonce>(node.op) || can_stay_on_device(node);
    }
    const std::vector<ir::Value*> results = pad_node(builder_, counts_, node, std::move(operands));
    if (results.empty()) return false;
    for (const ir::Value& result : node.results) {
      copies_[result.id] = results[result.result];
      // That checks the range of each size, on which the capacity rests.
      if (has_other_sizes_ && counts_.are_in(result.shape)) counts_.computed(product(result.shape));
    }
    return is_worth_padding(node, results[0]->shape);
  }

  /// The host gets those that it needs, and at least one, which carries the checks.
  void add_counts() {
    std::vector<ir::Value*> values;
    for (std::size_t i = 0; i < excesses_.size(); ++i) {
      result_.counts.push_back(result_.rooms[i].size);
      values.push_back(excesses_[i].count);
    }
    const auto add_count = [&](int size) {
      if (!counts_.has(size) || std::ranges::count(result_.counts, size) > 0) return;
      result_.counts.push_back(size);
      values.push_back(counts_.value(size));
    };
    for (const Shape& shape : result_.real_shapes) {
      for (const Expr& dim : shape) dim.for_each_size(add_count);
    }
    if (values.empty()) add_count(first_count_.value());

    ir::Value* is_cut_short = builder_.scalar(DType::boolean, 0);
    for (const auto& [count, fits, origins] : excesses_) {
      builder_.set_origins(origins);
      values[0] = builder_.apply(ir::ScalarOp::check_room, values[0], fits);
      is_cut_short = builder_.apply(ir::ScalarOp::bit_or, is_cut_short, builder_.apply(ir::ScalarOp::bit_not, fits));
    }
    for (const auto& [holds, complaint] : counts_.conditions()) {
      builder_.set_origins({std::make_shared<const std::string>(complaint)});
      values[0] = builder_.apply(ir::ScalarOp::check_size, values[0],
                                 builder_.apply(ir::ScalarOp::bit_or, holds, is_cut_short));
    }
    for (ir::Value* value : values) {
      // As a view it is written by itself, and no kernel reads it back from the host's memory.
      builder_.set_origins(value->node->origins);
      result_.graph.outputs.push_back(builder_.broadcast(value, {1}));
    }
  }

  const ir::Graph& source_;
  const PaddingOptions& options_;
  bool is_thrifty_;
  std::map<int, std::int64_t> guesses_;
  Dims sizes_;  ///< The typical ones, with each room at its first.
  PaddedLists result_;
  ir::Builder builder_{result_.graph};
  Counts counts_{builder_};
  std::vector<ir::Value*> copies_;  ///< By the source's value.
  std::vector<bool> is_from_data_;  ///< The same: whether it comes from floats, a picture or a mask.
  std::vector<Excess> excesses_;    ///< By room.
  std::optional<int> first_count_;
  bool has_other_sizes_ = false;
};

}  // namespace

std::optional<PaddedLists> pad_lists(const ir::Graph& graph, const PaddingOptions& options) {
  const auto binds = [](const auto& node) { return std::holds_alternative<ir::BindSize>(node->op); };
  return std::ranges::any_of(graph.nodes(), binds) ? ListPadder(graph, options).run() : std::nullopt;
}

}  // namespace tiercel::detail
