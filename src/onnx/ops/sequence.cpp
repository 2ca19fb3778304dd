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
Results import_sequence_length(Node& node) { return from_size(node.context(), std::ssize(as_sequence(node.item(0)))); }

Results import_sequence_at(Node& node) {
  const TracedList sequence = as_sequence(node.item(0));
  return sequence[position_in_sequence(node[1], std::ssize(sequence), std::ssize(sequence))];
}

Results import_sequence_insert(Node& node) {
  TracedList sequence = as_sequence(node.item(0));
  const std::int64_t length = std::ssize(sequence);
  sequence.insert(sequence.begin() + (node.optional(2) ? position_in_sequence(node[2], length, length + 1) : length),
                  node[1]);
  return one_item(sequence);
}

Results import_sequence_erase(Node& node) {
  TracedList sequence = as_sequence(node.item(0));
  const std::int64_t length = std::ssize(sequence);
  sequence.erase(sequence.begin() +
                 position_in_sequence(node.optional(1) ? node[1] : from_size(node.context(), -1), length, length));
  return one_item(sequence);
}

Results import_concat_from_sequence(Node& node) {
  const TracedList sequence = as_sequence(node.item(0));
  check(!sequence.empty(), "the sequence is empty");
  const int rank = sequence[0].rank();
  return node.flag("new_axis") ? stack(sequence, node.axis(rank + 1)) : concat(sequence, node.axis(rank));
}

Results import_split_to_sequence(Node& node) {
  const Traced x = node[0];
  const int axis = node.axis(x.rank(), 0);
  const Traced split = node.optional(1);
  const bool keeps_axis = node.flag("keepdims", true) || split;
  if (split && split.rank() > 0) return one_item(split_into(x, axis, to_sizes(split)));

  const std::int64_t most = split ? known_scalar(split, "the length of a sequence").integer() : 1;
  check(most > 0, "the parts must have a positive length");
  TracedList pieces(known_count(ceil_div(x.dim(axis), most), "the length of a sequence"));
  Expr start = 0;
  for (Traced& piece : pieces) {
    piece = keeps_axis ? slice(x, axis, start, min(x.dim(axis) - start, most)) : at(x, axis, start);
    start = start + most;
  }
  return one_item(pieces);
}

Results import_sequence_map(Node& node) {
  const Subgraph body = node.subgraph("body");
  const std::size_t length = as_sequence(node.item(0)).size();
  Items results(body.output_count, TracedList());
  for (std::size_t i = 0; i < length; ++i) {
    Items inputs = node.items_from(0);
    for (Item& input : inputs) {
      if (const auto* sequence = std::get_if<TracedList>(&input)) {
        check(sequence->size() == length, "the sequences differ in length");
        input = Traced((*sequence)[i]);
      }
    }
    const Items outputs = body.run(inputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) std::get<TracedList>(results[k]).push_back(as_tensor(outputs[k]));
  }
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
