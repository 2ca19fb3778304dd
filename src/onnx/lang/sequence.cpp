#include "onnx/lang/sequence.h"

#include <algorithm>

#include "core/fail.h"

namespace tiercel::onnx {
namespace {

class FormChanged : public std::exception {};

int tensor_rank(const Pile& pile) { return pile.tensors.rank() - 1; }

Traced lengths_along(const Pile& pile, int axis) {
  if (pile.lengths[axis]) return pile.lengths[axis];
  return broadcast(from_size(pile.tensors.context(), pile.tensors.dim(1 + axis)), {pile.count()});
}

Pile piled(const TracedList& tensors) {
  Shape largest = tensors[0].shape();
  TracedList lengths;
  for (int axis = 0; axis < std::ssize(largest); ++axis) {
    Shape dims;
    for (const Traced& tensor : tensors) dims.push_back(tensor.dim(axis));
    const bool agree = std::ranges::count(dims, dims[0]) == std::ssize(dims);
    lengths.push_back(agree ? Traced() : from_sizes(tensors[0].context(), dims));
    for (const Expr& dim : dims) largest[axis] = agree ? dim : max(largest[axis], dim);
  }
  TracedList padded = tensors;
  for (Traced& tensor : padded) {
    for (int axis = 0; axis < tensor.rank(); ++axis) tensor = pad(tensor, axis, 0, largest[axis] - tensor.dim(axis));
  }
  return {stack(padded, 0), lengths};
}

/// The tensors without their padding, on all axes but one.
Traced trimmed(const Pile& pile, int except) {
  Traced tensors = pile.tensors;
  for (int axis = 0; axis < tensor_rank(pile); ++axis) {
    if (axis == except || !pile.lengths[axis]) continue;
    const Expr& padded = pile.tensors.dim(1 + axis);
    const Expr most = to_count(maximum(reduce(ScalarOp::max, pile.lengths[axis], {0}), 0), padded);
    const Expr least = to_count(minimum(reduce(ScalarOp::min, pile.lengths[axis], {0}), most), padded);
    require(tensors.context(), least - most,
            {"the tensors of the sequence have from {} to {} elements along axis {}", least, most, Expr(axis)});
    tensors = slice(tensors, 1 + axis, 0, most);
  }
  return tensors;
}

}  // namespace

std::optional<Pile> try_pile(const Item& sequence) {
  if (const auto* pile = std::get_if<Pile>(&sequence)) return *pile;
  const auto* list = std::get_if<TracedList>(&sequence);
  check(list != nullptr, "a sequence is needed where there is a tensor or an empty optional");
  const auto is_like_first = [&](const Traced& x) {
    return x.dtype() == list->front().dtype() && x.rank() == list->front().rank();
  };
  return !list->empty() && std::ranges::all_of(*list, is_like_first) ? std::optional(piled(*list)) : std::nullopt;
}

Pile appended(const Pile& pile, const Traced& tensor) {
  Pile result = pile;
  Traced added = unsqueeze(tensor, 0);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Expr& padded = pile.tensors.dim(1 + axis);
    if (!pile.lengths[axis] && padded == tensor.dim(axis)) continue;
    result.lengths[axis] = concat({lengths_along(pile, axis), from_sizes(tensor.context(), {tensor.dim(axis)})}, 0);
    const Expr largest = max(padded, tensor.dim(axis));
    result.tensors = pad(result.tensors, 1 + axis, 0, largest - padded);
    added = pad(added, 1 + axis, 0, largest - tensor.dim(axis));
  }
  result.tensors = concat({result.tensors, added}, 0);
  return result;
}

Pile picked(const Pile& pile, const Traced& positions) {
  Pile result{take(pile.tensors, 0, positions), pile.lengths};
  for (Traced& lengths : result.lengths) {
    if (lengths) lengths = take(lengths, 0, positions);
  }
  return result;
}

Traced tensor_at(const Pile& pile, const Traced& position) {
  Traced tensor = take(pile.tensors, 0, position);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (!pile.lengths[axis]) continue;
    tensor = slice(tensor, axis, 0, to_count(take(pile.lengths[axis], 0, position), tensor.dim(axis)));
  }
  return tensor;
}

Traced concatenated(const Pile& pile, int axis) {
  const Traced joined = merge_axes(move_axis(trimmed(pile, axis), 0, axis), axis, 2);
  if (!pile.lengths[axis]) return joined;
  const Traced is_real = less(iota(joined.context(), pile.tensors.dim(1 + axis)), unsqueeze(pile.lengths[axis], 1));
  return take(joined, axis, positions_of(flattened(is_real)));
}

Traced stacked(const Pile& pile, int axis) { return move_axis(trimmed(pile, -1), 0, axis); }

Carrier::Carrier(ImportContext& context, TracedList deciders)
    : context_(&context), deciders_(std::move(deciders)), first_inner_size_(static_cast<int>(context.sizes().size())) {}

Items Carrier::carry(const std::function<Items()>& build) {
  while (true) {
    try {
      return build();
    } catch (const FormChanged&) {
      // A form only ever widens, so this ends.
      continue;
    }
  }
}

void Carrier::give_up() const {
  std::vector<const ir::Value*> values;
  for (const Traced& decider : deciders_) values.push_back(decider.value());
  throw Undecided("the course of a branch or loop that handles an optional, or a sequence of mixed ranks", values);
}

bool Carrier::widen(Form& form, const Pile& pile) const {
  bool has_changed = !form.dtype;
  if (has_changed) form = {true, pile.tensors.dtype(), {pile.tensors.shape().begin() + 1, pile.tensors.shape().end()}};
  if (form.dtype != pile.tensors.dtype() || form.dims.size() != pile.lengths.size()) give_up();
  for (int axis = 0; axis < tensor_rank(pile); ++axis) {
    std::optional<Expr>& dim = form.dims[axis];
    if (!dim) continue;
    bool differs = pile.lengths[axis] || *dim != pile.tensors.dim(1 + axis);
    dim->for_each_size([&](int id) { differs |= id >= first_inner_size_; });
    if (differs) dim.reset();
    has_changed |= differs;
  }
  return has_changed;
}

Pile Carrier::in_form(const Form& form, const std::optional<Pile>& pile) const {
  Shape empty{0};
  for (const std::optional<Expr>& dim : form.dims) empty.push_back(dim.value_or(0));
  Pile result = pile ? *pile : Pile{full(*context_, form.dtype.value(), empty, 0), TracedList(form.dims.size())};
  for (int axis = 0; axis < tensor_rank(result); ++axis) {
    if (!form.dims[axis]) result.lengths[axis] = lengths_along(result, axis);
  }
  return result;
}

TracedList Carrier::to_tensors(std::span<const Item> items) {
  if (forms_.empty()) {
    for (const Item& item : items) forms_.push_back({!std::holds_alternative<Traced>(item)});
  }
  check(items.size() == forms_.size(), "its branches give different numbers of outputs");
  TracedList tensors;
  bool has_changed = false;
  for (std::size_t i = 0; i < items.size(); ++i) {
    Form& form = forms_[i];
    const auto* tensor = std::get_if<Traced>(&items[i]);
    if (std::holds_alternative<std::monostate>(items[i]) || form.is_sequence == (tensor != nullptr)) give_up();
    if (tensor != nullptr) {
      tensors.push_back(*tensor);
      continue;
    }
    const std::optional<Pile> given = try_pile(items[i]);
    if (!given && !std::get<TracedList>(items[i]).empty()) give_up();
    if (given) has_changed |= widen(form, *given);
    if (!form.dtype) continue;
    const Pile pile = in_form(form, given);
    tensors.push_back(pile.tensors);
    std::ranges::copy_if(pile.lengths, std::back_inserter(tensors), &Traced::operator bool);
  }
  if (has_changed) throw FormChanged();
  return tensors;
}

Items Carrier::to_items(const TracedList& tensors) const {
  Items items;
  auto next = tensors.begin();
  for (const Form& form : forms_) {
    if (!form.is_sequence) items.emplace_back(*next++);
    if (form.is_sequence && !form.dtype) items.emplace_back(std::in_place_type<TracedList>);
    if (!form.dtype) continue;
    Pile pile{*next++, {}};
    for (const std::optional<Expr>& dim : form.dims) {
      pile.lengths.push_back(dim ? Traced() : assume_shape(*next++, {pile.count()}));
    }
    items.emplace_back(pile);
  }
  return items;
}

}  // namespace tiercel::onnx
