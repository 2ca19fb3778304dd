#include <array>

#include "core/fail.h"
#include "onnx/ops/operators.h"
#include "onnx/ops/shared.h"

namespace tiercel::onnx {
namespace {

Results one_item(Item item) { return Items{std::move(item)}; }

/// A position in [-length, `end`), counted from the front.
std::int64_t position_in_sequence(const Traced& given, std::int64_t length, std::int64_t end) {
  const std::int64_t position = known_scalar(given, "a position in a sequence").integer();
  if (position < -length || position >= end) {
    fail(ErrorCode::invalid_model, "position {} is outside a sequence of {} tensors", position, length);
  }
  return position < 0 ? position + length : position;
}

Results import_sequence_empty(Node& node) {
  // An empty sequence has no tensor to have that type.
  node.disregard("dtype");
  return one_item(TracedList());
}

Results import_sequence_construct(Node& node) { return one_item(node.tensors_from(0)); }

Expr length_of(const Item& sequence) {
  if (const auto* pile = std::get_if<Pile>(&sequence)) return pile->count();
  check(std::holds_alternative<TracedList>(sequence),
        "a sequence is needed where there is a tensor or an empty optional");
  return std::ssize(std::get<TracedList>(sequence));
}

/// The sequence as a pile, unless it is a list that can stay one: where the position is known, or it must be.
std::optional<Pile> pile_for(const Item& sequence, const Traced& position) {
  const bool can_stay = std::holds_alternative<TracedList>(sequence) && (!position || try_known(as_scalar(position)));
  return can_stay ? std::nullopt : try_pile(sequence);
}

Traced position_in_pile(const Pile& pile, const Traced& given) {
  return from_end(cast(as_scalar(given), DType::int64), pile.count());
}

Traced element_at(const Item& sequence, const Traced& position) {
  if (const std::optional<Pile> pile = pile_for(sequence, position))
    return tensor_at(*pile, position_in_pile(*pile, position));
  const auto& list = std::get<TracedList>(sequence);
  return list[position_in_sequence(position, std::ssize(list), std::ssize(list))];
}

TracedList listed(const Pile& pile) {
  TracedList list(known_count(pile.count(), "the length of a sequence of mixed ranks"));
  for (std::int64_t i = 0; i < std::ssize(list); ++i) list[i] = tensor_at(pile, from_size(pile.tensors.context(), i));
  return list;
}

/// At the end, where the position is left out.
Item inserted(const Item& sequence, const Traced& tensor, const Traced& position) {
  const std::optional<Pile> pile = pile_for(sequence, position);
  if (pile && tensor.rank() + 1 == pile->tensors.rank()) {
    const Pile longer = appended(*pile, tensor);
    if (!position) return longer;
    const Traced given = cast(as_scalar(position), DType::int64);
    const Traced place = checked(select(less(given, 0), given + pile->count(), given), longer.count());
    const Traced own = iota(tensor.context(), longer.count());
    return picked(longer, select(equal(own, place), pile->count(), own - cast(less(place, own), DType::int64)));
  }
  TracedList list =
      std::holds_alternative<Pile>(sequence) ? listed(std::get<Pile>(sequence)) : std::get<TracedList>(sequence);
  const std::int64_t length = std::ssize(list);
  list.insert(list.begin() + (position ? position_in_sequence(position, length, length + 1) : length), tensor);
  return list;
}

Results import_sequence_length(Node& node) { return from_size(node.context(), length_of(node.item(0))); }
Results import_sequence_at(Node& node) { return element_at(node.item(0), node[1]); }
Results import_sequence_insert(Node& node) { return one_item(inserted(node.item(0), node[1], node.optional(2))); }

Results import_sequence_erase(Node& node) {
  const Traced position = node.optional(1) ? node[1] : from_size(node.context(), -1);
  if (const std::optional<Pile> pile = pile_for(node.item(0), position)) {
    const Traced place = position_in_pile(*pile, position);
    const Traced own = iota(node.context(), max(pile->count() - 1, 0));
    return one_item(picked(*pile, own + cast(less_equal(place, own), DType::int64)));
  }
  TracedList list = std::get<TracedList>(node.item(0));
  list.erase(list.begin() + position_in_sequence(position, std::ssize(list), std::ssize(list)));
  return one_item(list);
}

Results import_concat_from_sequence(Node& node) {
  const bool adds_axis = node.flag("new_axis");
  if (const std::optional<Pile> pile = pile_for(node.item(0), {})) {
    const int rank = pile->tensors.rank() - 1;
    return adds_axis ? stacked(*pile, node.axis(rank + 1)) : concatenated(*pile, node.axis(rank));
  }
  const TracedList list = std::get<TracedList>(node.item(0));
  check(!list.empty(), "the sequence is empty");
  const int rank = list[0].rank();
  return adds_axis ? stack(list, node.axis(rank + 1)) : concat(list, node.axis(rank));
}

/// Into parts of `most` elements, of which the last may have fewer.
Pile split_evenly(const Traced& x, int axis, const Expr& most) {
  const Expr& extent = x.dim(axis);
  const Expr count = ceil_div(extent, most);
  const Traced parts = split_axis(pad(x, axis, 0, (count * most) - extent), axis, {count, most});
  Pile pile{move_axis(parts, axis, 0), TracedList(x.rank())};
  if (count * most != extent) {
    pile.lengths[axis] = iota(x.context(), count, [&](const Expr& part) { return min(extent - (part * most), most); });
  }
  return pile;
}

Pile split_unevenly(const Traced& x, int axis, const Traced& lengths) {
  ImportContext& context = x.context();
  const Expr& extent = x.dim(axis);
  const Expr total = to_size(sum(lengths, {0}));
  require_equal(context, total, extent,
                {"the parts have {} elements, but the axis that is split has {}", total, extent});
  const Expr most = to_count(maximum(reduce(ScalarOp::max, checked(lengths, extent + 1), {0}), 0), extent);
  const Traced positions = unsqueeze(running_sum(lengths, 0) - lengths, 1) + iota(context, most);
  Pile pile{move_axis(take(x, axis, positions), axis, 0), TracedList(x.rank())};
  pile.lengths[axis] = lengths;
  return pile;
}

Results import_split_to_sequence(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  const Traced split = node.optional(1);
  const bool keeps_axis = node.flag("keepdims", true) || split;
  if (split && split.rank() > 0) {
    if (is_small(split.shape()) || try_known(split)) return one_item(split_into(x, axis, to_sizes(split)));
    return one_item(split_unevenly(x, axis, cast(with_rank(split, 1, "the lengths"), DType::int64)));
  }
  const Expr most = split ? to_size(split) : 1;
  require(node.context(), most - 1, "the parts must have a positive length");
  const Expr count = ceil_div(x.dim(axis), most);
  if (!count.is_constant()) {
    return one_item(keeps_axis ? split_evenly(x, axis, most) : Pile{move_axis(x, axis, 0), TracedList(x.rank() - 1)});
  }
  TracedList pieces(known_count(count, "the length of a sequence"));
  Expr start = 0;
  for (Traced& piece : pieces) {
    piece = keeps_axis ? slice(x, axis, start, min(x.dim(axis) - start, most)) : at(x, axis, start);
    start = start + most;
  }
  return one_item(pieces);
}

Results import_sequence_map(Node& node) {
  ImportContext& context = node.context();
  const Subgraph body = node.subgraph("body");
  const Expr length = length_of(node.item(0));
  const Items operands = node.items_from(0);
  for (const Item& operand : operands) {
    if (std::holds_alternative<Traced>(operand)) continue;
    require_equal(context, length_of(operand), length,
                  {"the sequences differ in length: {} and {}", length, length_of(operand)});
  }
  const auto map_one = [&](const Traced& position, Items results) {
    Items inputs = operands;
    for (Item& input : inputs) {
      if (!std::holds_alternative<Traced>(input)) input = element_at(input, position);
    }
    const Items outputs = body.run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) results[i] = inserted(results[i], as_tensor(outputs[i]), {});
    return results;
  };
  Items results(body.output_count, TracedList());
  if (!length.is_constant()) {
    const Traced always = full(context, DType::boolean, {}, 1);
    return loop_with_items(from_size(context, length), always, results,
                           [&](const Traced& position, const Items& so_far) {
                             Items outputs = map_one(position, so_far);
                             outputs.insert(outputs.begin(), always);
                             return outputs;
                           });
  }
  for (std::int64_t i = 0; i < length.constant(); ++i) results = map_one(from_size(context, i), std::move(results));
  return results;
}

Results import_optional(Node& node) {
  // An empty optional has no element to have that type.
  node.disregard("type");
  return one_item(node.item(0));
}

bool has_element(Node& node) { return !std::holds_alternative<std::monostate>(node.item(0)); }

Results import_optional_has_element(Node& node) {
  return full(node.context(), DType::boolean, {}, has_element(node) ? 1 : 0);
}

Results import_optional_get_element(Node& node) {
  check(has_element(node), "the optional is empty");
  return one_item(node.item(0));
}

}  // namespace

std::span<const Operator> sequence_operators() {
  static constexpr auto kOperators = std::to_array<Operator>({
      {"ConcatFromSequence", import_concat_from_sequence},
      {"Optional", import_optional},
      {"OptionalGetElement", import_optional_get_element},
      {"OptionalHasElement", import_optional_has_element},
      {"SequenceAt", import_sequence_at},
      {"SequenceConstruct", import_sequence_construct},
      {"SequenceEmpty", import_sequence_empty},
      {"SequenceErase", import_sequence_erase},
      {"SequenceInsert", import_sequence_insert},
      {"SequenceLength", import_sequence_length},
      {"SequenceMap", import_sequence_map},
      {"SplitToSequence", import_split_to_sequence},
  });
  return kOperators;
}

}  // namespace tiercel::onnx
