#pragma once

#include <functional>

#include "onnx/lang/traced.h"

/// Branches and loops that the engine carries out at run time.
namespace tiercel::onnx {

/// Loops of up to this many steps are unrolled, where that number is known: the result needs no help from the host.
constexpr std::int64_t kMostUnrolledSteps = 128;

using Branch = std::function<TracedList()>;

/// Throws `Undecided` where the branches differ in the type or the rank of a result.
/// A branch that is invalid for the shapes at hand becomes an error of the runs that take it.
TracedList branch(const Traced& condition, const Branch& then_branch, const Branch& else_branch);

struct LoopStep {
  TracedList states;
  TracedList rows;  ///< Each is stacked, along a new first axis, with those of the other steps.
  Traced goes_on;   ///< Left out where it always does.
};

/// Takes the number of the step, an int64 scalar, and the states.
using LoopBody = std::function<LoopStep(const Traced& step, const TracedList& states)>;

/// At most `most_steps` steps, and none unless `starts`. It gives the last states and the stacked rows.
/// A state may change its shape. `Undecided` is thrown where one changes its type or rank.
LoopStep loop_while(const Traced& most_steps, const Traced& starts, const TracedList& states, const LoopBody& body);

/// Exactly `steps` steps, in which the states must keep their shapes.
LoopStep repeat(ImportContext& context, const Expr& steps, const TracedList& states, const LoopBody& body);

/// Stacks each column of `rows`, which has an entry for each step.
TracedList stack_rows(const std::vector<TracedList>& rows);

}  // namespace tiercel::onnx
