#include "onnx/lang/control.h"

#include <algorithm>

#include "core/fail.h"

namespace tiercel::onnx {
namespace {

constexpr std::int64_t kTypicalSteps = 16;

std::vector<ir::Value*> values_of(const TracedList& tensors) {
  std::vector<ir::Value*> values;
  values.reserve(tensors.size());
  for (const Traced& tensor : tensors) values.push_back(tensor.value());
  return values;
}

template <typename T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Whether the expression means something outside the region.
bool escapes(const Expr& dim, const Region& region) {
  bool is_outer = true;
  dim.for_each_size([&](int id) { is_outer &= id < region.first_size; });
  return is_outer;
}

bool are_alike(const Traced& a, const Traced& b) { return a.dtype() == b.dtype() && a.rank() == b.rank(); }

TracedList retyped(const std::vector<ir::Value*>& values, TracedList models) {
  for (std::size_t i = 0; i < models.size(); ++i) models[i] = models[i].with(values[i]);
  return models;
}

bool is_true(const Traced& condition) { return condition && try_sizes(condition) == Shape{1}; }

struct BuiltBranch {
  std::optional<Region> region;
  TracedList results;
  std::string fault;
};

BuiltBranch build_branch(ImportContext& context, const Branch& build) {
  BuiltBranch built;
  try {
    built.region = context.build_region([&] { return values_of(built.results = build()); });
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_model) throw;
    built.fault = error.what();
  }
  return built;
}

/// Whether the condition only keeps an empty list from `general`, which would select nothing from it and not fail.
/// `other` is the branch that gives nothing in its place. PyTorch's `batched_nms` is written so.
bool guards_against_nothing(const Expr& takes_other, const BuiltBranch& general, const BuiltBranch& other) {
  constexpr int kLongestEntry = 8;
  const Region& region = *general.region;
  if (region.controls.size() != 1 || !std::holds_alternative<ir::BindSize>(region.controls[0]->op) ||
      !other.region->controls.empty() || !other.region->requirements.empty()) {
    return false;
  }
  const ir::Value* count = region.controls[0]->operands[0];
  if (count->made_by<ir::View>() != nullptr) count = count->operand(0);
  if (count->made_by<ir::Nms>() == nullptr && count->made_by<ir::Compact>() == nullptr) return false;
  const Expr candidates = product(count->operand(0)->shape);
  for (std::size_t i = 0; i < general.results.size(); ++i) {
    Shape shape = general.results[i].shape();
    const auto list = std::ranges::find(shape, std::get<ir::BindSize>(region.controls[0]->op).id, &Expr::as_size);
    if (list == shape.end() || !are_alike(general.results[i], other.results[i])) return false;
    *list = 0;
    if (shape != other.results[i].shape()) return false;
  }
  const auto holds_for_none = [&](const ir::Requirement& needed) {
    return (needed.non_negative + candidates).is_constant() && (needed.non_negative + candidates).is_non_negative();
  };
  const auto may_fail = [](const ir::Node* node) {
    const auto* scalar = std::get_if<ir::Elementwise>(&node->op);
    return scalar != nullptr && ir::is_check(scalar->op);
  };
  std::vector roots = region.controls;
  for (const ir::Value* output : region.outputs) roots.push_back(output->node);
  if (general.results.empty() || !std::ranges::all_of(region.requirements, holds_for_none) ||
      std::ranges::any_of(needed_by(roots, [&](const ir::Value* x) { return x->id >= region.first_value; }),
                          may_fail)) {
    return false;
  }
  for (int entry = 1; entry <= kLongestEntry; ++entry) {
    if (try_sizes(equal(from_size(general.results[0].context(), candidates * entry), 0)) == Shape{takes_other})
      return true;
  }
  return false;
}

/// Builds a loop's body until the shapes of its states hold for every step.
class LoopBuilder {
 public:
  LoopBuilder(const Traced& most_steps, const Traced& starts, const TracedList& states)
      : context_(&starts.context()), operands_(values_of(joined({most_steps, starts}, states))), first_(states) {
    for (const Traced& state : states) shapes_.push_back(state.shape());
  }

  /// `steps` is the number of steps, where that is known beforehand.
  LoopStep build(const LoopBody& body, std::optional<Expr> steps) {
    Region region = build_body(body);
    while (loosen_shapes()) region = build_body(body);

    if (!steps && is_true(Traced(*context_, operands_[1])) && is_true(last_.goes_on)) {
      if (const std::optional<Shape> most = try_sizes({*context_, operands_[0]})) steps = max(most->front(), 0);
    }
    const Expr count = steps ? *steps : new_size(kTypicalSteps);
    for (const Traced& row : last_.rows) {
      Shape shape{count};
      for (const Expr& dim : row.shape()) shape.push_back(escapes(dim, region) && !varies(dim) ? dim : new_size(dim));
      shapes_.push_back(shape);
    }
    std::vector<ir::Value*> captures;
    context_->collect_captures(region, captures);
    const ir::Loop op{std::make_shared<ir::Graph>(context_->outline(region, captures)), static_cast<int>(first_.size()),
                      shapes_};
    const TracedList results =
        retyped(context_->add_control(op, joined(operands_, captures)), joined(first_, last_.rows));
    const auto first_row = results.begin() + std::ssize(first_);
    return {{results.begin(), first_row}, {first_row, results.end()}};
  }

 private:
  Region build_body(const LoopBody& body) {
    return context_->build_region([&] {
      const Traced step(*context_, context_->add_input(DType::int64, {}));
      TracedList states;
      for (std::size_t i = 0; i < first_.size(); ++i) {
        states.push_back(first_[i].with(context_->add_input(first_[i].value()->dtype, shapes_[i])));
      }
      last_ = body(step, states);
      check(last_.states.size() == first_.size(), "the body gives another number of states than it takes");
      const Traced goes_on = last_.goes_on ? as_scalar(last_.goes_on) : full(*context_, DType::boolean, {}, 1);
      return values_of(joined(joined({goes_on}, last_.states), last_.rows));
    });
  }

  /// Makes a new size of each dimension that a step changes. False where there was none.
  bool loosen_shapes() {
    bool loosened = false;
    for (std::size_t i = 0; i < first_.size(); ++i) {
      if (!are_alike(first_[i], last_.states[i])) throw Undecided("the type or rank of a loop's state", sources());
      for (int axis = 0; axis < first_[i].rank(); ++axis) {
        Expr& dim = shapes_[i][axis];
        if (dim == last_.states[i].dim(axis) || varies(dim)) continue;
        dim = varying_.emplace_back(new_size(max(dim, 1)));
        loosened = true;
      }
    }
    return loosened;
  }

  [[nodiscard]] bool varies(const Expr& dim) const {
    bool found = false;
    dim.for_each_size([&](int id) { found |= std::ranges::find(varying_, id, &Expr::as_size) != varying_.end(); });
    return found;
  }

  [[nodiscard]] std::vector<const ir::Value*> sources() const { return {operands_.begin(), operands_.end()}; }
  Expr new_size(const Expr& typical) { return context_->new_size({.typical = typical, .sources = sources()}); }

  ImportContext* context_;
  std::vector<ir::Value*> operands_;
  TracedList first_;
  std::vector<Shape> shapes_;
  Shape varying_;
  LoopStep last_;
};

}  // namespace

TracedList branch(const Traced& condition, const Branch& then_branch, const Branch& else_branch) {
  ImportContext& context = condition.context();
  const BuiltBranch yes = build_branch(context, then_branch);
  const BuiltBranch no = build_branch(context, else_branch);
  if (!yes.region || !no.region) {
    check(yes.region || no.region, yes.fault);
    const Expr holds = to_count(condition, 1);
    require(context, yes.region ? holds - 1 : -holds, yes.fault + no.fault);
    return yes.region ? then_branch() : else_branch();
  }
  check(yes.results.size() == no.results.size(), "its branches give different numbers of outputs");
  if (const std::optional<Shape> holds = try_sizes(condition)) {
    if (guards_against_nothing(holds->front(), no, yes)) return else_branch();
    if (guards_against_nothing(1 - holds->front(), yes, no)) return then_branch();
  }

  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < yes.results.size(); ++i) {
    if (!are_alike(yes.results[i], no.results[i])) {
      throw Undecided("the condition of branches that differ in rank or type", condition.value());
    }
    Shape& shape = shapes.emplace_back(yes.results[i].shape());
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Expr a = shape[axis];
      const Expr b = no.results[i].dim(axis);
      if (a == b && escapes(a, *yes.region)) continue;
      const std::int64_t lower = std::max<std::int64_t>(std::min(a.lower(), b.lower()), 0);
      shape[axis] = context.new_size({lower, std::max(a.upper(), b.upper()), max(a, b), {condition.value()}});
    }
  }
  std::vector<ir::Value*> captures;
  context.collect_captures(*yes.region, captures);
  context.collect_captures(*no.region, captures);
  const ir::If op{std::make_shared<ir::Graph>(context.outline(*yes.region, captures)),
                  std::make_shared<ir::Graph>(context.outline(*no.region, captures)), shapes};
  return retyped(context.add_control(op, joined({condition.value()}, captures)), yes.results);
}

LoopStep loop_while(const Traced& most_steps, const Traced& starts, const TracedList& states, const LoopBody& body) {
  return LoopBuilder(most_steps, starts, states).build(body, std::nullopt);
}

LoopStep repeat(ImportContext& context, const Expr& steps, const TracedList& states, const LoopBody& body) {
  const LoopBody steady = [&](const Traced& step, const TracedList& current) {
    LoopStep next = body(step, current);
    for (std::size_t i = 0; i < states.size(); ++i) next.states[i] = assume_shape(next.states[i], states[i].shape());
    return next;
  };
  if (!steps.is_constant() || steps.constant() > kMostUnrolledSteps || steps == 0) {
    return LoopBuilder(from_size(context, steps), full(context, DType::boolean, {}, 1), states).build(steady, steps);
  }
  LoopStep last{states};
  std::vector<TracedList> rows;
  for (std::int64_t i = 0; i < steps.constant(); ++i) {
    last = steady(from_size(context, i), last.states);
    rows.push_back(last.rows);
  }
  return {last.states, stack_rows(rows)};
}

TracedList stack_rows(const std::vector<TracedList>& rows) {
  TracedList stacked;
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    TracedList pieces;
    for (const TracedList& row : rows) pieces.push_back(row.at(column));
    stacked.push_back(stack(pieces, 0));
  }
  return stacked;
}

}  // namespace tiercel::onnx
