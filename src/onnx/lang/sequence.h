#pragma once

#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "onnx/lang/traced.h"

/// Sequences, and how they pass through run-time branches and loops.
namespace tiercel::onnx {

/// A sequence whose length only a run tells. Its tensors share a type and a rank.
struct Pile {
  /// Along a new first axis, each padded to the largest.
  Traced tensors;
  /// For each of their axes: the int64 vector of their real dimensions, left out where all have the padded one.
  TracedList lengths;

  [[nodiscard]] const Expr& count() const { return tensors.dim(0); }
};

/// What a name in a model stands for: an empty optional, a tensor, or a sequence of known or unknown length.
/// An optional that holds something is that thing.
using Item = std::variant<std::monostate, Traced, TracedList, Pile>;
using Items = std::vector<Item>;

/// Nothing for a sequence that is empty, or whose tensors differ in type or rank. Any other item is an error.
std::optional<Pile> try_pile(const Item& sequence);
Pile appended(const Pile& pile, const Traced& tensor);
/// The tensors at a vector of valid positions, and the one at a scalar.
Pile picked(const Pile& pile, const Traced& positions);
Traced tensor_at(const Pile& pile, const Traced& position);
/// Along one of the tensors' axes, or along a new one. They must agree on all others.
Traced concatenated(const Pile& pile, int axis);
Traced stacked(const Pile& pile, int axis);

/// Turns items into the tensors that a branch or a loop passes on, and back. Which those are depends on every sequence
/// that comes to a position, so the branch or loop is built again until none brings anything new.
class Carrier {
 public:
  /// Items that cannot be carried throw `Undecided`, naming `deciders`.
  Carrier(ImportContext& context, TracedList deciders);

  /// `build` makes the branch or the loop, with the two functions below.
  Items carry(const std::function<Items()>& build);
  TracedList to_tensors(std::span<const Item> items);
  [[nodiscard]] Items to_items(const TracedList& tensors) const;

 private:
  struct Form {
    bool is_sequence = false;
    /// Absent for a sequence that has been empty so far.
    std::optional<DType> dtype;
    /// Of a sequence's tensors. Absent where they may differ.
    std::vector<std::optional<Expr>> dims;
  };

  /// True where the form had to change.
  bool widen(Form& form, const Pile& pile) const;
  [[nodiscard]] Pile in_form(const Form& form, const std::optional<Pile>& pile) const;
  [[noreturn]] void give_up() const;

  ImportContext* context_;
  TracedList deciders_;
  /// Sizes from this number on mean nothing outside the branch or the step.
  int first_inner_size_;
  std::vector<Form> forms_;
};

}  // namespace tiercel::onnx
